"""Generates `wheels.tsv`: NVIDIA's toolkit components and libraries on PyPI."""

import re
from collections import defaultdict
from concurrent.futures import Executor

from package_index import fetch_metadata, find_newest_wheel, list_releases, list_requirements
from packaging.version import Version
from table import CATALOG_DIRECTORY, DATA_DIRECTORY, LINUX_X86_64, Row, read_table, write_table

PATH = CATALOG_DIRECTORY / "wheels.tsv"
COLUMNS = ["name", "version", "build", "cuda", "files", "requires", "license"]
# Users pin these libraries. Each other library gets one row per major version.
FULL_HISTORY_FAMILIES = {"nvidia-cudnn", "nvidia-nccl"}
# These wheels are placeholders, whose build step downloads the library from another index.
PLACEHOLDER_FAMILIES = {"tensorrt", "tensorrt-lean"}
# Components of the toolkit that no name on the command line selects.
UNUSED_COMPONENTS = re.compile("opencl|nvptxcompiler")


def list_toolkit_wheels() -> dict[tuple[str, Version], list[str]]:
    """Maps the wheels of the last update of each CUDA release to the releases that have them."""
    last_updates = {
        f"{version.major}.{version.minor}": wheels["any"][0]
        for version, wheels in reversed(list_releases("cuda-toolkit").items())
    }
    releases: dict[tuple[str, Version], list[str]] = defaultdict(list)
    for release, metapackage in last_updates.items():
        metadata = fetch_metadata(metapackage)
        for requirement in list_requirements(metadata, LINUX_X86_64, ["all"]):
            if UNUSED_COMPONENTS.search(requirement.name):
                continue
            # Some requirements are ranges, whose lower bound is the version of this release.
            for clause in requirement.specifier:
                if clause.operator == ">=":
                    requirement.specifier &= f"=={clause.version}.*"
            wheel = find_newest_wheel(requirement, LINUX_X86_64)
            if wheel and release not in releases[wheel.name, wheel.version]:
                releases[wheel.name, wheel.version].append(release)
    return releases


def list_library_wheels(toolkit_names: set[str]) -> dict[tuple[str, Version], list[str]]:
    """Maps the wheels that are released apart from the toolkit to their CUDA major version."""
    majors: dict[tuple[str, Version], list[str]] = {}
    for family in read_table(DATA_DIRECTORY / "wheels.tsv"):
        names = {column[2:]: name for column, name in family.items() if column[:2] == "cu" and name}
        if family["family"] in PLACEHOLDER_FAMILIES or toolkit_names & set(names.values()):
            continue
        for major, name in names.items():
            versions = [v for v, wheels in list_releases(name).items() if LINUX_X86_64 in wheels]
            if family["family"] not in FULL_HISTORY_FAMILIES:
                versions = list({version.major: version for version in versions[::-1]}.values())
            majors |= {(name, version): [major] for version in versions}
    return majors


def format_license(name: str, license_text: str, is_toolkit_component: bool) -> str:
    """Returns the title of the license of `name`. Most of NVIDIA's packages state no title."""
    if re.match("Apache|BSD|L?GPL|MIT", license_text):
        return license_text
    if is_toolkit_component:
        return "NVIDIA CUDA Toolkit End User License Agreement"
    library = re.sub(r"^nvidia-|^lib|-cu\d+$|-dev$", "", name)
    return f"NVIDIA {'cuDNN' if library == 'cudnn' else library} Software License Agreement"


def read_wheel(name: str, version: Version) -> Row:
    """Reads the cells that need the metadata of the release."""
    metadata = fetch_metadata(list_releases(name)[version][LINUX_X86_64][0])
    names = {requirement.name for requirement in list_requirements(metadata, LINUX_X86_64, [])}
    license_text = metadata["License-Expression"] or metadata["License"] or "unknown"
    return {"requires": " ".join(sorted(names)), "license": license_text.splitlines()[0].strip()}


def update_wheels(executor: Executor) -> None:
    """Rewrites the table. It reads the metadata only of the releases that have no row yet."""
    old_rows = {(row["name"], Version(row["version"])): row for row in read_table(PATH)}
    releases = list_toolkit_wheels()
    releases |= list_library_wheels({name for name, _ in releases})

    def create_row(key: tuple[str, Version]) -> Row:
        name, version = key
        files = [
            ":".join(filter(None, [platform, str(wheels[0].size), wheels[0].glibc]))
            for platform, wheels in sorted(list_releases(name)[version].items())
            if platform != "any"
        ]
        row, cuda = old_rows.get(key) or read_wheel(*key), ",".join(releases[key])
        row |= {"name": name, "version": str(version), "cuda": cuda, "files": " ".join(files)}
        return row | {"license": format_license(name, row["license"], "." in cuda)}

    keys = sorted(sorted(releases, reverse=True), key=lambda key: key[0])
    write_table(PATH, COLUMNS, list(executor.map(create_row, keys)))
