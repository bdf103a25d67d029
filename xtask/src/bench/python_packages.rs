//! The benchmark of `doctor` in a real environment with torch, vLLM and JAX.

use std::{env, path::PathBuf, process::Command};

use anyhow::Result;
use xtask::packages::{Installer, PackageSet};

use super::{Case, get_release_program};

/// About 200 distributions and 9 GB.
const VLLM_AND_JAX: PackageSet = PackageSet {
    name: "vllm-and-jax",
    installer: Installer::Pip,
    packages: &["vllm==0.36.0", "jax[cuda13]==0.10.2"],
};

/// Names an existing environment to measure instead of `VLLM_AND_JAX`.
const ENVIRONMENT_VARIABLE: &str = "CUDASCOUT_BENCH_ENVIRONMENT";

pub fn create_cases() -> Result<Vec<Case>> {
    let prefix =
        env::var_os(ENVIRONMENT_VARIABLE).map_or_else(|| VLLM_AND_JAX.get_path(), PathBuf::from);
    let mut command = Command::new(get_release_program()?);
    command.args(["doctor", "--gpu", "H100", "--driver", "580"]).env("VIRTUAL_ENV", &prefix);
    let mut baseline = Command::new(prefix.join("bin/python"));
    baseline.args(["-m", "torch.utils.collect_env"]).env("VIRTUAL_ENV", &prefix);
    // The first run compiles torch's modules.
    xtask::run_checked(baseline.stdout(std::process::Stdio::null()))?;
    let name = "`doctor`, with torch, vLLM and JAX".into();
    Ok(vec![Case { name, command, baseline: Some(("torch.utils.collect_env", baseline)) }])
}
