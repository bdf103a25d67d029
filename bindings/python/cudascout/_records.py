"""Result and exception types. `dataclasses` is too slow to import."""

from __future__ import annotations

from types import SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal


class Finding(SimpleNamespace):
    """An error, warning or note. Its `fixes` are alternatives."""

    code: str
    severity: Literal["error", "warning", "note"]
    message: str
    evidence: list[str]
    fixes: list[str]

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        lines += [f"  | {line}" for line in self.evidence]
        lines += [f"  = {' or' if index else 'fix'}: {fix}" for index, fix in enumerate(self.fixes)]
        return "\n".join(map(_escape_control_characters, lines))


class Found(SimpleNamespace):
    """A library, tool or toolkit of the selected set. It implements `os.PathLike`."""

    path: str
    version: str | None
    include_dir: str | None
    #: The kind of installation: `pip`, `conda`, `system`, `standalone` and so on.
    origin: str
    built_for_cuda: str | None
    #: What `-lNAME` finds: the unversioned symlink, or on Windows the import library.
    link_library: str | None
    root: str
    #: The include directories of the matching toolkit.
    toolkit_include_dirs: list[str]
    #: Warnings and notes about the selection.
    findings: list[Finding]

    def __fspath__(self) -> str:
        return self.path


class Report(SimpleNamespace):
    """The result of `doctor`."""

    #: The keys of `cudascout doctor --json`: `gpus`, `driver`, `toolkit`, `libraries` and so on.
    facts: dict[str, Any]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings)) or "No problems found."


class Package(SimpleNamespace):
    """One download of a plan."""

    name: str
    version: str
    #: The build string of a conda package.
    build: str | None
    source: Literal["pypi", "conda-forge", "pytorch"]
    #: In bytes.
    download_size: int
    #: False if the catalog's row was not checked against the package itself.
    verified: bool


class Plan(SimpleNamespace):
    """The result of `plan` and `install`."""

    #: The CUDA release, such as `12.9`.
    cuda: str
    #: Without the packages that were already installed.
    packages: list[Package]
    #: In bytes.
    download_size: int
    #: The names of NVIDIA's license agreements for the packages.
    licenses: list[str]
    #: The directory of the set in the store. None if the request needs no set.
    path: str | None
    #: Whether anything was installed, or the lock file was written.
    changed: bool
    #: From `plan`: the commands that download the same packages.
    commands: list[str]
    findings: list[Finding]

    def __str__(self) -> str:
        lines = [f"CUDA {self.cuda}, {self.download_size / 1e6:.0f} MB to download"]
        lines += [f"  {item.name} {item.version} ({item.source})" for item in self.packages]
        return "\n".join([*lines, *map(str, self.findings)])


class Error(RuntimeError):
    """The query has no result. `findings` gives the causes, and is empty for a usage error."""

    def __init__(self, message: str = "", findings: Sequence[Finding] = ()) -> None:
        super().__init__(message or "\n".join(map(str, findings)))
        self.findings = list(findings)


def _escape_control_characters(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
