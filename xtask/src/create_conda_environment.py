"""Creates a conda-forge environment with py-rattler, so that the tests need no conda tool."""

import argparse
import asyncio
import os

import rattler


async def create_environment(
    prefix: str, specs: list[str], platform_name: str | None, no_dependencies: bool
) -> None:
    """Installs `specs` for `platform_name` (default: this machine) into the directory `prefix`."""
    platform = rattler.Platform(platform_name) if platform_name else rattler.Platform.current()
    virtual_packages = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    if platform.is_windows:
        name, version = rattler.PackageName("__win"), rattler.Version("10")
        virtual_packages = [rattler.GenericVirtualPackage(name, version, rattler.BuildString("0"))]
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        platforms=[platform, "noarch"],
        virtual_packages=virtual_packages,
    )
    if no_dependencies:
        names = {spec.partition("=")[0] for spec in specs}
        records = [record for record in records if record.name.normalized in names]
    await rattler.install(records, target_prefix=prefix, platform=platform, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform")
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("prefix")
    parser.add_argument("specs", nargs="+")
    options = parser.parse_args()
    asyncio.run(
        create_environment(options.prefix, options.specs, options.platform, options.no_deps)
    )
    # rattler's threads can abort the process while the interpreter shuts down.
    os._exit(0)
