"""Validates the output of each command against the JSON Schema."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

PROGRAM = [sys.executable, "-m", "cudascout"]
SNAPSHOTS = Path(__file__).parents[3] / "examples/snapshots"
WITHOUT_JSON = {"completions", "help", "man", "schema"}

CASES = [
    "doctor",
    "doctor --gpu H100 --driver 535.54",
    "doctor --root .",
    "list",
    "find cudnn --why --load-order",
    "find cudnn@7 --load-order",
    "find toolkit",
    "snapshot --hostname",
    "snapshot -o node.json",
    shlex.join(["fleet", str(SNAPSHOTS), "absent.json"]),
    "arch --gpu 2080ti --gpu H100",
    "arch --gpu 'GTX 1080'",
    "env --gpu H100",
    "env --require cudnn@7",
    "prefix root",
    "prefix root --require cudnn@7",
    "cmake modules",
    "check --gpu H100 -- nvcc -arch=sm_75 main.cu",
    "check -- true",
    "run --gpu H100 --keep-arch -- nvcc -arch=sm_50 main.cu",
    "inspect --gpu H100 {wheels}/cudnn/lib/libcudnn_ops.so.9 {wheels}/cudnn/lib/libcudnn.so.9",
    "inspect --gpu H100 {wheels}/cu13/lib/libcudadevrt.a {wheels}/cudnn/include",
    "explain",
    "install cudnn --gpu V100 --driver 535 --dry-run",
    "uninstall 11.0",
    "fix --dry-run --gpu V100 --driver 535",
]


def run_cudascout(*arguments, directory=None):
    log = b"nvcc fatal   : Unsupported gpu architecture 'compute_35'"
    command = [*PROGRAM, *arguments]
    process = subprocess.run(command, cwd=directory, input=log, capture_output=True, check=False)
    assert process.returncode in (0, 1), process.stderr
    return process.stdout.decode()


def forbid_additional_properties(schema):
    """Rejects undeclared keys, which the published schema allows for forward compatibility."""
    return {"additionalProperties": False, **schema} if "properties" in schema else schema


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(run_cudascout("schema"), object_hook=forbid_additional_properties)
    jsonschema.Draft202012Validator.check_schema(schema)
    return schema


@pytest.mark.parametrize("case", CASES)
def test_validates_output_against_schema(schema, case, tmp_path, wheels):
    command, *arguments = shlex.split(case.format(wheels=wheels))
    output = json.loads(run_cudascout("--json", command, *arguments, directory=tmp_path))
    jsonschema.validate(output, {"$defs": schema["$defs"], "$ref": f"#/$defs/{command}"})
    jsonschema.validate(output, {**schema, "additionalProperties": True})


def test_covers_every_command():
    commands = set(re.findall(r"^  ([a-z]+)  ", run_cudascout("--help"), re.MULTILINE))
    assert commands - WITHOUT_JSON == {case.split()[0] for case in CASES}
