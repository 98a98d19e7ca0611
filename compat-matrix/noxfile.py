"""The matrix of xpgrad's ops on each Python, with the oldest and the newest dependencies that it declares.

Run `nox -f compat-matrix/noxfile.py`. Options after `--` go to `xpgrad matrix`.
"""

import re
import tomllib
from pathlib import Path

import nox

HERE = Path(__file__).resolve().parent
BUILD = HERE / "build"
EXTRAS = ["strict", "scipy"]

nox.options.error_on_missing_interpreters = True


def oldest_versions():
    """Each floor in pyproject.toml, at its last patch release, since the first may lack a wheel."""
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for extra in EXTRAS for line in project["optional-dependencies"][extra]]
    pins = []
    for requirement in [*project["dependencies"], *extras]:
        floor = re.fullmatch(r"([\w.-]+)>=(\d+)(\.\d+)?(\.\d+)?", requirement)
        if floor is None:
            raise ValueError(f"Cannot tell the oldest version that {requirement!r} allows.")
        pins.append(f"{floor[1]}~={floor[2]}{floor[3] or '.0'}{floor[4] or '.0'}")
    return pins


@nox.session(python=["3.11", "3.12", "3.13"])
@nox.parametrize("dependencies", ["oldest", "newest"], ids=["oldest", "newest"])
def matrix(session, dependencies):
    """Check NumPy and array-api-strict against the stored results."""
    label = f"py{session.python}-{dependencies}"
    output = BUILD / f"{label}.json"
    output.unlink(missing_ok=True)
    versions = oldest_versions() if dependencies == "oldest" else ["--upgrade", "--upgrade-strategy=eager"]
    session.install(f"{HERE.parent}[{','.join(EXTRAS)}]", *versions)
    options = ["--backends=numpy,strict", f"--baseline={HERE / 'results.json'}", f"--label={label}"]
    session.run("xpgrad", "matrix", *options, f"--output={output}", *session.posargs)


@nox.session
def page(session):
    """Merge the sessions' results into build/index.html."""
    results = sorted(BUILD.glob("*.json"))
    if not results:
        session.error("Run a matrix session first.")
    session.install(str(HERE.parent))
    session.run("xpgrad", "matrix", *results, f"--output={BUILD / 'index.html'}")
