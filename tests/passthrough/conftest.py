"""SciPy reads SCIPY_ARRAY_API once, on import, and the rest of the suite tests it without.

So `test_settings.py` runs `array_api/` in a process of its own. To run those tests directly:
`SCIPY_ARRAY_API=1 pytest tests/passthrough`.
"""

import os

collect_ignore = ["test_settings.py" if os.environ.get("SCIPY_ARRAY_API") else "array_api"]
