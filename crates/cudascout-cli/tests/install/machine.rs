//! A machine with an empty store, on whose `PATH` there is exactly one package manager.

use std::{
    collections::BTreeMap,
    fs,
    ops::Deref,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde_json::Value;
use walkdir::WalkDir;
use xtask::packages::{CONDA_CLIENTS, MICROMAMBA, OLDEST_UV, UV};

use crate::support::{CommandOutput, Shell};

/// The programs of a minimal system.
const BASE_PROGRAMS: [&str; 8] = ["sh", "bash", "env", "rm", "mkdir", "cat", "uname", "sleep"];
const COMPILER_PROGRAMS: [&str; 9] =
    ["gcc", "g++", "cc", "c++", "as", "ld", "ar", "ranlib", "strip"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Uv,
    OldestUv,
    Pip,
    Micromamba,
    Mamba,
    Conda,
    Pixi,
}

impl Tool {
    fn get_program(self) -> PathBuf {
        match self {
            Self::Uv => UV.get_path().join("bin/uv"),
            Self::OldestUv => OLDEST_UV.get_path().join("bin/uv"),
            Self::Pip => UV.get_path().join("bin/pip"),
            Self::Micromamba => MICROMAMBA.get_path().join("bin/micromamba"),
            Self::Mamba => CONDA_CLIENTS.get_path().join("bin/mamba"),
            Self::Conda => CONDA_CLIENTS.get_path().join("bin/conda"),
            Self::Pixi => CONDA_CLIENTS.get_path().join("bin/pixi"),
        }
    }
}

/// Dropping it deletes the store and the tool's cache, which are in its home directory.
pub struct TestMachine {
    shell: Shell,
}

impl Deref for TestMachine {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl TestMachine {
    pub fn new(tools: &[Tool]) -> Self {
        let shell = Shell::for_live_host().without_replay();
        let directory = shell.home.path().join("bin");
        fs::create_dir(&directory).unwrap();
        let machine = Self { shell }.with_variable("PATH", &directory);
        let find_program = |name: &&str| {
            let directories = std::env::var_os("PATH").unwrap();
            let mut paths =
                std::env::split_paths(&directories).map(|directory| directory.join(name));
            paths.find(|path| path.is_file()).unwrap_or_else(|| panic!("{name} is not on PATH"))
        };
        let programs = BASE_PROGRAMS.iter().chain(&COMPILER_PROGRAMS).map(find_program);
        programs
            .chain(tools.iter().map(|tool| tool.get_program()))
            .for_each(|path| machine.add_program(&path));
        // uv needs an interpreter.
        machine.with_variable("UV_PYTHON", UV.get_path().join("bin/python"))
    }

    pub fn add_program(&self, path: &Path) {
        symlink(path, self.get_path("bin").join(path.file_name().unwrap())).unwrap();
    }

    /// Removes the compilers and binutils from `PATH`, and hides those in `/usr` from discovery.
    pub fn without_compilers(self) -> Self {
        for name in COMPILER_PROGRAMS {
            fs::remove_file(self.get_path("bin").join(name)).unwrap();
        }
        self.with_fault_injector().with_variable("FAULT_HIDES_COMPILERS", "1")
    }

    pub fn with_variable(self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { shell: self.shell.with_variable(name, value) }
    }

    /// Preloads `fault_injector.cpp` into cudascout, which reads the variables that it describes.
    pub fn with_fault_injector(self) -> Self {
        let (library, source) = (
            self.get_path("injector.so"),
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/install/fault_injector.cpp"),
        );
        let mut compiler = std::process::Command::new("g++");
        xtask::run_checked(
            compiler.args(["-shared", "-fPIC", "-o"]).args([&library, &source]).arg("-ldl"),
        )
        .unwrap();
        self.with_variable("LD_PRELOAD", library)
    }

    /// Resolves `relative_path` in the home directory, which is also the working directory.
    pub fn get_path(&self, relative_path: &str) -> PathBuf {
        self.home.path().join(relative_path)
    }

    pub fn get_store_path(&self, relative_path: &str) -> PathBuf {
        self.get_path(".local/share/cudascout").join(relative_path)
    }

    pub fn read_file(&self, relative_path: &str) -> String {
        fs::read_to_string(self.get_path(relative_path)).unwrap()
    }

    /// Runs `install` with `arguments` and `--json`.
    pub fn run_install(&self, arguments: &[&str]) -> CommandOutput {
        self.run_json(&[&["install"], arguments].concat())
    }

    /// Returns the report of a successful `install`.
    #[track_caller]
    pub fn install_set(&self, arguments: &[&str]) -> Value {
        self.run_install(arguments).assert_exit_code(0).parse_json()
    }

    /// Returns the size of each file that discovery can see in the store, by relative path.
    pub fn list_set_files(&self) -> BTreeMap<String, u64> {
        let directory = self.get_store_path("sets");
        let entries = WalkDir::new(&directory).into_iter().flatten();
        let files = entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| {
            let path = entry.path().strip_prefix(&directory).unwrap().to_str().unwrap().to_owned();
            (path, entry.metadata().unwrap().len())
        });
        files.filter(|(path, _)| !path.starts_with('.')).collect()
    }

    pub fn list_store_entries(&self, relative_path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.get_store_path(relative_path)).into_iter().flatten();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    #[track_caller]
    pub fn assert_no_temporary_files(&self) {
        let entries = [self.list_store_entries(""), self.list_store_entries("sets")].concat();
        let is_temporary = |name: &&String| name.starts_with('.') && *name != ".cudascout-lock";
        assert_eq!(entries.iter().find(is_temporary), None);
    }
}

/// Returns the names of the packages in the `plan` of `report`.
pub fn list_planned_packages(report: &Value) -> Vec<&str> {
    let packages = report["plan"]["packages"].as_array().unwrap().iter();
    packages.map(|package| package["name"].as_str().unwrap()).collect()
}
