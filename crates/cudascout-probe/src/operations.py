"""Runs one small GPU operation in the framework that `sys.argv[1]` names.

With `import` as the second argument, it only imports the framework, and with `distribution` the
main module of any distribution. The last line of output is a JSON object whose `exception` is null,
or has the error and the package that raised it.
"""

import importlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path

TRITON_KERNEL = """
import triton
import triton.language as tl

@triton.jit
def double_values(pointer):
    offsets = tl.arange(0, 4)
    tl.store(pointer + offsets, tl.load(pointer + offsets) * 2)
"""

# A serialized ONNX model of opset 13 that computes y = MatMul(x, x) for a 2 x 2 float matrix.
ONNX_MODEL = (
    "08073a400a110a01780a017812017922064d61744d756c1201675a130a0178120e0a0c0801"
    "12080a0208020a02080262130a0179120e0a0c080112080a0208020a0208024202100d"
)


def check_result(actual, expected):
    if float(actual) != expected:
        raise ArithmeticError(f"the result is {float(actual)} instead of {expected}")


def run_torch(torch, directory):
    matrix = torch.ones(2, 2, device="cuda")
    check_result((matrix @ matrix).sum(), 8)
    # This call compares the loaded cuDNN with the one that torch was built with.
    torch.backends.cudnn.version()
    image = matrix.reshape(1, 1, 2, 2)
    check_result(torch.nn.functional.conv2d(image, image).sum(), 4)


def run_nccl(torch, directory):
    distributed = importlib.import_module("torch.distributed")
    store = distributed.FileStore(str(directory / "store"), 1)
    distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    values = torch.ones(4, device="cuda")
    distributed.all_reduce(values)
    check_result(values.sum(), 4)
    distributed.destroy_process_group()


def run_triton(torch, directory):
    # Triton reads the source file of a kernel.
    (directory / "probe_kernel.py").write_text(TRITON_KERNEL)
    sys.path.append(str(directory))
    values = torch.ones(4, device="cuda")
    importlib.import_module("probe_kernel").double_values[(1,)](values)
    check_result(values.sum(), 8)


def run_jax(jax, directory):
    with jax.default_device(jax.devices("gpu")[0]):
        matrix = importlib.import_module("jax.numpy").ones((2, 2))
        check_result((matrix @ matrix).sum(), 8)


def run_tensorflow(tensorflow, directory):
    tensorflow.config.set_soft_device_placement(False)
    with tensorflow.device("/GPU:0"):
        matrix = tensorflow.ones((2, 2))
        check_result(tensorflow.reduce_sum(matrix @ matrix), 8)


def run_onnxruntime(onnxruntime, directory):
    provider = "CUDAExecutionProvider"
    session = onnxruntime.InferenceSession(bytes.fromhex(ONNX_MODEL), providers=[provider])
    if provider not in session.get_providers():
        raise RuntimeError(f"the session fell back to the CPU, without {provider}")
    session.disable_fallback()
    matrix = importlib.import_module("numpy").ones((2, 2), "float32")
    check_result(session.run(None, {"x": matrix})[0].sum(), 8)


def run_cupy(cupy, directory):
    check_result((cupy.ones(4) * 2).sum(), 8)


def run_ctranslate2(ctranslate2, directory):
    values = importlib.import_module("numpy").ones(4, "float32")
    storage = ctranslate2.StorageView.from_array(values).to_device(ctranslate2.Device.cuda)
    storage.to(ctranslate2.DataType.float16)


def run_paddle(paddle, directory):
    paddle.set_device("gpu")
    matrix = paddle.ones([2, 2])
    check_result((matrix @ matrix).sum(), 8)


def run_numba(numba, directory):
    cuda = importlib.import_module("numba.cuda")

    @cuda.jit
    def double_first_value(values):
        values[0] *= 2

    values = cuda.to_device(importlib.import_module("numpy").ones(4))
    double_first_value[1, 1](values)
    check_result(values.copy_to_host().sum(), 5)


def find_raising_package(error):
    """Returns the top-level directory in site-packages of the innermost frame that has one."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        # A module's `__getattr__` raises on behalf of the code that uses a missing name.
        parts = () if frame.name == "__getattr__" else Path(frame.filename).parts
        for parent, child in zip(parts, parts[1:]):
            if parent.endswith("-packages"):
                return child
    return None


def import_distribution(name: str) -> None:
    """Imports the module that is named after the distribution `name`, or else its only module."""
    # Python 3.7 does not have this module, and the other operations do not need it.
    metadata = importlib.import_module("importlib.metadata")
    paths = [file.parts for file in metadata.files(name) or []]
    modules = {parts[0] for parts in paths if parts[1:] == ("__init__.py",)}
    modules |= {parts[0][:-3] for parts in paths if parts[0].endswith(".py")}
    matches = {module for module in modules if module.lower() == name.replace("-", "_")}
    candidates = matches or modules
    if len(candidates) == 1:
        importlib.import_module(candidates.pop())


def run_operation(name, mode):
    with tempfile.TemporaryDirectory() as directory:
        # The probes share a GPU, and a cached kernel would hide a broken compiler.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        for variable in ["TRITON_CACHE_DIR", "CUPY_CACHE_DIR"]:
            os.environ.setdefault(variable, os.path.join(directory, "cache"))
        if mode == "distribution":
            import_distribution(name)
            return
        module = importlib.import_module("torch" if name in ("nccl", "triton") else name)
        if mode != "import":
            globals()[f"run_{name}"](module, Path(directory))


def main():
    result = {}
    try:
        run_operation(*sys.argv[1:])
    except Exception as error:
        traceback.print_exc()
        result = {
            "type": type(error).__name__,
            "message": str(error),
            "package": find_raising_package(error),
        }
    print("\n" + json.dumps({"exception": result or None}), flush=True)
    sys.stderr.flush()
    # A framework can hang or crash while the interpreter shuts down.
    os._exit(0)


main()
