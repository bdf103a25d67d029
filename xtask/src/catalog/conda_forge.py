"""Generates `conda-forge.tsv` by solving for each package with py-rattler."""

import re
from pathlib import Path

import rattler
from packaging.version import Version
from rattler.exceptions import SolverError
from table import CATALOG_DIRECTORY, LINUX_AARCH64, LINUX_X86_64, Row, write_table
from wheels import COLUMNS, format_license

PATH = CATALOG_DIRECTORY / "conda-forge.tsv"
COMPONENTS_SOURCE = Path("crates/cudascout-core/src/tables/components.rs")
CHANNELS = ["conda-forge"]
SUBDIRS = {LINUX_X86_64: "linux-64", LINUX_AARCH64: "linux-aarch64"}
# The compiler without the dependency of `cuda-nvcc` on GCC.
COMPILER = "cuda-nvcc-impl"
RUNTIME = "cuda-cudart-dev"
FULL_HISTORY_NAMES = {"cudnn", "nccl"}
SYSROOT_VERSIONS = ["2.17", "2.28"]
OLDEST_CUDA, OLDEST_GCC = Version("12.0"), 8
NEWEST_GLIBC = "2.39"

# The records of a solution, by package name.
Solution = dict[str, rattler.RepoDataRecord]


def list_component_packages() -> list[str]:
    """Returns the conda names in the table of components."""
    names = set(re.findall(r'with_packages\("[^"]*", "([^"]+)"\)', COMPONENTS_SOURCE.read_text()))
    return sorted(names - {"cuda-nvcc"} | {COMPILER, "cuda-version"})


class Channel:
    """conda-forge for one platform, and the rows that were found in it."""

    def __init__(self, platform: str) -> None:
        self.platform = platform
        self.subdirs = [rattler.Platform(SUBDIRS[platform]), rattler.Platform("noarch")]
        self.gateway = rattler.Gateway()
        self.rows: dict[tuple[str, str, str], Row] = {}

    async def list_versions(self, name: str) -> list[Version]:
        """Returns the versions of `name`, oldest first."""
        groups = await self.gateway.query(CHANNELS, self.subdirs, [name], recursive=False)
        return sorted({Version(str(record.version)) for group in groups for record in group})

    async def solve(self, specs: list[str]) -> Solution | None:
        """Returns None if `specs` have no solution."""
        glibc = rattler.GenericVirtualPackage(
            rattler.PackageName("__glibc"), rattler.Version(NEWEST_GLIBC), rattler.BuildString("0")
        )
        detected = [package.into_generic() for package in rattler.VirtualPackage.detect()]
        others = [
            package for package in detected if package.name.normalized in ("__unix", "__linux")
        ]
        try:
            records = await rattler.solve(
                CHANNELS,
                specs,
                gateway=self.gateway,
                platforms=self.subdirs,
                virtual_packages=[glibc, *others],
            )
        except SolverError:
            return None
        return {record.name.normalized: record for record in records}

    def add_row(
        self, name: str, solution: Solution, required: dict[str, Solution], cuda: str
    ) -> None:
        """Adds `name`. Its size includes the dependencies that the `required` rows do not."""
        record, counted_names = solution[name], set().union(*required.values())
        records = [other for key, other in solution.items() if key not in counted_names]
        size, license_text = sum(other.size or 0 for other in records), record.license or ""
        is_toolkit_component = (
            "End-User" in license_text and "cudss" not in name and "shmem" not in name
        )
        dependencies = " ".join(spec for other in records for spec in other.depends)
        glibc = max(map(Version, re.findall(r"__glibc >=([\d.]+)", dependencies)), default="2.17")
        row = {
            "name": name,
            "version": str(record.version),
            "build": str(record.build),
            "files": f"{self.platform}:{size}:{glibc}",
            "requires": " ".join(sorted(required)),
            "license": format_license(name, license_text, is_toolkit_component),
            "cuda": "",
        }
        row = self.rows.setdefault((name, row["version"], row["build"]), row)
        row["cuda"] = ",".join(filter(None, [row["cuda"], cuda]))

    async def add_release(self, release: Version, names: list[str]) -> None:
        """Adds those of `names` that can be installed with the compiler of CUDA `release`."""
        pin = f"cuda-version={release}"
        if not await self.solve([COMPILER, pin]):
            return
        solutions = {}
        for name in names:
            # A package that does not depend on `cuda-version` was built for an unknown CUDA.
            solution = await self.solve([name, pin])
            if solution and (name == "cuda-version" or depends_on_cuda(solution)):
                solutions[name] = solution
        for name, newest in solutions.items():
            history = await self.list_versions(name) if name in FULL_HISTORY_NAMES else []
            older = [await self.solve([f"{name}=={version}", pin]) for version in history]
            for solution in [s for s in older if s and depends_on_cuda(s)] or [newest]:
                # A dependency on `libcublas` becomes one on `libcublas-dev`, which adds headers.
                required = {
                    other: other_solution
                    for other, other_solution in solutions.items()
                    if other != name
                    and (other in solution or other.removesuffix("-dev") in solution)
                    and name not in other_solution
                }
                if name not in solutions[RUNTIME]:
                    required[RUNTIME] = solutions[RUNTIME]
                self.add_row(name, solution, required, str(release))

    async def add_gcc(self) -> None:
        """Adds the last release of each major version of GCC, and the sysroots."""
        compiler, sysroot = (f"{name}_{SUBDIRS[self.platform]}" for name in ("gxx_impl", "sysroot"))
        sysroot_solution = None
        for version in SYSROOT_VERSIONS:
            if sysroot_solution := await self.solve([f"{sysroot}={version}"]):
                self.add_row(sysroot, sysroot_solution, {}, "")
        for major in sorted({version.major for version in await self.list_versions(compiler)}):
            solution = await self.solve(
                [f"{compiler}={major}", f"{sysroot}={SYSROOT_VERSIONS[-1]}"]
            )
            if solution and sysroot_solution and major >= OLDEST_GCC:
                self.add_row(compiler, solution, {sysroot: sysroot_solution}, "")


def depends_on_cuda(solution: Solution) -> bool:
    """Whether a package of `solution` requires a `cuda-version`, and none the old `cudatoolkit`."""
    specs = [spec for record in solution.values() for spec in record.depends]
    return "cudatoolkit" not in solution and any(spec.startswith("cuda-version") for spec in specs)


async def update_conda_forge() -> None:
    """Rewrites the table. It downloads repository metadata only."""
    rows: list[Row] = []
    for platform in SUBDIRS:
        channel = Channel(platform)
        for release in await channel.list_versions("cuda-version"):
            if release >= OLDEST_CUDA:
                await channel.add_release(release, list_component_packages())
        await channel.add_gcc()
        rows += channel.rows.values()
    rows.sort(key=lambda row: Version(row["version"]), reverse=True)
    write_table(PATH, COLUMNS, sorted(rows, key=lambda row: row["name"]))
