//! Package fixes and Find modules, with real pip and CMake.

use crate::support::{PROGRAM, Shell, builds::list_cmake_programs};

#[test]
fn keeps_package_if_replacement_does_not_resolve() {
    let shell = Shell::for_live_host();
    let environment = shell.home.path().join("venv");
    xtask::run_checked(
        std::process::Command::new("python3").args(["-m", "venv"]).arg(&environment),
    )
    .unwrap();
    let library_directory = std::fs::read_dir(environment.join("lib")).unwrap().next().unwrap();
    let site = library_directory.unwrap().path().join("site-packages");
    let record = site.join("onnxruntime-1.23.2.dist-info");
    std::fs::create_dir(&record).unwrap();
    let metadata = "Metadata-Version: 2.1\nName: onnxruntime\nVersion: 1.23.2\n";
    std::fs::write(record.join("METADATA"), metadata).unwrap();
    std::fs::write(record.join("RECORD"), "onnxruntime-1.23.2.dist-info/METADATA,,\n").unwrap();

    let shell = shell.with_path_prefix(environment.join("bin")).with_variable("PIP_NO_INDEX", "1");
    let finding = shell.run_json(&["doctor", "--gpu", "H100"]).get_finding("framework-cpu-only");
    shell
        .run_script(finding["fixes"][0].as_str().unwrap())
        .assert_exit_code(1)
        .assert_output_contains("No matching distribution");
    assert!(record.join("METADATA").exists());
}

#[test]
fn includes_reason_in_error_of_required_package() {
    for cmake in list_cmake_programs() {
        for package in ["CUDNN", "NCCL", "TensorRT"] {
            let shell = Shell::for_live_host();
            let project = format!(
                "cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\nfind_package({package} 99 REQUIRED)\n"
            );
            shell
                .write_file("CMakeLists.txt", &project)
                .run_cudascout(&["cmake", "modules"])
                .assert_exit_code(0);
            let modules = format!("-DCMAKE_MODULE_PATH={}/modules", shell.home.path().display());
            let program = format!("-DCUDASCOUT_EXECUTABLE={PROGRAM}");
            let error = shell
                .run_program(&[&cmake, "-B", "b", &modules, &program])
                .assert_exit_code(1)
                .stderr;
            assert!(error.contains(&format!("Could NOT find {package}")), "{error}");
            assert!(error.contains("error[library-"), "{error}");
        }
    }
}
