"""`python -m cudascout`: the program, with this interpreter's environment as the active one."""

import os
import subprocess
import sys

from . import _program

# These arguments select another Python environment or other machines.
_TARGET_OPTIONS = ("--python", "--root", "--snapshot", "fleet")


def main() -> int:
    arguments = sys.argv[1:]
    cudascout_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if not any(argument.split("=")[0] in _TARGET_OPTIONS for argument in cudascout_arguments):
        arguments.insert(0, _program.format_python_option())
    command = [_program.find_program(), *arguments]
    if os.name == "posix":
        os.execv(command[0], command)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
