"""Whether this process is the command line, which must answer `--help` without a backend.

Python imports the package before its entry point, and the package then imports Keras to register
its layers. Only `sys.argv` tells the two uses apart, as it does from Python 3.11 to 3.14. A wrong
answer costs the command a few seconds, and fails `test_help_and_flag_errors_import_no_backend`.
"""

import pathlib
import sys


def is_command_line() -> bool:
    """Whether the program is `keras-lipconv` or `python -m keras_lipconv`."""
    program = pathlib.Path((sys.argv or [""])[0]).stem
    return program == "keras-lipconv" or (program == "-m" and "keras_lipconv" in sys.orig_argv)
