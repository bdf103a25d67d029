//! `fix` and `install torch`, with real package managers and a mock index on loopback. Whether an
//! environment works is decided by importing its packages.

mod dependencies;
mod lost_files;
mod managers;
mod packages;
mod probe;
mod repairs;
mod requirements;
mod rollback;
mod setup;

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use serde_json::Value;
use walkdir::WalkDir;
use xtask::packages::UV;

use crate::support::{
    CommandOutput, PROGRAM, Shell,
    python_index::{PackageIndex, Wheel},
};

const H100: [&str; 4] = ["--gpu", "H100", "--driver", "580"];
const V100: [&str; 4] = ["--gpu", "V100", "--driver", "535"];

/// A shell in which every package manager uses only `index`.
struct Workspace {
    shell: Shell,
    index: PackageIndex,
    prefix: PathBuf,
}

impl Workspace {
    /// Creates a workspace whose environment `.venv` is not yet created.
    fn new() -> Self {
        let (shell, index) = (Shell::for_live_host().without_replay(), PackageIndex::start());
        index.add_wheel(Wheel::for_runtime(12)).add_wheel(Wheel::for_runtime(13));
        index.add_wheel(Wheel::for_torch("2.16.0", "13.0", "sm_75 sm_90"));
        let prefix = shell.home.path().join(".venv");
        let variables = [
            ("PIP_INDEX_URL", format!("{}/simple", index.url)),
            ("UV_DEFAULT_INDEX", format!("{}/simple", index.url)),
            ("CUDASCOUT_TORCH_INDEX", format!("{}/whl", index.url)),
            // A request for any other index ends at the mock.
            ("HTTPS_PROXY", index.url.clone()),
            ("PIP_CONFIG_FILE", "/dev/null".to_owned()),
            ("PIP_DISABLE_PIP_VERSION_CHECK", "1".to_owned()),
            ("UV_PYTHON_DOWNLOADS", "never".to_owned()),
        ];
        let shell = (variables.into_iter())
            .fold(shell, |shell, (name, value)| shell.with_variable(name, value));
        Self { shell, index, prefix }
    }

    fn with_tool(self, directory: PathBuf) -> Self {
        Self { shell: self.shell.with_path_prefix(directory), ..self }
    }

    /// Creates `.venv` with the `options` of `venv`.
    fn with_venv(self, options: &[&str]) -> Self {
        xtask::run_checked(
            Command::new("python3").args(["-m", "venv"]).args(options).arg(&self.prefix),
        )
        .unwrap();
        self
    }

    /// Sets `VIRTUAL_ENV`, and leaves another Python and its pip first on `PATH`.
    fn activate(self) -> Self {
        Self { shell: self.shell.with_variable("VIRTUAL_ENV", &self.prefix), ..self }
    }

    /// Creates an active environment without pip, on a machine with uv.
    fn for_uv() -> Self {
        Self::new().with_venv(&["--without-pip"]).with_tool(get_uv_directory()).activate()
    }

    fn for_pip() -> Self {
        Self::new().with_venv(&[]).activate()
    }

    #[track_caller]
    fn run_script(&self, script: &str) -> CommandOutput {
        self.shell.run_script(script).assert_exit_code(0)
    }

    fn run_python(&self, code: &str) -> CommandOutput {
        self.shell.run_program(&[self.prefix.join("bin/python").to_str().unwrap(), "-c", code])
    }

    #[track_caller]
    fn get_imported_version(&self, module: &str) -> String {
        let output = self.run_python(&format!("import {module}; print({module}.__version__)"));
        output.assert_exit_code(0).stdout.trim().to_owned()
    }

    fn get_site_path(&self, path: &str) -> PathBuf {
        let code = "import sysconfig; print(sysconfig.get_path('purelib'))";
        PathBuf::from(self.run_python(code).stdout.trim()).join(path)
    }

    /// Appends `code` to the `__init__.py` of `module`, which may be a hard link into uv's cache.
    fn append_to_module(&self, module: &str, code: &str) {
        let path = self.get_site_path(module).join("__init__.py");
        let source = fs::read_to_string(&path).unwrap();
        fs::remove_file(&path).unwrap();
        fs::write(&path, format!("{source}\n{code}\n")).unwrap();
    }

    fn run_fix(&self, target: &[&str], options: &[&str]) -> CommandOutput {
        self.shell.run_json(&[&["fix"], target, options].concat())
    }

    fn create_fix_command(&self, target: &[&str], options: &[&str]) -> Command {
        let mut command = self.shell.create_command(PROGRAM);
        command.arg("fix").args(target).args(options);
        command
    }

    /// Asserts that one `fix` removes every problem, and that a second changes nothing. Returns the
    /// report of the first.
    #[track_caller]
    fn assert_repairs(&self, target: &[&str]) -> Value {
        let run_doctor = || self.shell.run_json(&[&["doctor"], target].concat());
        assert_ne!(run_doctor().list_problems(), [""; 0]);
        let output = self.run_fix(target, &["--yes"]).assert_exit_code(0);
        assert_eq!(output.parse_json()["status"], "applied", "{output:?}");
        assert_eq!(run_doctor().list_problems(), [""; 0], "{output:?}");
        let files = self.read_files();
        assert_eq!(
            self.run_fix(target, &["--yes"]).assert_exit_code(0).parse_json()["status"],
            "unchanged"
        );
        self.assert_files_equal(&files);
        output.parse_json()
    }

    /// Reads the environment and the project's files, except bytecode and backups.
    fn read_files(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let entries = WalkDir::new(&self.prefix).into_iter().filter_entry(|entry| {
            entry.file_name() != "__pycache__"
                && entry.file_name() != ".cudascout"
                && entry.file_name() != ".lock"
        });
        let names = ["pyproject.toml", "uv.lock", "poetry.lock"];
        let paths = entries.flatten().map(walkdir::DirEntry::into_path);
        let paths = paths.chain(names.map(|name| self.shell.home.path().join(name)));
        let read_content = |path: &PathBuf| fs::read(path).ok().filter(|_| !path.is_symlink());
        paths.map(|path| (path.clone(), read_content(&path))).collect()
    }

    #[track_caller]
    fn assert_files_equal(&self, expected: &BTreeMap<PathBuf, Option<Vec<u8>>>) {
        let actual = self.read_files();
        let paths = actual.keys().chain(expected.keys());
        let different =
            Vec::from_iter(paths.filter(|path| actual.get(*path) != expected.get(*path)));
        assert!(different.is_empty(), "changed paths: {different:#?}");
    }

    /// Publishes an empty wheel for each NVIDIA package that `install` pins for `names` on a V100.
    fn publish_v100_plan(&self, names: &[&str]) {
        let output = self.shell.run_json(&[&["install", "--dry-run"], names, &V100[..]].concat());
        for package in output.parse_json()["plan"]["packages"].as_array().unwrap() {
            let [name, version] = ["name", "version"].map(|key| package[key].as_str().unwrap());
            if name.starts_with("nvidia-") {
                self.index.add_wheel(Wheel::new(name, version));
            }
        }
    }

    /// Publishes the torch builds that the solver selects for a V100, with and without PyTorch's
    /// index. Returns their versions, in that order.
    fn publish_v100_builds(&self) -> [String; 2] {
        [&["--dry-run"][..], &["--dry-run", "--pypi-only"]].map(|options| {
            let output = self.shell.run_json(&[&["install", "torch"], &V100[..], options].concat());
            let mut torch_version = String::new();
            for package in
                output.assert_exit_code(0).parse_json()["plan"]["packages"].as_array().unwrap()
            {
                let [name, version] = ["name", "version"].map(|key| package[key].as_str().unwrap());
                let index = version
                    .split_once('+')
                    .map_or("simple".to_owned(), |(_, label)| format!("whl/{label}"));
                if name == "torch" {
                    self.index
                        .add_wheel_to(&index, Wheel::for_torch(version, "12.6", "sm_70 sm_90"));
                    self.index.add_wheel_to(&index, Wheel::for_runtime(12));
                    torch_version = version.to_owned();
                } else {
                    self.index.add_wheel_to(&index, Wheel::new(name, version));
                }
            }
            torch_version
        })
    }
}

/// Returns a directory that contains uv and no Python.
fn get_uv_directory() -> PathBuf {
    link_program(&UV.get_path(), "uv")
}

/// Links the program `name` of the environment `prefix` into a directory of its own.
fn link_program(prefix: &std::path::Path, name: &str) -> PathBuf {
    let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("only-{name}"));
    fs::create_dir_all(&directory).unwrap();
    let _ = std::os::unix::fs::symlink(prefix.join("bin").join(name), directory.join(name));
    directory
}
