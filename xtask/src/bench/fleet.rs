//! Benchmarks of `fleet`, on copies of a snapshot of NVIDIA's wheels. The copies differ, so each is
//! parsed and checked.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    process::Command,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::packages::CUDA_13;

use super::{Case, get_release_program};

const NODE_TYPES: [(&str, &str, &str, &str); 3] = [
    ("NVIDIA H100", "9.0", "580.95.05", "13.0"),
    ("NVIDIA A100", "8.0", "580.95.05", "13.0"),
    ("Tesla T4", "7.5", "535.261.03", "12.2"),
];

pub fn create_cases() -> Result<Vec<Case>> {
    let program = get_release_program()?;
    let create_command = |arguments: &[&str]| {
        let mut command = Command::new(&program);
        command.args(arguments).env("VIRTUAL_ENV", CUDA_13.get_path());
        command
    };
    let output = create_command(&["snapshot"]).output()?;
    ensure!(output.status.success(), "`snapshot` failed");
    let mut snapshot: Value = serde_json::from_slice(&output.stdout)?;
    let mut cases = vec![Case {
        name: "`snapshot`".into(),
        command: create_command(&["snapshot"]),
        baseline: None,
    }];
    for count in [1000, 10_000] {
        let path = program.with_file_name(format!("fleet-{count}.txt"));
        let mut file = BufWriter::new(File::create(&path)?);
        for (index, (name, capability, version, cuda)) in (0..count).zip(NODE_TYPES.iter().cycle())
        {
            let inventory = &mut snapshot["inventory"];
            inventory["variables"]["CPATH"] = json!(format!("/tmp/job{index}"));
            let hardware = &mut inventory["hardware"];
            hardware["gpus"] = vec![json!({"name": name, "capability": capability}); 8].into();
            let library = json!({"path": "/usr/lib/libcuda.so.1", "version": version, "stub": false, "compat": false});
            hardware["driver"] = json!({"version": version, "cuda": cuda, "library": library, "other_libraries": []});
            writeln!(file, "gpu{index:05}: {snapshot}")?;
        }
        file.flush()?;
        let size = fs::metadata(&path)?.len() / count / 1024;
        let mut fleet = create_command(&["fleet"]);
        fleet.arg(path);
        cases.push(Case {
            name: format!("`fleet`, {count} snapshots of {size} KiB"),
            command: fleet,
            baseline: None,
        });
    }
    Ok(cases)
}
