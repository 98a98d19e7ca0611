"""The example package, built into a wheel and found through its entry points alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from xpgrad.testing import backend_checks, engine_checks

PLUGIN = Path(__file__).parents[2] / "examples" / "plugin"


def test_the_built_package_is_found_by_name_and_conforms(tmp_path):
    source = shutil.copytree(PLUGIN, tmp_path / "source")
    build = "from setuptools.build_meta import build_wheel; build_wheel('../dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True, timeout=120)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            shutil.copy(source / "tests" / "test_conformance.py", tmp_path),
        ],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    count = 2 * len(engine_checks("secant", exact=False)) + len(backend_checks("toy"))
    assert done.returncode == 0 and f"{count} passed" in done.stdout, done.stdout + done.stderr


def test_the_engine_has_one_mode_and_is_under_40_lines():
    text = (PLUGIN / "xpgrad_toy" / "engine.py").read_text()
    assert "def jvp" in text and "def vjp" not in text and len(text.splitlines()) < 40
