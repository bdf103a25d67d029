"""Reads and writes the catalog's tab-separated tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path

Row = dict[str, str]

DATA_DIRECTORY = Path("crates/cudascout-core/data")
CATALOG_DIRECTORY = DATA_DIRECTORY / "catalog"
LINUX_X86_64, LINUX_AARCH64, WINDOWS = "linux-x86_64", "linux-aarch64", "windows-x86_64"


def read_table(path: Path) -> list[Row]:
    """Returns the rows of `path`, or none if it does not exist. A `-` cell becomes empty."""
    if not path.exists():
        return []
    header, *lines = (line.split("\t") for line in path.read_text().splitlines())
    return [
        {name: "" if cell == "-" else cell for name, cell in zip(header, cells, strict=True)}
        for cells in lines
    ]


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Replaces `path` atomically. An empty or missing cell is written as `-`."""
    lines = [columns, *([row.get(column) or "-" for column in columns] for row in rows)]
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text("".join("\t".join(cells) + "\n" for cells in lines), newline="\n")
    temporary_path.replace(path)
