//! Benchmarks of the overhead of `env`, `check`, `run` and the CMake modules in a build from
//! wheels.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use xtask::packages::{self, CUDA_13, NEWEST_CMAKE};

use super::{Case, get_release_program};

pub fn create_cases() -> Result<Vec<Case>> {
    let (cudascout, scratch) =
        (get_release_program()?, packages::get_cache_directory()?.join("bench-builds"));
    let cmake = NEWEST_CMAKE.get_site_packages().join("cmake/data/bin/cmake");
    let create_command = |program: &Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&scratch)
            .env("VIRTUAL_ENV", CUDA_13.get_path())
            .env("CUDASCOUT_CACHE", &scratch);
        command
    };
    fs::create_dir_all(&scratch)?;
    xtask::run_checked(
        create_command(&cudascout, &["cmake", "modules"]).stdout(std::process::Stdio::null()),
    )?;
    let create_configure_command = |name: &str, before: &str, after: &str| -> Result<Command> {
        fs::create_dir_all(scratch.join(name))?;
        let start = format!(
            "cmake_minimum_required(VERSION 3.25)\nset(CUDASCOUT_EXECUTABLE \"{}\")",
            cudascout.display()
        );
        let project = format!(
            "{start}\nset(CMAKE_MODULE_PATH ${{CMAKE_SOURCE_DIR}}/../modules)\n{before}\nproject(p NONE)\n{after}\n"
        );
        fs::write(scratch.join(name).join("CMakeLists.txt"), project)?;
        Ok(create_command(&cmake, &["-S", name, "-B", &format!("{name}/build"), "--fresh"]))
    };
    let create_empty_baseline = || {
        Ok::<_, anyhow::Error>(Some((
            "an empty project",
            create_configure_command("empty", "", "")?,
        )))
    };
    let create_case = |name: &str, cudascout, baseline| Case {
        name: name.to_owned(),
        command: cudascout,
        baseline,
    };
    let find_nvcc = |variable: &str| -> Result<PathBuf> {
        let script = format!("printf %s \"${variable}/bin/nvcc\"");
        let arguments = ["run", "--gpu", "H100", "--", "sh", "-c", &script];
        Ok(String::from_utf8(create_command(&cudascout, &arguments).output()?.stdout)?.into())
    };
    // `-dryrun` starts no compiler, so the difference between the two times is the wrapper's.
    fs::write(scratch.join("k.cu"), "")?;
    let nvcc_arguments = ["-dryrun", "-gencode", "arch=compute_90,code=sm_90", "-c", "k.cu"];
    let mut wrapped_nvcc = create_command(&find_nvcc("CUDA_HOME")?, &nvcc_arguments);
    fs::write(scratch.join("calls"), "")?;
    wrapped_nvcc
        .env("CUDASCOUT_NVCC_POLICY", r#"{"mode":"narrow","gpus":["9.0"],"is_local":false}"#)
        .env("CUDASCOUT_NVCC_LOG", scratch.join("calls"));
    Ok(vec![
        create_case(
            "`nvcc -dryrun` through the wrapper",
            wrapped_nvcc,
            Some(("nvcc", create_command(&find_nvcc("CUDAToolkit_ROOT")?, &nvcc_arguments))),
        ),
        create_case("`env`", create_command(&cudascout, &["env", "--gpu", "H100"]), None),
        create_case(
            "`check -- cmake`",
            create_command(&cudascout, &["check", "--gpu", "H100", "--", "cmake", "-B", "build"]),
            None,
        ),
        create_case(
            "`run -- true`",
            create_command(&cudascout, &["run", "--gpu", "H100", "--", "true"]),
            Some(("`true`", create_command(Path::new("true"), &[]))),
        ),
        create_case(
            "CMake with `find_package(CUDNN)`",
            create_configure_command("cudnn", "", "find_package(CUDNN REQUIRED)")?,
            create_empty_baseline()?,
        ),
        create_case(
            "CMake with `include(CudaScout)`",
            create_configure_command("toolkit", "include(CudaScout)", "")?,
            create_empty_baseline()?,
        ),
    ])
}
