"""The script that starts a backend's process. Errors would name a `-c` command as the user's line."""

import json
import sys

if __name__ == "__main__":
    sys.path[:] = json.loads(sys.argv.pop())
    from xpgrad.testing.matrix.worker import serve

    serve()
