"""Set up `.venv` if need be, then run the command line or the tests in it.

python run.py train     (or any other `keras-lipconv` command)
python run.py test      (further words go to pytest)
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python")


def install(extras: str) -> None:
    """Install the project, unless that was done with this `setup.cfg`."""
    wanted = hashlib.sha256((ROOT / "setup.cfg").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"installed{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}. This takes a few minutes, once.", flush=True)
    if not shutil.which("pip", path=os.path.dirname(PYTHON)):
        subprocess.run([sys.executable, "-m", "venv", str(ENVIRONMENT)], check=True)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "-e", f".{extras}"], cwd=ROOT):
        sys.exit("error: The installation failed. pip's messages are above.")
    stamp.write_text(wanted)


def main(words: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (any Python may run this file)
        sys.exit("error: keras-lipconv needs Python 3.11 or later.")
    if words[:1] == ["test"]:
        install("[test]")
        os.chdir(ROOT)
        command = [PYTHON, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]
        command += ["--dist", "worksteal", *words[1:]]
    else:
        install("")
        command = [PYTHON, "-m", "keras_lipconv", *words]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)  # So that Ctrl-C and kill reach the command itself.


if __name__ == "__main__":
    main(sys.argv[1:])
