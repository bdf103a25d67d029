//! Synthetic machines for `--root`. Their Linux libraries are real ELF files, compiled from short C
//! sources.

mod packages;
mod pe;
mod windows;

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Mutex},
};

pub use pe::Dll;
use tempfile::TempDir;

/// A root file system in a temporary directory. Paths are relative to it and use `/`.
#[derive(Debug)]
pub struct Tree(TempDir);

impl Tree {
    /// Creates an Ubuntu root with gcc 11 and no CUDA.
    pub fn for_linux() -> Self {
        let tree = Self::new_empty();
        tree.add_file(
            "/etc/os-release",
            "PRETTY_NAME=\"Ubuntu 22.04\"\nID=ubuntu\nID_LIKE=debian\n",
        );
        tree.add_gcc(11)
            .add_symlink("/usr/bin/gcc", "gcc-11")
            .add_symlink("/usr/bin/g++", "g++-11")
            .add_symlink("/usr/bin/c++", "g++-11");
        tree
    }

    pub fn for_windows() -> Self {
        let tree = Self::new_empty();
        tree.add_directory("/Windows/System32");
        tree
    }

    pub fn new_empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn get_root(&self) -> &Path {
        self.0.path()
    }

    /// Returns the host path of `path`.
    pub fn resolve_path(&self, path: &str) -> PathBuf {
        self.get_root().join(path.trim_start_matches('/'))
    }

    pub fn add_directory(&self, path: &str) -> &Self {
        fs::create_dir_all(self.resolve_path(path)).unwrap();
        self
    }

    pub fn add_file(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.prepare_path(path), content).unwrap();
        self
    }

    pub fn add_script(&self, path: &str, script: &str) -> &Self {
        self.add_file(path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.resolve_path(path), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn add_symlink(&self, path: &str, target: &str) -> &Self {
        symlink(target, self.prepare_path(path)).unwrap();
        self
    }

    pub fn add_fifo(&self, path: &str) -> &Self {
        crate::run_checked(Command::new("mkfifo").arg(self.prepare_path(path))).unwrap();
        self
    }

    /// Removes a file, a symlink or a directory tree.
    pub fn remove_path(&self, path: &str) -> &Self {
        let host_path = self.resolve_path(path);
        fs::remove_file(&host_path).or_else(|_| fs::remove_dir_all(&host_path)).unwrap();
        self
    }

    pub fn rename_path(&self, path: &str, new: &str) -> &Self {
        fs::rename(self.resolve_path(path), self.prepare_path(new)).unwrap();
        self
    }

    /// Sets `e_machine` to AArch64 in every ELF file at or below `path`. The code is unchanged.
    pub fn mark_as_aarch64(&self, path: &str) -> &Self {
        const MACHINE: usize = 18;
        const AARCH64: u8 = 183;
        let host_path = self.resolve_path(path);
        if host_path.is_symlink() {
            return self;
        }
        for entry in fs::read_dir(&host_path).into_iter().flatten() {
            self.mark_as_aarch64(&format!("{path}/{}", entry.unwrap().file_name().display()));
        }
        if let Some(mut bytes) =
            fs::read(&host_path).ok().filter(|content| content.starts_with(b"\x7fELF"))
        {
            bytes[MACHINE] = AARCH64;
            fs::write(&host_path, bytes).unwrap();
        }
        self
    }

    /// A shared library built from C `source` with these linker `flags`.
    pub fn add_library(&self, path: &str, source: &str, flags: &[&str]) -> &Self {
        self.add_file(path, compile_library(source, flags))
    }

    /// Adds a PE file that contains only an import table of `imports`.
    pub fn add_pe_with_imports(&self, path: &str, imports: &[&str]) -> &Self {
        self.add_file(path, create_portable_executable(imports))
    }

    /// Adds `libNAME.so.VERSION`, with its SONAME and unversioned symlinks.
    pub fn add_versioned_library(
        &self,
        directory: &str,
        name: &str,
        version: &str,
        source: &str,
    ) -> &Self {
        let soname = format!("lib{name}.so.{}", parse_version(version)[0]);
        self.add_library(&format!("{directory}/lib{name}.so.{version}"), source, &[])
            .add_symlink(&format!("{directory}/{soname}"), &format!("lib{name}.so.{version}"))
            .add_symlink(&format!("{directory}/lib{name}.so"), &soname)
    }

    pub fn add_gcc(&self, major: u32) -> &Self {
        for name in ["cc1", "cc1plus"] {
            self.add_file(&format!("/usr/lib/gcc/x86_64-linux-gnu/{major}/{name}"), "");
        }
        self.add_script(&format!("/usr/bin/gcc-{major}"), "")
            .add_script(&format!("/usr/bin/g++-{major}"), "")
    }

    /// Adds a Linux toolkit in the runfile layout. `version` is that of nvcc, such as `12.4.131`.
    pub fn add_toolkit(&self, prefix: &str, version: &str) -> &Self {
        let [major, minor, _] = parse_version(version);
        for tool in ["nvcc", "ptxas"] {
            self.add_script(
                &format!("{prefix}/bin/{tool}"),
                &format!("echo 'Cuda compilation tools, release {major}.{minor}, V{version}'"),
            );
        }
        self.add_script(&format!("{prefix}/nvvm/bin/cicc"), "")
            .add_file(&format!("{prefix}/nvvm/libdevice/libdevice.10.bc"), "BC")
            .add_file(&format!("{prefix}/include/crt/host_config.h"), "")
            .add_runtime_headers(&format!("{prefix}/include"), version)
            .add_file(&format!("{prefix}/lib64/libcudadevrt.a"), "!<arch>\n")
            .add_versioned_library(&format!("{prefix}/lib64"), "cudart", version, "")
    }

    pub fn add_runtime_headers(&self, directory: &str, version: &str) -> &Self {
        let text = format!("#define CUDART_VERSION {}\n", encode_cuda_version(version));
        self.add_file(&format!("{directory}/cuda_runtime_api.h"), text)
    }

    /// cuDNN `version`, built for the toolkit `cuda`.
    pub fn add_cudnn(&self, libraries: &str, headers: &str, version: &str, cuda: &str) -> &Self {
        let source = format!(
            "long cudnnGetVersion(){{return {};}} long cudnnGetCudartVersion(){{return {};}}",
            encode_cudnn_version(version),
            encode_cuda_version(cuda)
        );
        let versioned_library = match parse_version(version)[0] {
            ..8 => "cudnn",
            8 => "cudnn_ops_infer",
            _ => "cudnn_graph",
        };
        self.add_cudnn_headers(headers, version)
            .add_versioned_library(libraries, "cudnn", version, "")
            .add_versioned_library(libraries, versioned_library, version, &source)
    }

    pub fn add_cudnn_headers(&self, directory: &str, version: &str) -> &Self {
        let [major, minor, patch] = parse_version(version);
        let macros = format!(
            "#define CUDNN_MAJOR {major}\n#define CUDNN_MINOR {minor}\n#define CUDNN_PATCHLEVEL {patch}\n"
        );
        if major < 8 {
            return self.add_file(&format!("{directory}/cudnn.h"), macros);
        }
        self.add_file(&format!("{directory}/cudnn.h"), "#include \"cudnn_version.h\"\n")
            .add_file(&format!("{directory}/cudnn_version.h"), macros)
    }

    /// A loaded kernel module, and its libcuda in the system's directory.
    pub fn add_driver(&self, version: &str) -> &Self {
        self.add_file("/sys/module/nvidia/version", format!("{version}\n"))
            .add_libcuda("/usr/lib/x86_64-linux-gnu", version)
    }

    pub fn add_libcuda(&self, directory: &str, version: &str) -> &Self {
        self.add_library(&format!("{directory}/libcuda.so.{version}"), "", &[])
            .add_symlink(&format!("{directory}/libcuda.so.1"), &format!("libcuda.so.{version}"))
    }

    /// Adds an NVIDIA PCI device, without a bound driver.
    pub fn add_pci_device(&self, index: u32, device_id: u16) -> &Self {
        let directory = format!("/sys/bus/pci/devices/{}", format_bus_address(index));
        self.add_file(&format!("{directory}/vendor"), "0x10de\n")
            .add_file(&format!("{directory}/class"), "0x030200\n")
            .add_file(&format!("{directory}/device"), format!("{device_id:#06x}\n"))
    }

    /// Adds a GPU that is bound to NVIDIA's kernel module.
    pub fn add_gpu(&self, index: u32, model: &str, device_id: u16) -> &Self {
        let information = format!(
            "Model: \t\t {model}\nGPU UUID: \t GPU-0000000{index}-aaaa-bbbb-cccc-dddddddddddd\nDevice Minor: \t {index}\n"
        );
        self.add_pci_device(index, device_id).add_file(
            &format!("/proc/driver/nvidia/gpus/{}/information", format_bus_address(index)),
            information,
        )
    }

    /// Returns the host path of `path`, after creating its parent directory and removing any
    /// existing file.
    fn prepare_path(&self, path: &str) -> PathBuf {
        let host_path = self.resolve_path(path);
        fs::create_dir_all(host_path.parent().unwrap()).unwrap();
        if host_path.symlink_metadata().is_ok() {
            fs::remove_file(&host_path).unwrap();
        }
        host_path
    }
}

fn format_bus_address(index: u32) -> String {
    format!("0000:{:02x}:00.0", index + 1)
}

fn parse_version(version: &str) -> [u32; 3] {
    let mut numbers = version.split('.').map(|part| part.parse().unwrap());
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

fn encode_cuda_version(version: &str) -> u32 {
    let [major, minor, _] = parse_version(version);
    major * 1000 + minor * 10
}

fn encode_cudnn_version(version: &str) -> u32 {
    let [major, minor, patch] = parse_version(version);
    major * if major < 9 { 1000 } else { 10_000 } + minor * 100 + patch
}

fn compile_library(source: &str, flags: &[&str]) -> Vec<u8> {
    static CACHE: LazyLock<Mutex<HashMap<String, Vec<u8>>>> = LazyLock::new(Mutex::default);
    let build = || {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("a.c"), source).unwrap();
        crate::run_checked(
            Command::new("cc")
                .current_dir(&directory)
                .args(["-shared", "-fPIC", "-O1", "-o", "a.so", "a.c"])
                .args(flags),
        )
        .unwrap();
        fs::read(directory.path().join("a.so")).unwrap()
    };
    CACHE.lock().unwrap().entry(format!("{flags:?}{source}")).or_insert_with(build).clone()
}

/// Creates a 64-bit PE file whose only section contains the import table.
fn create_portable_executable(imports: &[&str]) -> Vec<u8> {
    const SECTION: usize = 0x200;
    let names_start = SECTION + (imports.len() + 1) * 20;
    let mut file = vec![0; names_start];
    let mut words = Vec::new();
    for (index, name) in imports.iter().enumerate() {
        words.push((SECTION + index * 20 + 12, file.len()));
        file.extend(name.bytes().chain([0]));
    }
    let size = file.len() - SECTION;
    let signatures = [(0, 0x5a4d), (0x3c, 0x40), (0x40, 0x4550)];
    let headers = [(0x44, 0x1_8664), (0x54, 0x2022_00f0), (0x58, 0x20b), (0xc4, 16)];
    let directory = [(0xd0, SECTION), (0xd4, size)];
    let section = [(0x150, size), (0x154, SECTION), (0x158, size), (0x15c, SECTION)];
    for (offset, word) in [&signatures[..], &headers, &directory, &section, &words].concat() {
        file[offset..offset + 4].copy_from_slice(&(word as u32).to_le_bytes());
    }
    file[0x148..0x14e].copy_from_slice(b".idata");
    file
}
