//! Build helpers shared by the `wheels` and `conda` tests.

use std::{fs, path::Path};

use super::{CommandOutput, PROGRAM, Shell};

pub const EXAMPLES_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
const CARGO_TARGET_DIRECTORY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/cargo-example");

impl Shell {
    pub fn write_file(&self, name: &str, content: &str) -> &Self {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn run_program(&self, words: &[&str]) -> CommandOutput {
        CommandOutput::from_command(self.create_command(words[0]).args(&words[1..]))
    }

    /// Runs `script`, such as a printed fix, in `sh` with cudascout on `PATH`.
    pub fn run_script(&self, script: &str) -> CommandOutput {
        self.run_program(&[
            "sh",
            "-c",
            &format!("PATH=\"$PATH:{}\"; {script}", Path::new(PROGRAM).parent().unwrap().display()),
        ])
    }

    /// Configures and builds the stock example under `run`, deletes the cache, and runs the
    /// example.
    pub fn build_stock_example(&self, cmake: &str) -> CommandOutput {
        self.run_cudascout(&[
            "run",
            "--gpu",
            "H100",
            "--",
            cmake,
            "-S",
            &format!("{EXAMPLES_DIRECTORY}/cmake-stock"),
            "-B",
            "stock",
        ])
        .assert_exit_code(0);
        self.run_cudascout(&["run", "--", cmake, "--build", "stock"]).assert_exit_code(0);
        fs::remove_dir_all(self.home.path().join(".cache/cudascout")).unwrap();
        self.run_program(&["sh", "-c", "stock/stock_example"]).assert_exit_code(0)
    }

    pub fn configure_cudnn_example(&self, cmake: &str, options: &[&str]) -> CommandOutput {
        let (source, program) = (
            format!("{EXAMPLES_DIRECTORY}/cmake-cudnn"),
            format!("-DCUDASCOUT_EXECUTABLE={PROGRAM}"),
        );
        self.run_program(&[&[cmake, "-S", &source, "-B", "cudnn", &program], options].concat())
    }

    pub fn build_cudnn_example(&self, cmake: &str, options: &[&str]) -> CommandOutput {
        self.configure_cudnn_example(cmake, options).assert_exit_code(0);
        self.run_program(&[cmake, "--build", "cudnn"]).assert_exit_code(0);
        self.run_program(&["sh", "-c", "cudnn/cudnn_example"]).assert_exit_code(0)
    }

    /// Runs the Cargo `subcommand` offline for the package in `directory`.
    pub fn run_cargo(&self, subcommand: &str, directory: &Path) -> CommandOutput {
        let mut cargo = self.create_command(env!("CARGO"));
        let rust_variables = std::env::vars().filter(|(name, _)| {
            ["HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"].contains(&name.as_str())
        });
        cargo.envs(rust_variables).env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"));
        // The workspace's lock file selects versions that are already downloaded.
        fs::copy(format!("{EXAMPLES_DIRECTORY}/../Cargo.lock"), directory.join("Cargo.lock"))
            .unwrap();
        cargo.args([subcommand, "--offline", "--target-dir", CARGO_TARGET_DIRECTORY]);
        CommandOutput::from_command(cargo.arg("--manifest-path").arg(directory.join("Cargo.toml")))
    }

    /// Builds the example crate and runs its program without Cargo.
    pub fn build_cargo_example(&self) -> CommandOutput {
        let directory = Path::new(EXAMPLES_DIRECTORY).join("cargo-cudnn");
        self.run_cargo("build", &directory).assert_exit_code(0);
        self.run_program(&[&format!("{CARGO_TARGET_DIRECTORY}/debug/cudnn-example")])
            .assert_exit_code(0)
    }

    /// Asserts that `check` fails if and only if `command` fails, and that the corrected command
    /// succeeds.
    #[track_caller]
    pub fn assert_check_agrees(&self, command: &[&str]) {
        let remove_build_directory = || drop(fs::remove_dir_all(self.home.path().join("b")));
        remove_build_directory();
        let check_output = self.run_json(&[&["check", "--"], command].concat());
        let tool_output = self.run_program(command);
        assert_eq!(
            check_output.exit_code == 0,
            tool_output.exit_code == 0,
            "{command:?}\n{}\n{}",
            check_output.stdout,
            tool_output.stderr
        );
        if check_output.exit_code != 0 {
            remove_build_directory();
            self.run_script(
                check_output.parse_json()["corrected"]
                    .as_str()
                    .unwrap_or_else(|| panic!("no fix for {command:?}: {}", check_output.stdout)),
            )
            .assert_exit_code(0);
        }
    }

    /// Compares `check` with `nvcc` for each flag syntax of `archs` and for each of `compilers`.
    pub fn assert_check_agrees_with_nvcc(&self, nvcc: &str, archs: &[&str], compilers: &[&str]) {
        self.write_file("k.cu", "__global__ void k() {}\n");
        for arch in archs {
            // nvcc validates its options under `-dryrun` too.
            for flags in [
                format!("-arch=sm_{arch}"),
                format!("-gencode arch=compute_{arch},code=sm_{arch}"),
                format!("--gpu-architecture {arch}"),
            ] {
                self.assert_check_agrees(
                    &[&[nvcc, "-dryrun", "-c", "k.cu"], &Vec::from_iter(flags.split(' '))[..]]
                        .concat(),
                );
            }
        }
        for flags in [
            "-gencode code=sm_75,arch=compute_75",
            "-gencode arch=compute_86,code=sm_75",
            "-gencode arch=compute_75,code=compute_80",
            "-gencode arch=compute_75,code=sm_75,compute_75",
            "-arch=compute_90a -code=sm_90",
            "-arch=sm_80 -code=sm_80",
            "-code=sm_80",
        ] {
            self.assert_check_agrees(&Vec::from_iter(
                [nvcc, "-dryrun", "-c", "k.cu"].into_iter().chain(flags.split(' ')),
            ));
        }
        for compiler in compilers {
            self.assert_check_agrees(&[nvcc, "-ptx", "k.cu", "-ccbin", compiler]);
        }
    }

    /// Creates a g++ wrapper that defines `__GNUC__` as 99, the only value that nvcc's version
    /// check reads.
    pub fn create_unsupported_gcc(&self) -> String {
        use std::os::unix::fs::PermissionsExt;
        self.write_file(
            "future/g++-99",
            "#!/bin/sh\nexec /usr/bin/g++ -U__GNUC__ -D__GNUC__=99 \"$@\"\n",
        );
        let path = self.home.path().join("future/g++-99");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path.to_str().unwrap().to_owned()
    }
}

pub fn list_cmake_programs() -> [String; 2] {
    use xtask::packages::{NEWEST_CMAKE, OLDEST_CMAKE};
    [OLDEST_CMAKE, NEWEST_CMAKE].map(|set| {
        set.get_site_packages().join("cmake/data/bin/cmake").to_str().unwrap().to_owned()
    })
}

/// Creates a command for lld-link, the linker of Rust's toolchain that takes Microsoft's options.
pub fn create_lld_link_command() -> std::process::Command {
    let host = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let sysroot = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    let mut command =
        std::process::Command::new(sysroot.join("lib/rustlib").join(host).join("bin/rust-lld"));
    command.args(["-flavor", "link", "/machine:x64", "/nodefaultlib"]);
    command
}
