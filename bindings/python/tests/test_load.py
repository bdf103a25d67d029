import os
import shutil
import subprocess
from pathlib import Path

import pytest

import cudascout

# Descriptors need no GPU, and are implemented in cuDNN's sub-libraries, not in the main one.
CALL_CUDNN = """
import ctypes, cudascout
cudnn = cudascout.load("cudnn")
tensor, size = ctypes.c_void_p(), ctypes.c_size_t()
assert cudnn.cudnnCreateTensorDescriptor(ctypes.byref(tensor)) == 0
assert cudnn.cudnnSetTensor4dDescriptor(tensor, 0, 0, 2, 3, 5, 7) == 0
assert cudnn.cudnnGetTensorSizeInBytes(tensor, ctypes.byref(size)) == 0
assert (size.value, cudnn.cudnnGetVersion()) == (2 * 3 * 5 * 7 * 4, 92900)
assert cudascout.load("cudnn")._handle == cudnn._handle
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/" in line})
"""


@pytest.fixture
def stubs(tmp_path, wheels):
    """Empty libraries with the names of cuDNN's sub-libraries and dependencies."""
    directory = tmp_path / "stubs"
    directory.mkdir()
    sub_libraries = [file.name for file in wheels.glob("cudnn/lib/libcudnn_*")]
    for name in [*sub_libraries, "libcublasLt.so.13", "libnvrtc.so.13"]:
        build = ["gcc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{name}", "-o", directory / name]
        subprocess.run(build, check=True)
    return str(directory)


def test_loads_selected_set_despite_loader_path(python, wheels, stubs):
    mapped = [Path(file) for file in python("-c", CALL_CUDNN, LD_LIBRARY_PATH=stubs).split()]
    cuda = {file for file in mapped if file.name.startswith(("libcu", "libnvrtc"))}
    assert all(wheels.resolve() in file.parents for file in cuda), cuda
    expected = {"libcudnn_ops.so.9", "libcublasLt.so.13", "libnvrtc-builtins.so.13.5"}
    assert expected <= {file.name for file in cuda}


def test_keeps_wheel_dependencies_with_explicit_toolkit(python, wheels, stubs):
    shutil.copy(wheels / "cu13/lib/libcudart.so.13", stubs)
    assert stubs in cudascout.find("cublaslt", cuda=stubs).path
    assert stubs not in python("-c", CALL_CUDNN, CUDA_HOME=stubs)


def test_fails_plain_load_with_stubs(python, stubs):
    plain = 'ctypes.CDLL(cudascout.find("cudnn").path)'
    script = CALL_CUDNN.replace('cudascout.load("cudnn")', plain)
    python("-c", script, LD_LIBRARY_PATH=stubs, code=1)


def test_rejects_second_copy(python, tmp_path, wheels):
    other = shutil.copy(wheels / "cudnn/lib/libcudnn.so.9", tmp_path)
    script = f"""
import ctypes, cudascout
ctypes.CDLL({other!r})
try:
    cudascout.load("cudnn")
except cudascout.Error as error:
    print(error.findings[0].code)
"""
    assert python("-c", script) == "library-shadowed\n"
