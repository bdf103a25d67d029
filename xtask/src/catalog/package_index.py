"""Lists and reads wheels with pip, so that pip's index, proxy and certificate settings apply.

It calls pip's internal modules, which is why `xtask/src/update_catalog.rs` pins pip.
"""

import contextlib
import email
import functools
import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from typing import Any
from urllib.parse import urljoin

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pip._internal.commands import create_command
from pip._internal.index.collector import LinkCollector
from pip._internal.models.link import Link
from pip._internal.network.lazy_wheel import LazyZipOverHTTP
from table import LINUX_AARCH64, LINUX_X86_64, WINDOWS

MARKER_VALUES = {
    LINUX_X86_64: ("linux", "Linux", "x86_64"),
    LINUX_AARCH64: ("linux", "Linux", "aarch64"),
    WINDOWS: ("win32", "Windows", "AMD64"),
}
LEGACY_GLIBC_TAGS = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
CHUNK_SIZE = 1 << 18


@dataclass(frozen=True)
class Wheel:
    """One file on the index. `platform` is a key of `MARKER_VALUES`, or `any`."""

    name: str
    version: Version
    platform: str
    glibc: str
    tags: frozenset[Tag]
    requires_python: str
    size: int
    url: str


@functools.cache
def create_link_collector() -> Any:
    """Creates pip's index client from the user's pip configuration."""
    command: Any = create_command("download")
    options, _ = command.parse_args(["--no-cache-dir"])
    return LinkCollector.create(command._build_session(options), options)


def parse_platform_tag(tag: str) -> tuple[str, str] | None:
    """Returns the platform and the minimum glibc of `tag`, or None for another platform."""
    if match := re.fullmatch(r"(manylinux\w+?)_(x86_64|aarch64)", tag):
        glibc = LEGACY_GLIBC_TAGS.get(match[1]) or ".".join(match[1].split("_")[1:])
        return f"linux-{match[2]}", glibc
    return {"win_amd64": (WINDOWS, ""), "any": ("any", "")}.get(tag)


@functools.cache
def list_releases(name: str) -> dict[Version, dict[str, list[Wheel]]]:
    """Returns the wheels of each final, unyanked release of `name` by platform, newest first."""
    collector = create_link_collector()
    page = collector.fetch_response(Link(collector.search_scope.get_index_urls_locations(name)[0]))
    if page is None or "json" not in page.content_type:
        raise RuntimeError(f"the index has no JSON page (PEP 700) for {name}")
    releases: dict[Version, dict[str, list[Wheel]]] = {}
    for file in json.loads(page.content)["files"]:
        if file.get("yanked") or not file["filename"].endswith(".whl"):
            continue
        _, version, _, tags = parse_wheel_filename(file["filename"])
        parsed_tag = parse_platform_tag(min(tag.platform for tag in tags))
        if parsed_tag and not version.is_prerelease:
            python, url = file.get("requires-python") or "", urljoin(page.url, file["url"])
            wheel = Wheel(name, version, *parsed_tag, tags, python, file["size"], url)
            releases.setdefault(version, {}).setdefault(wheel.platform, []).append(wheel)
    return dict(sorted(releases.items(), reverse=True))


def find_newest_wheel(requirement: Requirement, platform: str) -> Wheel | None:
    """Returns a wheel of the newest release for `platform` that satisfies `requirement`."""
    for version, wheels in list_releases(canonicalize_name(requirement.name)).items():
        if version in requirement.specifier and platform in wheels:
            return wheels[platform][-1]
    return None


@contextlib.contextmanager
def open_wheel(wheel: Wheel) -> Iterator[zipfile.ZipFile]:
    """Opens `wheel` as `pip --use-feature=fast-deps` does: only what is read is downloaded."""
    file: Any = LazyZipOverHTTP(wheel.url, create_link_collector().session, CHUNK_SIZE)
    with file, zipfile.ZipFile(file) as archive:
        yield archive


def read_metadata(archive: zipfile.ZipFile) -> Message:
    """Parses the `METADATA` file of the wheel `archive`."""
    pattern = re.compile(r"[^/]+\.dist-info/METADATA")
    return email.message_from_string(
        archive.read(next(filter(pattern.match, archive.namelist()))).decode()
    )


@functools.cache
def fetch_metadata(wheel: Wheel) -> Message:
    """Downloads only the metadata of `wheel`."""
    with open_wheel(wheel) as archive:
        return read_metadata(archive)


def list_requirements(metadata: Message, platform: str, extras: list[str]) -> list[Requirement]:
    """Returns the requirements that apply on `platform` with `extras`.

    A requirement on the `cuda-toolkit` metapackage is replaced by those that it contributes.
    """
    marker_names = ("sys_platform", "platform_system", "platform_machine")
    environment = dict(zip(marker_names, MARKER_VALUES[platform], strict=True))
    requirements = []
    for requirement in map(Requirement, metadata.get_all("Requires-Dist", [])):
        marker, requirement.name = requirement.marker, canonicalize_name(requirement.name)
        if marker and not any(marker.evaluate({**environment, "extra": e}) for e in extras or [""]):
            continue
        if requirement.name != "cuda-toolkit":
            requirements.append(requirement)
        elif wheel := find_newest_wheel(requirement, "any"):
            members = list_requirements(fetch_metadata(wheel), platform, list(requirement.extras))
            if not any(is_exact_pin(clause) for clause in requirement.specifier):
                # The resolver may select any release in the range, so the members are not pinned.
                members = [Requirement(member.name) for member in members]
            requirements += members
    return requirements


def is_exact_pin(clause: Any) -> bool:
    """Whether the specifier `clause` selects one version."""
    return bool(clause.operator == "==" and not clause.version.endswith("*"))


def format_bounds(requirement: Requirement) -> str:
    """Formats the specifiers of `requirement` with numeric versions and without `~=`."""
    bounds = []
    for clause in sorted(requirement.specifier, key=str, reverse=True):
        parts = Version(clause.version.removesuffix(".*")).release
        version = ".".join(map(str, parts))
        if clause.operator == "~=":
            upper_bound = ".".join(map(str, [*parts[:-2], parts[-2] + 1]))
            bounds += [f">={version}", f"<{upper_bound}"]
        else:
            suffix = ".*" if clause.version.endswith("*") else ""
            bounds.append(f"{clause.operator}{version}{suffix}")
    return ",".join(bounds)
