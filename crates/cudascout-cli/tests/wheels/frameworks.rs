//! `doctor` on real framework wheels.

use xtask::packages::{Installer, PackageSet};

use crate::{create_wheels_shell, support::Shell};

/// Built for CUDA 12. It bundles cuDNN's main library but none of its sub-libraries.
const CTRANSLATE2: PackageSet = PackageSet {
    name: "ctranslate2",
    installer: Installer::WheelsWithoutDependencies,
    packages: &["ctranslate2==4.5.0"],
};

#[test]
fn reads_ctranslate2_requirements_and_architectures() {
    let shell = Shell::for_live_host().with_variable("VIRTUAL_ENV", CTRANSLATE2.get_path());
    let output = shell.run_json(&["doctor", "--gpu", "t4"]);
    let framework = &output.parse_json()["frameworks"][0];
    assert!(framework["cuda"] == "12" && framework["cudnn"] == "9", "{framework}");
    assert!(framework["libraries"].as_object().unwrap().contains_key("libcudnn_cnn.so.9"));
    assert!(!output.stdout.contains("arch-not-built"));
    shell.run_json(&["doctor", "--gpu", "3.0"]).get_finding("arch-not-built");
}

#[test]
fn requires_loader_path_for_ctranslate2_cudnn() {
    let create_shell =
        || create_wheels_shell().with_variable("PYTHONPATH", CTRANSLATE2.get_site_packages());
    let directory = xtask::packages::CUDA_13.get_site_packages().join("nvidia/cudnn/lib");
    let get_loaded_cudnn = |shell: Shell| {
        shell.run_json(&["doctor"]).parse_json()["frameworks"][0]["loaded_cudnn"].clone()
    };
    assert_eq!(
        get_loaded_cudnn(create_shell().with_variable("LD_LIBRARY_PATH", &directory)),
        "9.29.0"
    );
    let output = create_shell().run_json(&["doctor", "--gpu", "t4"]);
    let fixes = output.get_finding("library-not-on-loader-path")["fixes"].to_string();
    assert!(fixes.contains(directory.to_str().unwrap()), "{fixes}");
}
