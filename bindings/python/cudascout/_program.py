"""Runs the `cudascout` program that came in this wheel."""

from __future__ import annotations

import json
import os
import subprocess
import sys

from ._records import Error, Finding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, TypedDict

    class Options(TypedDict, total=False):
        cuda: str | os.PathLike[str] | None
        require: str | Sequence[str] | None
        gpu: str | Sequence[str] | None
        driver: str | None
        allow: str | Sequence[str] | None


_OPTIONS = ("cuda", "require", "gpu", "driver", "allow")

# The program writes a byte that is not UTF-8 as a private-use character; Python, as a surrogate.
_RAW_BYTES = {0x10FF00 + byte: 0xDC00 + byte for byte in range(0x80, 0x100)}


def find_program() -> str:
    """Returns the path of the program, which depends on where this package is installed."""
    name = "cudascout.exe" if os.name == "nt" else "cudascout"
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    # `pip install --target` puts scripts inside `site`; a prefix has them 1 to 3 levels above it.
    levels = range(4 if site.endswith("-packages") else 1)
    bases = [os.path.join(site, *[os.pardir] * level) for level in levels] + [sys.prefix]
    for base in bases:
        for directory in ("bin", "Scripts"):
            program = os.path.normpath(os.path.join(base, directory, name))
            if os.path.isfile(program):
                return program
    raise Error(f"the program {name} was not found for {site}; reinstall the cudascout wheel")


def format_python_option() -> str:
    """The option that makes this interpreter's environment the active one."""
    return f"--python={sys.executable or sys.prefix}"


def run_query(command: list[str], options: Options) -> tuple[dict[str, Any], list[Finding]]:
    """Runs `command` with `options`, and returns the fields of its JSON and its findings."""
    # Includes directories added to `sys.path` at run time, as in an isolated pip build.
    prefixes = (os.path.join(sys.prefix, ""), os.path.join(sys.base_prefix, ""))
    added = [entry for entry in map(str, sys.path) if entry and not entry.startswith(prefixes)]
    return _run_program([f"--env=PYTHONPATH={os.pathsep.join(added)}", *command], options)


def run_installation(
    arguments: list[str], options: Options, shows_progress: bool = False
) -> tuple[dict[str, Any], list[Finding]]:
    """Runs `install` with `arguments`, as `run_query` does."""
    # The pip or uv of an environment that is not activated is not on PATH.
    directories = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable or "")]
    variables = {**os.environ, "PATH": os.pathsep.join(filter(None, directories))}
    return _run_program(["install", *arguments], options, variables, shows_progress)


def _run_program(
    command: list[str],
    options: Options,
    variables: dict[str, str] | None = None,
    inherits_stderr: bool = False,
) -> tuple[dict[str, Any], list[Finding]]:
    arguments = ["--json", format_python_option()]
    for option, setting in options.items():
        if option not in _OPTIONS:
            raise TypeError(f"`{option}` is not an option; the options are {', '.join(_OPTIONS)}")
        values = setting if isinstance(setting, (list, tuple, set)) else [setting]
        values = [os.fspath(v) if isinstance(v, os.PathLike) else v for v in values]
        arguments += [f"--{option}={value}" for value in values if value is not None]
    with subprocess.Popen(
        [find_program(), *arguments, *command],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if inherits_stderr else subprocess.PIPE,
    ) as process:
        try:
            stdout, stderr = process.communicate()
        except BaseException:
            # `subprocess.run` sends SIGKILL, which would not let an installation roll back.
            process.terminate()
            process.communicate()
            raise
    if process.returncode not in (0, 1):
        message = (stderr or b"").decode(errors="replace").split("\n\nFor more information")[0]
        raise Error(message.strip() or f"cudascout ended with status {process.returncode}")
    text = stdout.decode()
    facts = json.loads(text if text.isascii() else text.translate(_RAW_BYTES))
    del facts["schema"]
    return facts, [Finding(**finding) for finding in facts.pop("findings")]
