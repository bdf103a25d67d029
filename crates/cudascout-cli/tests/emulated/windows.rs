use std::fs;

use xtask::packages::{Installer, PackageSet};

use crate::{
    CALL_CUDNN,
    support::{CommandOutput, Shell},
    wine::{self, SYSTEM_TOOLKIT_PATH, VENV_PATH},
};

const POWERSHELL: PackageSet =
    PackageSet { name: "powershell", installer: Installer::Conda, packages: &["powershell=7.5"] };

/// A cache directory whose name contains metacharacters of each shell.
const CACHE_WITH_METACHARACTERS: &str = r"CUDASCOUT_CACHE=C:\it's $a & (b)";

fn format_wheel_path(relative_path: &str) -> String {
    format!(r"{VENV_PATH}\Lib\site-packages\nvidia\{relative_path}")
}

#[test]
fn finds_cudnn_without_version() {
    let cudnn = wine::run_program(&["cudascout", "find", "cudnn", "--json"])
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(cudnn["path"], format_wheel_path(r"cudnn\bin\cudnn64_9.dll"));
    assert_eq!(cudnn["include_dir"], format_wheel_path(r"cudnn\include"));
    assert_eq!((&cudnn["version"], &cudnn["built_for_cuda"]), (&"9.29.0".into(), &"13.5".into()));
}

#[test]
fn matches_nvcc_version_in_doctor() {
    let doctor = wine::run_program(&["cudascout", "doctor", "--json", "--gpu", "RTX 4090"])
        .assert_exit_code(0);
    assert_eq!(doctor.list_problems(), [""; 0]);
    assert_eq!(doctor.get_finding("host-compiler-missing")["severity"], "note");
    let toolkit = &doctor.parse_json()["toolkit"];
    wine::run_program(&[toolkit["nvcc"].as_str().unwrap(), "--version"])
        .assert_exit_code(0)
        .assert_output_contains(&format!("V{}", toolkit["version"].as_str().unwrap()));
}

#[test]
fn loads_cudnn_sub_libraries_from_python() {
    let script = "import ctypes, cudascout
cudnn, tensor = cudascout.load('cudnn'), ctypes.c_void_p()
print(cudnn.cudnnGetVersion(), cudnn.cudnnCreateTensorDescriptor(ctypes.byref(tensor)), end=' ')
print(cudascout.load('cudnn')._handle == cudnn._handle)";
    wine::run_program(&["python", "-c", script])
        .assert_exit_code(0)
        .assert_output_contains("92900 0 True");
    wine::run_program(&["python", "-m", "cudascout", "find", "cudnn@8"])
        .assert_exit_code(1)
        .assert_output_contains("version-mismatch");
}

#[test]
fn treats_installer_cuda_path_as_system_default() {
    wine::run_batch_file("default.bat", &["echo %CUDA_PATH%", "cudascout find toolkit"])
        .assert_output_contains(SYSTEM_TOOLKIT_PATH)
        .assert_output_contains(&format_wheel_path("cu13"));
    let commands = [r"set PATH=C:\windows", r#""C:\my env\Scripts\cudascout" list --json"#];
    let report = wine::run_batch_file("alone.bat", &commands).parse_json();
    let mut installations = report["installs"].as_array().unwrap().iter();
    let selected = installations.find(|installation| installation["chosen"] == true).unwrap();
    assert!(
        selected["sources"].as_array().unwrap().contains(&"system default".into()),
        "{selected}"
    );
}

#[test]
fn loads_cudnn_from_prefix_under_run_and_env() {
    for _ in 0..2 {
        wine::run_program(&["cudascout", "prefix", "root"])
            .assert_exit_code(0)
            .assert_output_contains(r"C:\root");
    }
    wine::run_program(&[r"C:\root\bin\nvcc.exe", "--version"])
        .assert_exit_code(0)
        .assert_output_contains("V13.5.79");
    let flags = ["-isystem", "root/include", "root/lib/x64/cudnn.lib", "-o", "app.exe"];
    wine::compile_with_mingw(&wine::get_drive_path(), CALL_CUDNN, &flags);
    assert!(!wine::run_program(&["app"]).stdout.contains("cuDNN"));
    wine::run_program(&["cudascout", "run", "--", "app"])
        .assert_exit_code(0)
        .assert_output_contains("cuDNN 92900, status 0");
    let write =
        format!("cudascout env --format cmd --env \"{CACHE_WITH_METACHARACTERS}\" > settings.bat");
    wine::run_batch_file(
        "env.bat",
        &[&write, "call settings.bat", "app", "nvcc --version", "set CUDA_HOME"],
    )
    .assert_output_contains("cuDNN 92900, status 0")
    .assert_output_contains("V13.5.79")
    .assert_output_contains(r"CUDA_HOME=C:\it's $a & (b)\");
}

#[test]
fn runs_batch_files_and_returns_exit_code() {
    fs::write(
        wine::get_drive_path().join("build.bat"),
        "@echo built %1 with %CUDA_HOME%\r\n@exit /b 7\r\n",
    )
    .unwrap();
    for name in ["build.bat", r".\build.bat", "build"] {
        wine::run_program(&["cudascout", "run", "--", name, "all"])
            .assert_exit_code(7)
            .assert_output_contains(r"built all with C:\");
    }
}

#[test]
fn quotes_values_for_powershell() {
    let run_env = |format| {
        wine::run_program(&["cudascout", "env", "--env", CACHE_WITH_METACHARACTERS, format])
            .assert_exit_code(0)
    };
    let shell = Shell::for_live_host().with_variable("POWERSHELL_TELEMETRY_OPTOUT", "1");
    let script = run_env("--format=powershell").stdout + "\n$env:CUDA_HOME";
    fs::write(shell.home.path().join("settings.ps1"), script).unwrap();
    let mut powershell = shell.create_command(POWERSHELL.get_path().join("bin/pwsh"));
    let output =
        CommandOutput::from_command(powershell.args(["-NoProfile", "-File", "settings.ps1"]))
            .assert_exit_code(0);
    assert_eq!(output.stdout.trim_end(), run_env("--json").parse_json()["variables"]["CUDA_HOME"]);
}
