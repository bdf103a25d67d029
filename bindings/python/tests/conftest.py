"""`cargo xtask test --python` runs these in an environment of the built wheel and CUDA 13's wheels.

The environment is not activated.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def wheels():
    return next(Path(sys.prefix).glob("lib/python3*/site-packages")) / "nvidia"


@pytest.fixture
def python(tmp_path):
    """Runs a fresh interpreter, since a process cannot unload a library."""

    def run(*arguments, code=0, program=sys.executable, **variables):
        process = subprocess.run(
            [program, *arguments],
            env={**os.environ, "PYTHONPATH": "", **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode == code, process.stdout + process.stderr
        return process.stdout

    return run
