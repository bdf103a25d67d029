"""Adds a small mock of each package of an `install --json` report to a registry directory."""

import hashlib
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

PLATFORM_DIRECTORY = "targets/x86_64-linux"
LIBRARY_HEADERS = {"cublas": "cublas_api.h", "curand": "curand.h", "cudnn": "cudnn.h"}


def compile_library(soname: str) -> bytes:
    with tempfile.NamedTemporaryFile() as output:
        options = ["-shared", "-nostdlib", f"-Wl,-soname,{soname}", "-o", output.name]
        subprocess.run(["g++", "-x", "c++", "/dev/null", *options], check=True)
        return Path(output.name).read_bytes()


def create_files(name: str, version: str, cuda: str) -> dict[str, bytes]:
    """Returns the files that discovery expects of the package `name`, in the toolkit layout."""
    major, minor = map(int, cuda.split("."))
    files = {}
    if "nvcc" in name:
        banner = f"# Cuda compilation tools, release {cuda}, V{cuda}.0"
        script = f'#!/bin/sh\n{banner}\neval "$MOCK_NVCC_COMMAND"\n'.encode()
        files = dict.fromkeys(["bin/nvcc", "bin/ptxas", "nvvm/bin/cicc"], script)
        files |= {"nvvm/libdevice/libdevice.10.bc": b"BC", "include/crt/host_config.h": b"\n"}
    elif "runtime" in name or "cudart-dev" in name:
        header = f"#define CUDART_VERSION {major * 1000 + minor * 10}\n"
        files["include/cuda_runtime_api.h"] = header.encode()
        files[f"lib/libcudart.so.{major}"] = compile_library(f"libcudart.so.{major}")
    for stem, header in LIBRARY_HEADERS.items():
        if stem in name:
            numbers = zip(["MAJOR", "MINOR", "PATCHLEVEL"], version.split("."), strict=False)
            macros = "".join(f"#define {stem.upper()}_{key} {value}\n" for key, value in numbers)
            soname = f"lib{stem}.so.{version.split('.')[0]}"
            files[f"include/{header}"] = macros.encode()
            files[f"lib/{soname}"] = compile_library(soname)
    if "runtime" in name or "cccl" in name:
        files[f"include/nested/{name}/header.h"] = version.encode()
    if "cublas" in name:
        files["include/cublas_v2.h"] = b"\n"
    if "cudnn" in name:
        files["include/cudnn_version.h"] = files["include/cudnn.h"]
    return files or {f"include/{name}.h": version.encode()}


def add_wheel(registry: Path, name: str, version: str, cuda: str) -> None:
    stem = f"{name.replace('-', '_')}-{version}"
    path = registry / "simple" / name / f"{stem}-py3-none-any.whl"
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    files = {f"nvidia/cu13/{key}": data for key, data in create_files(name, version, cuda).items()}
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{stem}.dist-info/METADATA"] = metadata.encode()
    files[f"{stem}.dist-info/WHEEL"] = tags.encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{key},,\n" for key in [*files, record]).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for key, data in files.items():
            entry = zipfile.ZipInfo(key)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, data)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    with (path.parent / "index.html").open("a") as page:
        page.write(f'<a href="{path.name}#sha256={digest}">{path.name}</a>\n')


def add_conda_archive(
    registry: Path, identity: tuple[str, str, str], depends: list[str], files: dict[str, bytes]
) -> None:
    """A file whose content starts with `->` becomes a symlink."""
    directory = registry / "conda-forge/linux-64"
    path = directory / f"{'-'.join(identity)}.tar.bz2"
    if path.exists():
        return
    for subdirectory in [directory, directory.with_name("noarch")]:
        if not subdirectory.exists():
            subdirectory.mkdir(parents=True)
            empty = {"info": {"subdir": subdirectory.name}, "packages": {}, "packages.conda": {}}
            (subdirectory / "repodata.json").write_text(json.dumps(empty))
    record = dict(zip(["name", "version", "build"], identity, strict=True))
    record |= {"build_number": 0, "depends": depends, "subdir": "linux-64", "timestamp": 1}
    paths = [
        {
            "_path": key,
            "path_type": "softlink" if data.startswith(b"->") else "hardlink",
            "sha256": hashlib.sha256(data).hexdigest(),
            "size_in_bytes": len(data),
        }
        for key, data in files.items()
    ]
    information = {
        "info/index.json": json.dumps(record).encode(),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}).encode(),
    }
    with tarfile.open(path, "w:bz2") as archive:
        for key, data in (information | files).items():
            entry = tarfile.TarInfo(key)
            entry.mode = 0o755
            if data.startswith(b"->"):
                entry.type, entry.linkname = tarfile.SYMTYPE, data[2:].decode()
            else:
                entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    content = path.read_bytes()
    index = json.loads((directory / "repodata.json").read_text())
    index["packages"][path.name] = record | {
        "sha256": hashlib.sha256(content).hexdigest(),
        "md5": hashlib.md5(content).hexdigest(),
        "size": len(content),
    }
    (directory / "repodata.json").write_text(json.dumps(index))


def add_conda_package(registry: Path, name: str, version: str, build: str, cuda: str) -> None:
    """As on conda-forge, the files of a CUDA package are in a package that it depends on."""
    add_conda_archive(registry, ("libgcc", "1", "0"), [], {"lib/libgcc_s.so.1": b"runtime"})
    identity = (name, version, build)
    if name.startswith("gxx_impl"):
        backends = [f"libexec/gcc/x86_64/{version}/{program}" for program in ["cc1", "cc1plus"]]
        programs = [f"bin/x86_64-conda-linux-gnu-{program}" for program in ["gcc", "g++"]]
        files = dict.fromkeys(backends + programs, b"#!/bin/sh\necho mock compiler\n")
        add_conda_archive(registry, identity, ["libgcc"], files)
    elif name.startswith(("cuda-version", "sysroot")):
        add_conda_archive(registry, identity, [], {f"share/{name}": version.encode()})
    else:
        files = {}
        for key, data in create_files(name, version, cuda).items():
            is_target_file = key.startswith(("include/", "lib/"))
            files[f"{PLATFORM_DIRECTORY}/{key}" if is_target_file else key] = data
            if key.startswith("lib/"):
                files[key] = f"->../{PLATFORM_DIRECTORY}/{key}".encode()
        depends = [f"cuda-version =={cuda}", "libgcc"]
        add_conda_archive(registry, (f"{name}_linux-64", version, "0"), depends, files)
        depends.append(f"{name}_linux-64 =={version}")
        add_conda_archive(registry, identity, depends, {f"share/{name}": version.encode()})


if __name__ == "__main__":
    registry, plan = Path(sys.argv[1]), json.loads(sys.argv[2])["plan"]
    for package in plan["packages"]:
        name, version = package["name"], package["version"]
        if package["source"] == "pypi":
            add_wheel(registry, name, version, plan["cuda"])
        else:
            add_conda_package(registry, name, version, package["build"] or "0", plan["cuda"])
