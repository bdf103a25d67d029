//! Pinned real packages. Each set is fetched on first use into a cache outside the checkout.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::run_checked;

#[derive(Clone, Copy, Debug)]
pub enum Installer {
    /// A virtual environment of exactly these wheels.
    WheelsWithoutDependencies,
    /// A virtual environment of these packages and what they depend on.
    Pip,
    /// Wheels of another platform, in the `site-packages` below a root.
    WheelsForPlatform { platforms: &'static [&'static str], site_packages: &'static str },
    /// A conda-forge environment.
    Conda,
    /// Exactly these packages of conda-forge.
    CondaWithoutDependencies,
    /// A conda-forge environment for another platform, such as `win-64`.
    CondaForPlatform(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct PackageSet {
    pub name: &'static str,
    pub installer: Installer,
    pub packages: &'static [&'static str],
}

/// CUDA 13.5 with cuDNN 9.29 and NCCL 2.32.
pub const CUDA_13: PackageSet = PackageSet {
    name: "cuda-13",
    installer: Installer::WheelsWithoutDependencies,
    packages: &[
        "nvidia-cuda-nvcc==13.5.79.post1",
        "nvidia-cuda-crt==13.5.79",
        "nvidia-nvvm==13.5.79",
        "nvidia-cuda-runtime==13.5.76",
        "nvidia-cuda-cccl==13.3.5.0.6",
        "nvidia-cuda-nvrtc==13.5.79",
        "nvidia-cudnn-cu13==9.29.0.40",
        "nvidia-cublas==13.11.0.59",
        "nvidia-nccl-cu13==2.32.7",
        "nvidia-cuda-cuobjdump==13.5.76",
    ],
};

/// The compiler and runtime of CUDA 13.5, with `nvml.h`.
pub const CUDA_13_WITH_NVML: PackageSet = PackageSet {
    name: "cuda-13-nvml",
    installer: Installer::WheelsWithoutDependencies,
    packages: &[
        "nvidia-cuda-nvcc==13.5.79.post1",
        "nvidia-cuda-crt==13.5.79",
        "nvidia-nvvm==13.5.79",
        "nvidia-cuda-runtime==13.5.76",
        "nvidia-cuda-cccl==13.3.5.0.6",
        "nvidia-nvml-dev==13.5.79",
    ],
};

pub const PKG_CONFIG: PackageSet = PackageSet {
    name: "pkg-config",
    installer: Installer::Conda,
    packages: &["pkg-config=0.29.2"],
};

/// The same release's Windows wheels, as the packages of `C:\Python311`.
pub const WINDOWS_CUDA_13: PackageSet = PackageSet {
    name: "windows-cuda-13",
    installer: Installer::WheelsForPlatform {
        platforms: &["win_amd64"],
        site_packages: "Python311/Lib/site-packages",
    },
    packages: &[
        "nvidia-cuda-nvcc==13.5.79.post1",
        "nvidia-cuda-crt==13.5.79",
        "nvidia-nvvm==13.5.79",
        "nvidia-cuda-runtime==13.5.76",
        "nvidia-cudnn-cu13==9.29.0.40",
    ],
};

/// CUDA 12.9 with cuDNN 9.10 and NCCL 2.26.
pub const CONDA_12: PackageSet = PackageSet {
    name: "conda-12",
    installer: Installer::Conda,
    packages: &["cuda-nvcc=12.9.86", "cuda-version=12.9", "cudnn=9.10.2.21", "nccl=2.26.5.1"],
};

pub const OLDEST_CMAKE: PackageSet = PackageSet {
    name: "cmake-oldest",
    installer: Installer::WheelsWithoutDependencies,
    packages: &["cmake==3.25.0"],
};
pub const NEWEST_CMAKE: PackageSet = PackageSet {
    name: "cmake-newest",
    installer: Installer::WheelsWithoutDependencies,
    packages: &["cmake==4.5.2"],
};

/// Packages for building a Python extension offline.
pub const PYTHON_BUILD_TOOLS: PackageSet = PackageSet {
    name: "python-build-tools",
    installer: Installer::Pip,
    packages: &["setuptools==84.2.1", "wheel==0.48.0"],
};

pub const MESON: PackageSet = PackageSet {
    name: "meson",
    installer: Installer::WheelsWithoutDependencies,
    packages: &["meson==1.13.1", "ninja==1.13.2"],
};

pub const AUTOCONF: PackageSet =
    PackageSet { name: "autoconf", installer: Installer::Conda, packages: &["autoconf=2.72"] };

/// The programs that the fix for `rpath-not-portable` calls.
pub const WHEEL_TOOLS: PackageSet = PackageSet {
    name: "wheel-tools",
    installer: Installer::Pip,
    packages: &["patchelf==0.19.3.0", "wheel==0.48.0"],
};

/// The conda client that installs every conda-forge set.
pub const RATTLER: PackageSet =
    PackageSet { name: "rattler", installer: Installer::Pip, packages: &["py-rattler==0.30.2"] };

/// uv, with the pip and the interpreter of its virtual environment.
pub const UV: PackageSet =
    PackageSet { name: "uv", installer: Installer::Pip, packages: &["uv==0.14.1"] };

/// The oldest uv that `install` supports. It does not check the hashes of an index.
pub const OLDEST_UV: PackageSet =
    PackageSet { name: "oldest-uv", installer: Installer::Pip, packages: &["uv==0.7.0"] };

pub const MICROMAMBA: PackageSet =
    PackageSet { name: "micromamba", installer: Installer::Conda, packages: &["micromamba=2.9.0"] };

/// The other conda clients that `install` supports.
pub const CONDA_CLIENTS: PackageSet = PackageSet {
    name: "conda-clients",
    installer: Installer::Conda,
    packages: &["conda=26.7.3", "mamba=2.5.0", "pixi=0.69.0"],
};

/// Programs that the tests call and that a machine with only Rust, g++ and Python is missing.
pub const SHELL_TOOLS: PackageSet = PackageSet {
    name: "shell-tools",
    installer: Installer::Conda,
    packages: &["zsh=5.9", "fish=4.6.0", "make=4.4.1"],
};

/// skopeo, and the compressors whose output `docker load` accepts.
pub const IMAGE_TOOLS: PackageSet = PackageSet {
    name: "image-tools",
    installer: Installer::Conda,
    packages: &["skopeo=1.22.0", "zstd=1.5.7", "xz=5.8.1", "bzip2=1.0.8"],
};

pub const CCACHE: PackageSet =
    PackageSet { name: "ccache", installer: Installer::Conda, packages: &["ccache=4.14"] };

/// sccache with CUDA 13.0, because it cannot drive nvcc 13.5.
pub const SCCACHE: PackageSet = PackageSet {
    name: "sccache",
    installer: Installer::WheelsWithoutDependencies,
    packages: &[
        "sccache==0.16.0",
        "nvidia-cuda-nvcc==13.0.88",
        "nvidia-cuda-crt==13.0.88",
        "nvidia-nvvm==13.0.88",
        "nvidia-cuda-runtime==13.0.96",
        "nvidia-cuda-cccl==13.0.85",
    ],
};

pub const POETRY: PackageSet =
    PackageSet { name: "poetry", installer: Installer::Pip, packages: &["poetry==2.5.4"] };

/// `clush`, the parallel shell that the `fleet` tests run.
pub const CLUSTER_SHELL: PackageSet = PackageSet {
    name: "clustershell",
    installer: Installer::Pip,
    packages: &["ClusterShell==1.10.1"],
};

impl PackageSet {
    /// Returns the directory of the set, and installs it if needed. Parallel callers wait for one
    /// download.
    pub fn get_path(&self) -> PathBuf {
        self.fetch().unwrap_or_else(|error| panic!("cannot fetch {}: {error:#}", self.name))
    }

    /// The `site-packages` of a virtual environment.
    pub fn get_site_packages(&self) -> PathBuf {
        let mut pythons = fs::read_dir(self.get_path().join("lib")).into_iter().flatten().flatten();
        pythons
            .next()
            .expect("a virtual environment has lib/python3.N")
            .path()
            .join("site-packages")
    }

    fn fetch(&self) -> Result<PathBuf> {
        let cache = get_cache_directory()?;
        let (directory, pins_file) =
            (cache.join(self.name), cache.join(format!("{}.pins", self.name)));
        let lock = File::create(cache.join(format!("{}.lock", self.name)))?;
        lock.lock()?;
        let pins = self.packages.join("\n");
        if !directory.exists() || fs::read_to_string(&pins_file).ok().as_ref() != Some(&pins) {
            eprintln!("fetching {} into {}", self.name, directory.display());
            fs::write(&pins_file, "")?;
            if directory.exists() {
                fs::remove_dir_all(&directory)?;
            }
            self.install(&directory)?;
            fs::write(&pins_file, pins)?;
        }
        Ok(directory)
    }

    fn install(&self, directory: &Path) -> Result<()> {
        const PIP: [&str; 6] =
            ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"];
        let run_conda = |options: &[&str]| {
            run_checked(
                Command::new(RATTLER.fetch()?.join("bin/python"))
                    .args(["-c", include_str!("create_conda_environment.py")])
                    .args(options)
                    .arg(directory)
                    .args(self.packages),
            )
        };
        match self.installer {
            Installer::Conda => run_conda(&[]),
            Installer::CondaWithoutDependencies => run_conda(&["--no-deps"]),
            Installer::CondaForPlatform(platform) => run_conda(&["--platform", platform]),
            Installer::WheelsForPlatform { platforms, site_packages } => {
                if platforms[0].starts_with("win") {
                    fs::create_dir_all(directory.join("Windows/System32"))?;
                }
                let mut pip = Command::new("python3");
                pip.args(PIP)
                    .args(["--no-deps", "--only-binary=:all:", "--target"])
                    .arg(directory.join(site_packages));
                run_checked(
                    pip.args(platforms.iter().map(|platform| format!("--platform={platform}")))
                        .args(self.packages),
                )
            }
            Installer::WheelsWithoutDependencies | Installer::Pip => {
                run_checked(Command::new("python3").args(["-m", "venv"]).arg(directory))?;
                let no_deps_flag = matches!(self.installer, Installer::WheelsWithoutDependencies)
                    .then_some("--no-deps");
                run_checked(
                    Command::new(directory.join("bin/python"))
                        .args(&PIP[..5])
                        .args(no_deps_flag)
                        .args(self.packages),
                )
            }
        }
    }
}

/// `CUDASCOUT_TEST_CACHE`, else `cudascout-tests` in the user's cache.
pub fn get_cache_directory() -> Result<PathBuf> {
    let user_cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let override_path = env::var_os("CUDASCOUT_TEST_CACHE").map(PathBuf::from);
    let cache = override_path
        .or(user_cache.map(|user_cache| user_cache.join("cudascout-tests")))
        .context("set CUDASCOUT_TEST_CACHE to a directory")?;
    fs::create_dir_all(&cache)?;
    Ok(cache)
}
