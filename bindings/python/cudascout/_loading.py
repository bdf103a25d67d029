"""Loads libraries without mixing them with copies that this process has already loaded."""

from __future__ import annotations

import ctypes
import os
import sys

from ._records import Error, Finding


def load_in_order(files: list[str]) -> ctypes.CDLL:
    """Loads `files` and returns the last. A dependency that is already loaded is skipped."""
    *dependencies, library = files
    name = os.path.basename(library)
    if _is_loaded(name) and not _is_loaded(library):
        finding = Finding(
            code="library-shadowed",
            severity="error",
            message=f"this process has already loaded another {name}",
            evidence=[f"the selected library is {library}"],
            fixes=[
                f"ctypes.CDLL({name!r})  # use the loaded copy",
                "call load() before the import that loads the other copy",
            ],
        )
        raise Error(findings=[finding])
    try:
        for file in dependencies:
            if not _is_loaded(os.path.basename(file)):
                ctypes.CDLL(file)
        return ctypes.CDLL(library)
    except OSError as error:
        raise Error(f"cannot load {library}: {error}") from error


def _is_loaded(name_or_path: str) -> bool:
    if sys.platform == "win32":
        return bool(ctypes.WinDLL("kernel32").GetModuleHandleW(name_or_path))
    else:
        try:
            ctypes.CDLL(name_or_path, mode=os.RTLD_NOLOAD)
        except OSError:
            return False
        return True
