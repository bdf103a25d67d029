"""Generates `frameworks.tsv` and `torch-extensions.tsv`: the framework builds on PyPI."""

import functools
import json
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from package_index import (
    Wheel,
    fetch_metadata,
    find_newest_wheel,
    format_bounds,
    list_releases,
    list_requirements,
    open_wheel,
    read_metadata,
)
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from table import (
    CATALOG_DIRECTORY,
    DATA_DIRECTORY,
    LINUX_AARCH64,
    LINUX_X86_64,
    WINDOWS,
    Row,
    read_table,
    write_table,
)

PATH = CATALOG_DIRECTORY / "frameworks.tsv"
COLUMNS = [
    *("name", "version", "platform", "cuda", "targets", "python", "glibc", "size"),
    *("dependency_size", "extras", "requires", "undeclared", "unverified"),
]
# The requirements that decide whether two frameworks can share an environment.
SHARED_PACKAGES = re.compile(
    r"torch|nvidia-(cudnn|nccl|cusparselt|nvshmem|cublas|cuda-runtime)(-cu\d+)?"
)
LARGE_DEPENDENCIES = re.compile(r"nvidia-(?!ml-py|cudnn-frontend|cutlass).*|triton|jax-cuda.*")
PYTHON_MINORS = range(6, 30)

# The name, version and platform of a build.
RowKey = tuple[str, Version, str]


@dataclass(frozen=True)
class Distribution:
    """How to read the builds of one project on PyPI."""

    name: str
    oldest_version: str
    # The extras that install its CUDA libraries. A release may declare none of them.
    extras: list[str] = field(default_factory=list)
    # The library to pass to `cudascout inspect`.
    library_pattern: str = ""
    # The families in `data/wheels.tsv` that it loads, for releases that declare no NVIDIA wheel.
    undeclared_families: str = ""
    # The platforms whose wheels have CUDA even if no text file says so.
    inspected_platforms: tuple[str, ...] = (LINUX_X86_64, LINUX_AARCH64, WINDOWS)


CUPY_FAMILIES = "cublas cuda-nvrtc cuda-runtime cufft curand cusolver cusparse"
DISTRIBUTIONS = [
    Distribution("torch", "1.13", inspected_platforms=()),
    Distribution(
        "tensorflow",
        "2.4",
        ["and-cuda"],
        r"tensorflow/libtensorflow_cc\.so\.2",
        "cublas cuda-nvcc cuda-runtime cufft curand cusolver cusparse",
        (LINUX_X86_64,),
    ),
    *(
        Distribution(f"jax-cuda{major}-plugin", "0.4.26", ["with-cuda"], r".*/_linalg\.so")
        for major in (12, 13)
    ),
    *(
        Distribution(f"cupy-cuda{major}x", "11", ["ctk"], r"cupy/cuda/cub\..*so", CUPY_FAMILIES)
        for major in (11, 12, 13)
    ),
    Distribution(
        "ctranslate2", "3.17", [], r".*/libctranslate2.*", "cublas", (LINUX_X86_64, WINDOWS)
    ),
    Distribution(
        "onnxruntime-gpu",
        "1.11",
        ["cuda", "cudnn"],
        r".*/libonnxruntime_providers_cuda\.so",
        "cublas cuda-nvrtc cuda-runtime cufft curand",
    ),
    Distribution("vllm", "0.5", [], r"vllm/_C(_stable_libtorch)?\..*so"),
]
TORCH_EXTENSIONS = {"torchaudio": "0.13", "torchvision": "0.14", "xformers": "0.0.20"}


def format_python_range(wheels: list[Wheel]) -> str:
    """Formats the Python versions of `wheels`: `3.9-3.12`, or `3.9-` without an upper bound."""
    minors = {
        minor
        for wheel in wheels
        for tag in wheel.tags
        for minor in PYTHON_MINORS
        if f"3.{minor}.99" in SpecifierSet(wheel.requires_python)
        and (
            tag.interpreter == f"cp3{minor}"
            or (tag.abi in ("abi3", "none") and minor >= int(tag.interpreter[3:] or 0))
        )
    }
    return f"3.{min(minors)}-" + ("" if PYTHON_MINORS[-1] in minors else f"3.{max(minors)}")


def format_targets(targets: set[str]) -> str:
    """Formats `targets`, such as `sm_90a`: SASS first, in ascending order."""
    return ",".join(sorted(targets, key=lambda t: (t[0] == "c", int(re.sub(r"\D", "", t)), t)))


def read_build_description(archive: zipfile.ZipFile) -> Row:
    """Reads the CUDA version and the targets from the text files of torch or TensorFlow."""

    def read_text(path: str) -> str:
        return archive.read(path).decode() if path in archive.namelist() else ""

    if match := re.search(r"^cuda\b.*= '([\d.]+)'", read_text("torch/version.py"), re.MULTILINE):
        config = read_text("torch/include/ATen/cuda/CUDAConfig.h")
        targets = set(re.findall(r"code=((?:sm|compute)_\w+)", config))
        return {"cuda": match[1], "targets": format_targets(targets)}
    text = read_text("tensorflow/python/platform/build_info.py")
    if match := re.search(r"'cuda_version', '(?:64_)?(\d\d)\.?(\d+)", text):
        targets = set(re.findall(r"(?:sm|compute)_\d+", text))
        # In TensorFlow's list, `compute_90` means both SASS and PTX.
        targets |= {target.replace("compute", "sm") for target in targets}
        cudnn = re.findall(r"'cudnn_version', '(?:64_)?(\d+)", text)[0]
        return {
            "cuda": f"{match[1]}.{match[2]}",
            "targets": format_targets(targets),
            "cudnn": cudnn,
        }
    return {}


def inspect_library(wheel: Wheel, pattern: str, program: str) -> Row:
    """Runs `program inspect` on the largest file of `wheel` that matches `pattern`."""
    with open_wheel(wheel) as archive, tempfile.TemporaryDirectory() as directory:
        members = [
            member for member in archive.infolist() if re.fullmatch(pattern, member.filename)
        ]
        member = max(members, key=lambda member: member.file_size)
        path = Path(directory, Path(member.filename).name)
        with archive.open(member) as source, path.open("wb") as destination:
            shutil.copyfileobj(source, destination, 1 << 24)
        output = subprocess.run([program, "inspect", "--json", path], capture_output=True).stdout
        file_names = " ".join(archive.namelist())
    report = json.loads(output)["files"][0]
    counts: dict[str, int] = report["targets"]
    print(
        wheel.name,
        wheel.version,
        report.get("built_with_cuda"),
        counts,
        report["needs"],
        flush=True,
    )
    # A target that only a few modules have belongs to optional kernels.
    targets = {target for target, count in counts.items() if 4 * count > max(counts.values())}
    cudnn = re.search(r"libcudnn(?:-\w+)?\.so\.(\d+)", " ".join(report["needs"]) + " " + file_names)
    cells = {"cuda": report["built_with_cuda"], "targets": format_targets(targets)}
    return cells | {"cudnn": cudnn[1] if cudnn else ""}


def format_undeclared_wheels(distribution: Distribution, build: Row) -> str:
    """Formats the requirements for the libraries that `build` loads and does not declare."""
    column = "cu" + build["cuda"].split(".")[0]
    names = {row["family"]: row.get(column) for row in read_table(DATA_DIRECTORY / "wheels.tsv")}
    wheels = [names[f"nvidia-{family}"] for family in distribution.undeclared_families.split()]
    if cudnn := build.get("cudnn"):
        wheels.append(f"{names['nvidia-cudnn']}=={cudnn}.*")
    return " ".join(filter(None, wheels))


def sum_wheel_sizes(requirements: list[Requirement], platform: str) -> int:
    """Returns the download size of the large packages among `requirements`."""
    large = {r.name: r for r in requirements if LARGE_DEPENDENCIES.fullmatch(r.name)}
    wheels = (find_newest_wheel(requirement, platform) for requirement in large.values())
    return sum(wheel.size for wheel in wheels if wheel)


def read_build(distribution: Distribution, wheels: list[Wheel], inspect: Callable[[], Row]) -> Row:
    """Creates the row of the release with `wheels`. It calls `inspect` if no file describes it."""
    wheel, platform = wheels[-1], wheels[-1].platform
    with open_wheel(wheel) as archive:
        metadata, build = read_metadata(archive), read_build_description(archive)
    if not build and platform in distribution.inspected_platforms:
        build = inspect()
    row = {"name": wheel.name, "version": str(wheel.version), "platform": platform}
    row |= {"python": format_python_range(wheels), "glibc": wheel.glibc, "size": str(wheel.size)}
    if not build:
        return row
    declared_extras = [extra.replace("_", "-") for extra in metadata.get_all("Provides-Extra", [])]
    extras = [extra for extra in distribution.extras if extra in declared_extras]
    requirements = list_requirements(metadata, platform, extras)
    shared = {r.name + format_bounds(r) for r in requirements if SHARED_PACKAGES.fullmatch(r.name)}
    undeclared = "" if shared else format_undeclared_wheels(distribution, build)
    requirements += map(Requirement, undeclared.split())
    return (
        row
        | build
        | {
            "dependency_size": str(sum_wheel_sizes(requirements, platform)),
            "extras": ",".join(extras),
            "requires": " ".join(sorted(shared)),
            "undeclared": undeclared,
        }
    )


def list_series(distribution: Distribution) -> list[list[list[Wheel]]]:
    """Groups the wheels of each release and platform by series, newest and Linux x86-64 first."""
    series: dict[tuple[int, ...], list[list[Wheel]]] = {}
    for version, platforms in list_releases(distribution.name).items():
        if version >= Version(distribution.oldest_version) and LINUX_X86_64 in platforms:
            key = version.release[: 3 if is_irregular(distribution.name, version) else 2]
            ordered = (platforms.get(name) for name in (LINUX_X86_64, LINUX_AARCH64, WINDOWS))
            series.setdefault(key, []).extend(filter(None, ordered))
    return list(series.values())


def read_series(
    distribution: Distribution,
    releases: list[list[Wheel]],
    known_rows: dict[RowKey, Row],
    program: str,
) -> list[Row]:
    """Returns the rows of `releases` that are not in `known_rows`.

    `inspect` reads only the first of `releases`. The others copy its result, and are marked as
    unverified.
    """
    inspect = functools.cache(
        lambda: inspect_library(releases[0][-1], distribution.library_pattern, program)
    )
    rows = []
    for wheels in releases:
        if (wheels[0].name, wheels[0].version, wheels[0].platform) not in known_rows:
            is_copy = wheels is not releases[0]
            rows.append(
                read_build(
                    distribution,
                    wheels,
                    (lambda: inspect() | {"unverified": "targets"}) if is_copy else inspect,
                )
            )
    return rows


def is_irregular(name: str, version: Version) -> bool:
    """Whether the patch releases of the series of `version` differ in their CUDA or cuDNN."""
    return (name, *version.release[:2]) in {("ctranslate2", 4, 6), ("onnxruntime-gpu", 1, 18)}


def update_frameworks(executor: Executor, program: str) -> None:
    """Adds the missing rows. It saves after each series, so an interrupted run can be resumed."""

    def get_key(row: Row) -> RowKey:
        return row["name"], Version(row["version"]), row["platform"]

    known_rows = {get_key(row): row for row in read_table(PATH)}
    rows: dict[RowKey, Row] = {}
    jobs = []
    for distribution in DISTRIBUTIONS:
        for releases in list_series(distribution):
            # The rows of a release that was yanked are dropped.
            keys = ((wheels[0].name, wheels[0].version, wheels[0].platform) for wheels in releases)
            rows |= {key: known_rows[key] for key in keys if key in known_rows}
            jobs.append(executor.submit(read_series, distribution, releases, known_rows, program))
    for job in as_completed(jobs):
        rows |= {get_key(row): row for row in job.result()}
        keys_by_version = sorted(rows, key=lambda key: key[1:], reverse=True)
        write_table(
            PATH, COLUMNS, map(rows.__getitem__, sorted(keys_by_version, key=lambda key: key[0]))
        )


def update_torch_extensions(executor: Executor) -> None:
    """Rewrites the table of the torch versions that each release of an extension requires."""
    path = CATALOG_DIRECTORY / "torch-extensions.tsv"
    old_rows = {(row["name"], row["version"]): row for row in read_table(path)}

    def create_row(wheels: list[Wheel]) -> Row:
        wheel = wheels[-1]
        if row := old_rows.get((wheel.name, str(wheel.version))):
            return row
        requirements = list_requirements(fetch_metadata(wheel), LINUX_X86_64, [])
        bounds = "".join(format_bounds(r) for r in requirements if r.name == "torch")
        row = {"name": wheel.name, "version": str(wheel.version), "torch": bounds}
        return row | {"python": format_python_range(wheels), "size": str(wheel.size)}

    releases = [
        platforms[LINUX_X86_64]
        for name, oldest_version in TORCH_EXTENSIONS.items()
        for version, platforms in list_releases(name).items()
        if version >= Version(oldest_version) and LINUX_X86_64 in platforms
    ]
    columns = ["name", "version", "torch", "python", "size"]
    write_table(path, columns, list(executor.map(create_row, releases)))
