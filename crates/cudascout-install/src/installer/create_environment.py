"""Creates a conda-forge environment with py-rattler, on a machine that has no conda tool."""

import argparse
import asyncio
import os
import re
import sys

import rattler


async def create_environment(prefix: str, specs: list[str], no_dependencies: bool) -> None:
    """Installs `specs` into the directory `prefix`."""
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    config = rattler.ChannelConfig(alias.rstrip("/") + "/") if alias else rattler.ChannelConfig()
    client = rattler.Client.authenticated_client()
    records = await rattler.solve(
        [rattler.Channel("conda-forge", config)],
        # rattler separates the build with a space.
        [re.sub(r"^([^=]+)=([^=]+)=", r"\1 ==\2 ", spec) for spec in specs],
        gateway=rattler.Gateway(client=client),
        virtual_packages=rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env()),
    )
    if no_dependencies:
        names = {spec.partition("=")[0] for spec in specs}
        records = [record for record in records if record.name.normalized in names]
    await rattler.install(
        records, target_prefix=prefix, client=client, show_progress=sys.stderr.isatty()
    )


if __name__ == "__main__":
    sys.tracebacklimit = 0
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("prefix")
    parser.add_argument("specs", nargs="+")
    options = parser.parse_args()
    asyncio.run(create_environment(options.prefix, options.specs, options.no_deps))
    # rattler's threads can abort the process while the interpreter shuts down.
    os._exit(0)
