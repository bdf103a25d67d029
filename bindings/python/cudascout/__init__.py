"""Finds and installs the CUDA that this interpreter's environment should use, activated or not.

Each function runs the `cudascout` program. Keyword options mirror the program's own: `cuda`,
`require`, `gpu`, `driver` and `allow`. They override the working directory's `cudascout.toml`.
"""

from __future__ import annotations

import warnings

from ._program import run_installation, run_query
from ._records import Error, Finding, Found, Package, Plan, Report

# Importing `typing` would take longer than the search does.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import ctypes
    from collections.abc import Sequence
    from typing import Any, Literal

    from typing_extensions import Unpack

    from ._program import Options

__all__ = [
    "Error",
    "Finding",
    "Found",
    "Package",
    "Plan",
    "Report",
    "arch",
    "doctor",
    "env",
    "find",
    "install",
    "load",
    "plan",
]


def find(name: str, *, headers: bool = False, **options: Unpack[Options]) -> Found:
    """Finds a library, a tool, `toolkit` or `driver`, without loading it.

    A version may follow the name: `cudnn@9`, `cudnn>=8.9,<10`. With `headers`, only a copy that has
    its headers is accepted. Raises `Error` if there is no compatible copy.
    """
    facts, findings = run_query(["find", *["--headers"] * headers, "--", name], options)
    if facts["path"] is None:
        raise Error(findings=findings)
    return Found(**facts, findings=findings)


def load(name: str, **options: Unpack[Options]) -> ctypes.CDLL:
    """Loads a library, after its sub-libraries and dependencies from the selected set.

    Raises `Error` if there is no compatible copy, or if the process has loaded another copy.
    """
    from ._loading import load_in_order

    facts, findings = run_query(["find", "--load-order", "--", name], options)
    _raise_or_warn(facts["path"] is not None, findings)
    return load_in_order(facts["load_order"])


def arch(format: Literal["cmake", "nvcc", "torch"] = "cmake", **options: Unpack[Options]) -> str:
    """The architectures to build for, such as `75-real;86`, or `7.5;8.6+PTX` for torch."""
    facts, findings = run_query(["arch", f"--format={format}"], options)
    _raise_or_warn(facts["architectures"] is not None, findings)
    return str(facts["architectures"])


def env(**options: Unpack[Options]) -> dict[str, str]:
    """The variables that make a build use the selected set, for `os.environ.update`."""
    facts, findings = run_query(["env"], options)
    _raise_or_warn(bool(facts.get("variables")), findings)
    return dict(facts["variables"])


def doctor(**options: Unpack[Options]) -> Report:
    """Returns the inventory of the machine and its findings. Errors are not raised."""
    facts, findings = run_query(["doctor"], options)
    return Report(facts=facts, findings=findings)


def plan(
    *names: str,
    with_packages: str | Sequence[str] = (),
    locked: bool = False,
    pypi_only: bool = False,
    **options: Unpack[Options],
) -> Plan:
    """Returns what `install` would download, without the network and without changing anything.

    Raises `Error` if no set satisfies the request. Manual steps are in the plan's `findings`.
    """
    arguments = _list_install_arguments(names, with_packages, locked, pypi_only)
    facts, findings = run_installation(["--dry-run", *arguments], options)
    return _create_plan(facts, findings)


def install(
    *names: str,
    with_packages: str | Sequence[str] = (),
    locked: bool = False,
    pypi_only: bool = False,
    **options: Unpack[Options],
) -> Plan:
    """Installs `names`, or else nvcc or the project's set, and returns the plan that was applied.

    A library, `nvcc` or `gcc` goes to the store, and a framework such as `torch` into this
    interpreter's environment, with the other Python packages in `with_packages`. Progress goes to
    standard error. Raises `Error` if a finding is an error.
    """
    import importlib

    # The dry run raises usage errors, whose text the installation would only print.
    plan(*names, with_packages=with_packages, locked=locked, pypi_only=pypi_only, **options)
    arguments = _list_install_arguments(names, with_packages, locked, pypi_only)
    facts, findings = run_installation(arguments, options, shows_progress=True)
    importlib.invalidate_caches()
    # `allow` can make `install-failed` a note.
    _raise_or_warn(all(finding.code != "install-failed" for finding in findings), findings)
    return _create_plan(facts, findings)


def _list_install_arguments(
    names: Sequence[str], with_packages: str | Sequence[str], locked: bool, pypi_only: bool
) -> list[str]:
    packages = [with_packages] if isinstance(with_packages, str) else with_packages
    flags = [f"--with={package}" for package in packages]
    return [*flags, *["--locked"] * locked, *["--pypi-only"] * pypi_only, "--", *names]


def _create_plan(facts: dict[str, Any], findings: list[Finding]) -> Plan:
    summary = facts.pop("plan")
    if summary is None:
        raise Error(findings=findings)
    packages = [Package(**package) for package in summary.pop("packages")]
    return Plan(**summary, **facts, packages=packages, findings=findings)


def _raise_or_warn(has_result: bool, findings: list[Finding]) -> None:
    """Raises `Error` if there is no result or a finding is an error, and issues the warnings."""
    if not has_result or any(finding.severity == "error" for finding in findings):
        raise Error(findings=findings)
    for finding in findings:
        if finding.severity == "warning":
            warnings.warn(str(finding), RuntimeWarning, stacklevel=3)
