//! `install`, the CMake modules and `Scout::link` on Windows, where wheels have no import library.

use std::fs;

use xtask::packages::{Installer, NEWEST_CMAKE, PackageSet};

use crate::{
    get_program_path,
    support::{CommandOutput, builds::create_lld_link_command, list_network_variables},
    wine::{self, VENV_PATH},
};

const CMAKE: PackageSet = PackageSet {
    name: "windows-cmake",
    installer: Installer::WheelsForPlatform { platforms: &["win_amd64"], site_packages: "site" },
    packages: NEWEST_CMAKE.packages,
};

/// An entry point that needs no C runtime, and whose exit code is cuDNN's minor version.
const GET_MINOR_VERSION: &str = "
    __declspec(dllimport) unsigned long long cudnnGetVersion(void);
    int cudnnCreateTensorDescriptor(void **);
    int start(void) {
        void *tensor;
        return cudnnCreateTensorDescriptor(&tensor) ? 255 : cudnnGetVersion() / 100 % 100;
    }";

/// Links `NAME.exe` with lld-link and `import_library`, which is relative to `C:\`.
fn link_program(name: &str, import_library: &str) {
    let (drive, object) = (wine::get_drive_path(), format!("{name}.obj"));
    wine::compile_with_mingw(&drive, GET_MINOR_VERSION, &["-c", "-o", &object]);
    let mut linker = create_lld_link_command();
    linker.current_dir(drive).args(["/entry:start", "/subsystem:console", &object, import_library]);
    xtask::run_checked(&mut linker).unwrap();
}

#[test]
fn plans_installation() {
    let arguments = ["install", "cudnn", "--gpu", "V100", "--driver", "537", "--dry-run", "--json"];
    let report = wine::run_program(&[&["cudascout"], &arguments[..]].concat()).parse_json();
    assert!(report["plan"]["cuda"].as_str().unwrap().starts_with("12."), "{report}");
    assert!(report["path"].as_str().unwrap().contains(r"\AppData\Local\cudascout\sets\cuda-12."));
    assert!(report["commands"].to_string().contains("nvidia-cudnn-cu12=="), "{report}");
}

/// Downloads about 1 GB from PyPI.
#[test]
fn installs_wheels_and_links_cudnn() {
    wine::run_program(&[r"C:\Python\python.exe", "-m", "venv", r"C:\pip"]).assert_exit_code(0);
    let drive = wine::get_drive_path();
    fs::create_dir(drive.join("locked")).unwrap();
    fs::write(drive.join("locked/cudascout.toml"), "cuda = '13.0'\nrequire = 'cudnn@9.14'")
        .unwrap();
    let run_cudascout = |arguments: &[&str]| {
        let mut command = wine::create_command(&[&format!(r"{VENV_PATH}\Scripts\cudascout.exe")]);
        // Wine's drive Z: is the root directory.
        command.envs(list_network_variables().map(|(name, value)| match value.starts_with('/') {
            true => (name, format!("Z:{value}")),
            false => (name, value),
        }));
        command.envs([("WINEPATH", r"C:\pip\Scripts"), ("CUDASCOUT_HOME", r"C:\my store")]);
        command.env("PIP_NO_CACHE_DIR", "1").current_dir(drive.join("locked"));
        CommandOutput::from_command(command.args(arguments))
    };
    // MSVC is a manual step, so there is no test program.
    let output = run_cudascout(&["install", "--json"]);
    assert_eq!(output.list_problems(), ["warning host-compiler-missing", "warning not-checked"]);
    assert_eq!(output.parse_json()["path"], r"C:\my store\sets\cuda-13.0");
    assert_eq!(run_cudascout(&["install", "--locked", "--json"]).parse_json()["changed"], false);
    let lock_text = fs::read_to_string(drive.join("locked/cudascout.lock")).unwrap();
    assert!(lock_text.contains("windows-x86_64") && lock_text.contains("sha256"), "{lock_text}");

    for name in ["cudnn", "cublas", "nvrtc"] {
        let report = run_cudascout(&["find", name, "--json"]).assert_exit_code(0).parse_json();
        assert_eq!(
            report["link_library"],
            format!(r"C:\my store\sets\cuda-13.0\lib\x64\{name}.lib")
        );
    }
    link_program("stored", "my store/sets/cuda-13.0/lib/x64/cudnn.lib");
    run_cudascout(&["run", "--", r"C:\stored.exe"]).assert_exit_code(14);
    run_cudascout(&["run", "--", "nvcc", "--version"]).assert_output_contains("V13.0.");

    // Adding a package replaces the set.
    assert_eq!(run_cudascout(&["install", "nvjitlink", "--json"]).parse_json()["changed"], true);
    run_cudascout(&["find", "nvjitlink"]).assert_output_contains(r"C:\my store\sets\cuda-13.0\");
    run_cudascout(&["uninstall", "--all"]).assert_exit_code(0);
    assert!(!drive.join("my store/sets/cuda-13.0").exists());
}

#[test]
fn generates_import_library_for_cmake() {
    let drive = wine::get_drive_path();
    wine::copy_with_hard_links(&CMAKE.get_path().join("site/cmake/data"), &drive.join("CMake"));
    wine::run_program(&["cudascout", "cmake", "modules"]).assert_exit_code(0);
    let project = r#"cmake_minimum_required(VERSION 3.25)
        set(CMAKE_MODULE_PATH "${CMAKE_SOURCE_DIR}")
        project(app NONE)
        find_package(CUDNN 9 REQUIRED)"#;
    fs::write(drive.join("modules/CMakeLists.txt"), project).unwrap();
    let cmake = [r"C:\CMake\bin\cmake.exe", "-S", "modules", "-B", "tree", "-GMinGW Makefiles"];
    wine::run_program(&[&cmake[..], &["-DCMAKE_MAKE_PROGRAM=cmd"]].concat())
        .assert_exit_code(0)
        .assert_output_contains("Found CUDNN: C:/tree/CMakeFiles/cudnn.lib");
    link_program("configured", "tree/CMakeFiles/cudnn.lib");
    wine::run_program(&["cudascout", "run", "--", "configured"]).assert_exit_code(29);
}

#[test]
fn generates_import_library_for_build_script() {
    let drive = wine::get_drive_path();
    fs::create_dir(drive.join("out")).unwrap();
    fs::copy(get_program_path("CUDASCOUT_WINDOWS_BUILD_SCRIPT"), drive.join("script.exe")).unwrap();
    CommandOutput::from_command(wine::create_command(&["script"]).env("OUT_DIR", r"C:\out"))
        .assert_exit_code(0)
        .assert_line_contains_all(&["cargo::rerun-if-changed=", r"cudnn\bin\cudnn64_9.dll"])
        .assert_output_contains(r"cargo::rustc-link-search=native=C:\out")
        .assert_output_contains("cargo::rustc-link-lib=dylib:+verbatim=cudnn64_9.dll.lib");
    link_program("scripted", "out/cudnn64_9.dll.lib");
    wine::run_program(&["cudascout", "run", "--", "scripted"]).assert_exit_code(29);
}
