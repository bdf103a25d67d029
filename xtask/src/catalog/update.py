"""Regenerates the catalog. `cargo xtask update-catalog` runs it in the repository root."""

import argparse
import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from conda_forge import update_conda_forge
from frameworks import update_frameworks, update_torch_extensions
from wheels import update_wheels

THREAD_COUNT = 4


def update_catalog() -> None:
    """Updates the tables that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the cudascout program, for `inspect`")
    parser.add_argument("tables", nargs="*")
    options = parser.parse_args()
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        updaters = {
            "conda-forge": lambda: asyncio.run(update_conda_forge()),
            "wheels": lambda: update_wheels(executor),
            "torch-extensions": lambda: update_torch_extensions(executor),
            "frameworks": lambda: update_frameworks(executor, options.program),
        }
        if unknown_tables := set(options.tables) - set(updaters):
            parser.error(f"no table {min(unknown_tables)}; the tables are {', '.join(updaters)}")
        for table in options.tables or updaters:
            print(f"updating {table}.tsv", flush=True)
            updaters[table]()


if __name__ == "__main__":
    update_catalog()
    sys.stdout.flush()
    # rattler's threads can abort the process while the interpreter shuts down.
    os._exit(0)
