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
FAILED = ENVIRONMENT / "failed"
# The first and the last Python for which TensorFlow is known to have wheels.
OLDEST, NEWEST = (3, 11), (3, 14)


def versions() -> str:
    """Say which Pythons work, unless this is one of them."""
    if OLDEST <= sys.version_info[:2] <= NEWEST and sys.maxsize > 2**32:
        return ""
    now, first, last = (".".join(map(str, v)) for v in (sys.version_info[:2], OLDEST, NEWEST))
    return (
        f"keras-lipconv needs TensorFlow, which is made for 64-bit Python {first} to {last}. "
        f"This is {now}. Run this file with one of those, as in `python{last} run.py`."
    )


def install(extras: str) -> None:
    """Install the project, unless that was done with this `setup.cfg`."""
    wanted = hashlib.sha256((ROOT / "setup.cfg").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"installed{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}. This takes a few minutes, once.", flush=True)
    # One that another Python left half made cannot be finished by this one.
    if not shutil.which("pip", path=os.path.dirname(PYTHON)) or FAILED.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", str(ENVIRONMENT)], check=True)
    is_first = not any(ENVIRONMENT.glob("installed*"))
    if sys.platform == "linux" and shutil.which("nvidia-smi"):
        print("There is an NVIDIA GPU, so CUDA's libraries come too: about 3 GB.", flush=True)
        extras = f"[gpu,{extras[1:]}" if extras else "[gpu]"
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "-e", f".{extras}"], cwd=ROOT):
        if is_first:
            FAILED.touch()
        sys.exit(f"error: The installation failed. pip's messages are above. {versions()}")
    stamp.write_text(wanted)


def main(words: list[str]) -> None:
    if sys.version_info < OLDEST:
        sys.exit(f"error: {versions()}")
    if words[:1] == ["test"]:
        install("[test]")
        os.chdir(ROOT)
        command = [PYTHON, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]
        command += ["--dist", "worksteal", *words[1:]]
    else:
        install("")
        command = [PYTHON, "-m", "keras_lipconv_command", *words]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)  # So that Ctrl-C and kill reach the command itself.


if __name__ == "__main__":
    main(sys.argv[1:])
