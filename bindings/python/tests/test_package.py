import importlib.metadata
import os
import pickle
import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import ROOT

import cudascout


def test_finds_library_without_activation(wheels):
    assert "VIRTUAL_ENV" not in os.environ and sys.prefix not in os.environ["PATH"]
    cudnn = cudascout.find("cudnn>=9,<10", headers=True)
    assert Path(cudnn) == wheels / "cudnn/lib/libcudnn.so.9"
    assert Path(cudnn.include_dir) == wheels / "cudnn/include"
    assert (cudnn.version, cudnn.built_for_cuda, cudnn.origin) == ("9.29.0", "13.5", "pip")


def test_raises_error_with_findings():
    with pytest.raises(cudascout.Error, match=r"error\[library-version-mismatch\]") as caught:
        cudascout.find("cudnn@8")
    assert caught.value.findings[0].code == "library-version-mismatch"
    assert pickle.loads(pickle.dumps(caught.value)).findings == caught.value.findings


@pytest.mark.parametrize("name", ["cudn", "--help", ""])
def test_rejects_unknown_name(name):
    with pytest.raises(cudascout.Error, match=f"invalid value '{name}'") as caught:
        cudascout.find(name)
    assert caught.value.findings == []


def test_rejects_unknown_option():
    with pytest.raises(TypeError, match="`gpus` is not an option"):
        cudascout.arch(gpus="H100")


def test_formats_arch_in_each_syntax():
    assert cudascout.arch(gpu=["2080ti", "RTX 3090"]) == "75-real;86"
    assert cudascout.arch("torch", gpu="2080ti", cuda="10.2") == "7.5+PTX"
    with pytest.raises(cudascout.Error, match="arch-unsupported"):
        cudascout.arch(gpu="GTX 1080")


def test_builds_cudnn_program_with_env(python, tmp_path):
    source = "#include <cudnn.h>\nint main() { return cudnnGetVersion() != CUDNN_VERSION; }"
    (tmp_path / "main.cu").write_text(source)
    variables = cudascout.env(gpu="2080ti", require="cudnn")
    assert variables["CUDAARCHS"] == "75"
    python("-c", "nvcc main.cu -lcudnn && ./a.out", program="/bin/sh", **variables)
    with pytest.raises(cudascout.Error, match="library-not-found"):
        cudascout.env(require="tensorrt")


def test_returns_findings_from_doctor():
    healthy = cudascout.doctor(gpu="H100")
    assert healthy.ok and healthy.facts["libraries"]["cudnn"]["version"] == "9.29.0"
    old = cudascout.doctor(gpu="H100", driver="535.54")
    assert not old.ok and "error[driver-too-old]" in str(old)


@pytest.mark.parametrize("directory", ["with space's", "é", os.fsdecode(b"\xff")])
def test_preserves_special_characters_in_paths(tmp_path, wheels, directory):
    toolkit = tmp_path / directory
    (toolkit / "lib").mkdir(parents=True)
    shutil.copy(wheels / "cu13/lib/libcudart.so.13", toolkit / "lib")
    assert Path(cudascout.find("cudart", cuda=toolkit)) == toolkit / "lib/libcudart.so.13"


def test_searches_sys_path_in_target_install(python, tmp_path, wheels):
    target = tmp_path / "target"
    shutil.copytree(Path(cudascout.__file__).parent, target / "cudascout")
    (target / "bin").mkdir()
    shutil.copy(Path(sys.prefix, "bin/cudascout"), target / "bin")
    (target / "nvidia").symlink_to(wheels)
    python("-m", "venv", "--without-pip", "bare")
    script = f"import sys; sys.path.append({str(target)!r})\n"
    script += "import cudascout; print(cudascout.find('cudnn').path)"
    found = python("-c", script, program=tmp_path / "bare/bin/python")
    assert found == f"{target}/nvidia/cudnn/lib/libcudnn.so.9\n"


def test_runs_cli_as_module(python, tmp_path, wheels):
    assert python("-m", "cudascout", "find", "nvcc") == f"{wheels}/cu13/bin/nvcc\n"
    python("-m", "cudascout", "find", "nvcc", "--root", str(tmp_path), code=1)


def test_avoids_slow_imports(python):
    script = "import sys, cudascout; cudascout.find('cudnn'); print(*sys.modules)"
    assert not {"ctypes", "dataclasses", "pathlib", "typing"} & {*python("-c", script).split()}


def test_includes_licenses_and_type_marker():
    names = {file.name for file in importlib.metadata.files("cudascout")}
    assert {"LICENSE-MIT", "LICENSE-APACHE", "py.typed"} <= names


def test_runs_documented_examples(python):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "".join(page.read_text() for page in pages)
    examples = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert examples
    for example in examples:
        python("-c", example)
