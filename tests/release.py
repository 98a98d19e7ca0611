"""The package as users get it: ``python -m tests.release [PYTHON ...]``. It checks the last commit."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[0]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def check(python, source):
    """The README's example on a bare install, then the demo. Only the environment is on the path."""
    with tempfile.TemporaryDirectory() as folder:
        programs, empty = Path(folder, "venv", "bin"), Path(folder, "empty")
        empty.mkdir()
        run(python, "-m", "venv", programs.parent)
        alone = {"cwd": empty, "env": {"PATH": str(programs), "HOME": folder}}
        run(programs / "pip", "install", source)
        run(programs / "python", "-W", "error", "-c", EXAMPLE, **alone)
        run(programs / "pip", "install", "xpgrad[demo]")
        run(programs / "xpgrad", "demo", **alone)
        if left := os.listdir(empty):
            sys.exit(f"The demo left {left} behind.")
        return run(programs / "python", "--version").strip()


def main():
    url = f"git+{ROOT.as_uri()}"
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, url)
        sources = {"wheel": next(Path(folder).glob("*.whl")).as_uri(), "git URL": url}
        for python in sys.argv[1:] or [f"python3.{minor}" for minor in (11, 12, 13)]:
            for name, source in sources.items():
                print(f"{check(python, source)}, {name}: the README's example and the demo ran", flush=True)


if __name__ == "__main__":
    main()
