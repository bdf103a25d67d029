"""Loads CUDA libraries that are not on the loader's path, before the module that needs them.

Written by `cudascout fix`. To remove it, run `cudascout fix --undo`, or delete this directory
and cudascout-preload.pth.
"""

from __future__ import annotations

import os
import sys


class PreloadFinder:
    """An entry of sys.meta_path that finds no module, and loads libraries as a side effect."""

    def __init__(self, directory: str) -> None:
        self.libraries: dict[str, list[str]] = {}
        with open(os.path.join(directory, "libraries.txt"), "rb") as file:
            for line in os.fsdecode(file.read()).split("\n"):
                module, _, path = line.strip().partition(" ")
                if path and not module.startswith("#"):
                    path = os.path.join(os.path.dirname(directory), path.strip())
                    self.libraries.setdefault(module, []).append(path)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        for library in self.libraries.pop(name, ()):
            if os.path.exists(library):
                import ctypes

                try:
                    ctypes.CDLL(library)
                except OSError as error:
                    print(f"{__name__}: cannot load {library}: {error}", file=sys.stderr)

    def invalidate_caches(self) -> None:
        pass


sys.meta_path.insert(0, PreloadFinder(os.path.dirname(__file__)))
