"""`plan`, `install` and the project file. The wheels are mocks in a local directory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

import cudascout

PROJECT = 'cuda = "13.0"\nrequire = ["cudnn@9.14"]\ngpus = ["A100"]\n'


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    """An empty working directory and store, with a pip whose index is `registry/simple`."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "project").mkdir()
    (tmp_path / "bin/pip3").symlink_to(Path(pytest.__file__).parents[4] / "bin/pip3")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "registry/simple").as_uri())
    monkeypatch.setenv("CUDASCOUT_HOME", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path / "project")


def publish_packages(plan):
    summary = {"cuda": plan.cuda, "packages": [vars(package) for package in plan.packages]}
    script = ROOT / "crates/cudascout-cli/tests/install/create_packages.py"
    subprocess.run(
        [sys.executable, script, "../registry", json.dumps({"plan": summary})], check=True
    )


def test_plans_without_changes(tmp_path):
    plan = cudascout.plan("cudnn", gpu="V100", driver="535")
    assert plan.cuda.startswith("12.") and not plan.changed and plan.commands
    assert {package.source for package in plan.packages} == {"pypi", "conda-forge"}
    assert plan.download_size == sum(package.download_size for package in plan.packages)
    assert "nvidia-cudnn-cu12" in str(plan)
    assert set(vars(plan)) == set(cudascout.Plan.__annotations__)
    assert set(vars(plan.packages[0])) == set(cudascout.Package.__annotations__)
    assert not (tmp_path / "store").exists()


def test_plans_framework_with_other_packages():
    plan = cudascout.plan("torch", with_packages=["torchvision", "peft>=0.1"], gpu="H100")
    assert "torch" in [package.name for package in plan.packages]
    assert "peft>=0.1" in " ".join(plan.commands)


@pytest.mark.parametrize("function", [cudascout.plan, cudascout.install])
def test_raises_error_for_conflict_and_invalid_name(function):
    with pytest.raises(cudascout.Error, match="requirements-conflict"):
        function(cuda="13", gpu="V100")
    with pytest.raises(cudascout.Error, match="invalid value '--locked'"):
        function("--locked")


@pytest.mark.parametrize(
    ("file_name", "header"), [("cudascout.toml", ""), ("pyproject.toml", "[tool.cudascout]\n")]
)
def test_installs_and_uses_locked_set(tmp_path, file_name, header):
    Path(file_name).write_text(header + PROJECT)
    with pytest.raises(cudascout.Error, match=r"cudascout\.lock"):
        cudascout.install(locked=True)
    publish_packages(cudascout.plan())
    result = cudascout.install()
    assert result.changed and Path(result.path) == tmp_path / "store/sets/cuda-13.0"
    assert not cudascout.install(locked=True).changed

    # The lock file's set takes precedence over the wheels of this environment.
    Path(file_name).write_text(header + 'gpus = ["A100"]')
    cudnn = cudascout.find("cudnn")
    assert (cudnn.origin, cudnn.root, cudnn.version[:4]) == ("store", result.path, "9.14")
    script = "import cudascout; print(cudascout.load('cudnn')._name, end='')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == cudnn.path
    assert Path(cudascout.env()["CUDACXX"]).resolve() == Path(result.path, "bin/nvcc")
    assert (cudascout.arch(), cudascout.arch(gpu="H100")) == ("80", "90")

    os.chdir(tmp_path)
    assert cudascout.find("cudnn").origin == "pip"
    assert cudascout.find("cudnn@9.14").origin == "store"


@pytest.mark.parametrize("allow", [None, "install-failed"])
def test_raises_error_for_failed_download(allow):
    with pytest.raises(cudascout.Error, match="install-failed"):
        cudascout.install(cuda="13.0", allow=allow)


def test_uses_installer_of_inactive_environment(tmp_path, monkeypatch):
    publish_packages(cudascout.plan(cuda="13.0"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (tmp_path / "bin/pip3").rename(tmp_path / "env/bin/pip3")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "env/bin/python"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert cudascout.install(cuda="13.0").changed


def test_removes_staging_directory_after_interrupt(tmp_path, monkeypatch):
    pip, fifo = tmp_path / "bin/pip3", tmp_path / "started"
    os.mkfifo(fifo)
    pip.unlink()
    pip.write_text(f"#!/bin/sh\necho > {fifo}\nexec sleep 600\n")
    pip.chmod(0o755)
    communicate = subprocess.Popen.communicate

    def interrupt_download(process):
        if "--dry-run" in process.args or not fifo.exists():
            return communicate(process)
        fifo.read_text()
        fifo.unlink()
        raise KeyboardInterrupt

    monkeypatch.setattr(subprocess.Popen, "communicate", interrupt_download)
    with pytest.raises(KeyboardInterrupt):
        cudascout.install(cuda="13.0")
    assert [path.name for path in (tmp_path / "store").rglob("*") if path.is_dir()] == ["sets"]
