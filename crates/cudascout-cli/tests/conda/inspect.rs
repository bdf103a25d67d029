use xtask::packages::CONDA_12;

use crate::{
    create_conda_shell,
    support::inspect::{compare_with_cuobjdump, verify_recorded_gpu_runs},
};

#[test]
fn matches_recorded_gpu_runs_of_cuda_12() {
    let shell = create_conda_shell();
    assert_eq!(
        verify_recorded_gpu_runs("12.9", || shell
            .create_command(CONDA_12.get_path().join("bin/nvcc"))),
        35
    );
}

#[test]
fn matches_cuobjdump_on_cuda_12_libraries() {
    assert!(compare_with_cuobjdump(&CONDA_12.get_path().join("targets")) >= 3);
}

#[test]
fn accepts_cuda_12_libraries_on_supported_gpus() {
    let directory = CONDA_12.get_path();
    let gpus = ["V100", "T4", "A100", "L4", "H100", "B200", "RTX 5090"].map(|gpu| ["--gpu", gpu]);
    let report = create_conda_shell()
        .run_json(&[&["inspect", directory.to_str().unwrap()], gpus.as_flattened()].concat());
    assert_eq!(
        report.get_verdicts("libcudnn_engines_precompiled.so.9.10.2"),
        ["native"; 7].join(" ")
    );
    assert_eq!(report.assert_exit_code(0).list_problems(), [""; 0]);
}
