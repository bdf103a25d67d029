//! `inspect`, on generated lock files of 2 MB whose torch is too new for the driver.

use std::{fmt::Write, fs, process::Command};

use anyhow::Result;

use super::{Case, get_release_program};

const FILE_SIZE: usize = 2_000_000;
const WHEELS_PER_PACKAGE: usize = 20;
const INDEX: &str = "https://example.org";

pub fn create_cases() -> Result<Vec<Case>> {
    let directory = crate::get_target_directory()?.join("bench-projects");
    fs::create_dir_all(&directory)?;
    let mut cases = Vec::new();
    for (name, text) in [("uv.lock", generate_uv_lock()?), ("pixi.lock", generate_pixi_lock()?)] {
        let path = directory.join(name);
        fs::write(&path, text)?;
        let mut command = Command::new(get_release_program()?);
        command.arg("inspect").arg(path).args(["--gpu", "T4", "--driver", "535"]);
        cases.push(Case { name: format!("`inspect {name}` (2 MB)"), command, baseline: None });
    }
    Ok(cases)
}

/// Generates a chain of packages from the project to torch.
fn generate_uv_lock() -> Result<String> {
    let source = format!("source = {{ registry = \"{INDEX}/simple\" }}");
    let mut text =
        format!("version = 1\n\n[[package]]\nname = \"torch\"\nversion = \"2.11.0\"\n{source}\n");
    let mut previous = "torch".to_owned();
    while text.len() < FILE_SIZE {
        let name = format!("package-{}", text.len());
        writeln!(text, "\n[[package]]\nname = \"{name}\"\nversion = \"1.0\"\n{source}")?;
        let dependency =
            format!("{{ name = \"{previous}\", marker = \"sys_platform != 'darwin'\" }}");
        writeln!(text, "dependencies = [{dependency}]\nwheels = [")?;
        for index in 0..WHEELS_PER_PACKAGE {
            let url = format!(
                "{INDEX}/packages/{index:064}/{name}-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"
            );
            writeln!(
                text,
                "    {{ url = \"{url}\", hash = \"sha256:{index:064}\", size = 123456, upload-time = \"2026-01-01T00:00:00Z\" }},"
            )?;
        }
        text += "]\n";
        previous = name;
    }
    writeln!(text, "\n[[package]]\nname = \"project\"\nsource = {{ virtual = \".\" }}")?;
    Ok(text + &format!("dependencies = [{{ name = \"{previous}\" }}]\n"))
}

fn generate_pixi_lock() -> Result<String> {
    let torch = "torch-2.11.0-cp312-cp312-manylinux_2_28_x86_64.whl";
    let mut references = format!("      - pypi: {INDEX}/packages/{torch}\n");
    let mut records = format!("- pypi: {INDEX}/packages/{torch}\n");
    while references.len() + records.len() < FILE_SIZE {
        let number = records.len();
        let url = format!("{INDEX}/conda-forge/linux-64/package{number}-1.0-h0123456_0.conda");
        writeln!(references, "      - conda: {url}")?;
        writeln!(
            records,
            "- conda: {url}\n  sha256: a{number:063}\n  md5: a{number:031}\n  depends:"
        )?;
        records += &"  - libgcc >=14,<15.0a0\n".repeat(6);
        records += "  license: MIT\n  purls: []\n  size: 123456\n  timestamp: 1767225600000\n";
    }
    let header = "version: 6\nenvironments:\n  default:\n    packages:\n      linux-64:";
    Ok(format!("{header}\n{references}packages:\n{records}"))
}
