//! Benchmarks of a lookup from Python and Julia, including interpreter startup.

use std::process::{Command, Stdio};

use anyhow::Result;

use super::{Case, discovery::BASELINE_TOOLS, get_release_program};
use crate::bindings::{create_isolated_command, create_julia_command, create_wheel_environment};

pub fn create_cases() -> Result<Vec<Case>> {
    let interpreter = create_wheel_environment("release")?;
    // An exception exits with 1, which the measurement accepts, so each command is verified first.
    let verify_command =
        |mut command: Command| xtask::run_checked(command.stdout(Stdio::null())).map(|()| command);
    let create_python_command = |script: &str| {
        let mut command = create_isolated_command(&interpreter)?;
        command.args(["-c", script]).env("PYTHONPATH", BASELINE_TOOLS.get_site_packages());
        verify_command(command)
    };
    let create_baseline = |function: &str| {
        let script = format!("from cuda.pathfinder import {function} as f; assert f('cudnn')");
        create_python_command(&script).map(|command| Some(("cuda-pathfinder", command)))
    };
    let mut julia = create_julia_command(&get_release_program()?)?;
    julia.args(["-e", "using CudaScout; find_cuda_library(\"cudnn\", find_toolkit())::String"]);
    Ok(vec![
        Case {
            name: "Python: import, then `find(\"cudnn\")`".into(),
            command: create_python_command("import cudascout; cudascout.find('cudnn')")?,
            baseline: create_baseline("load_nvidia_dynamic_lib")?,
        },
        Case {
            name: "Python: import, then cuDNN's headers".into(),
            command: create_python_command(
                "import cudascout; cudascout.find('cudnn', headers=True)",
            )?,
            baseline: create_baseline("find_nvidia_header_directory")?,
        },
        Case {
            name: "Julia: `using`, then `find_cuda_library(\"cudnn\", find_toolkit())`".into(),
            command: verify_command(julia)?,
            baseline: None,
        },
    ])
}
