//! How sets are added, extended, selected and removed.

use std::{fs, os::unix::fs::MetadataExt};

use xtask::tree::Tree;

use crate::{
    machine::{Tool, list_planned_packages},
    registry::{Registry, is_archive},
};

#[test]
fn merges_both_sources_and_compiler_into_one_toolkit() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv, Tool::Micromamba]);
    let report =
        registry.install_set(&machine, &["cudnn", "gcc@11", "--gpu", "V100", "--driver", "535"]);
    let root = report["path"].as_str().unwrap();
    let sources = Vec::from_iter(
        report["plan"]["packages"].as_array().unwrap().iter().map(|package| &package["source"]),
    );
    assert!(sources.contains(&&"pypi".into()) && sources.contains(&&"conda-forge".into()));
    for name in ["nvcc", "cudart", "cudnn"] {
        assert!(machine.describe_component(name).contains(&format!("store: {root}/")), "{name}");
    }
    machine
        .run_cudascout(&["doctor", "--strict", "--allow", "driver-missing"])
        .assert_exit_code(0)
        .assert_output_contains("gcc 11");
    let script = "$CUDAHOSTCXX; g++ --version";
    machine
        .run_cudascout(&["run", "--", "sh", "-c", script])
        .assert_output_contains_all(&["mock compiler", "Free Software"]);
}

#[test]
fn adds_library_without_downloading_or_touching_the_rest() {
    for (tool, cuda) in [(Tool::Uv, "13.0"), (Tool::Micromamba, "12.9")] {
        let registry = Registry::start();
        let machine = registry.create_machine(&[tool]);
        registry.publish_packages(&machine, &["curand", "--cuda", cuda]);
        let first = machine.install_set(&["--cuda", cuda]);
        let nvcc = machine.get_store_path(&format!("sets/cuda-{cuda}/bin/nvcc"));
        let inode = fs::metadata(&nvcc).unwrap().ino();
        let _ = fs::remove_dir_all(machine.get_path("pkgs"));
        registry.take_requests();

        let second = machine.install_set(&["curand"]);
        assert_eq!(second["path"], first["path"]);
        assert_eq!(list_planned_packages(&second).len(), 1, "{second}");
        let requests = registry.take_requests();
        assert!(requests.iter().any(|path| is_archive(path) && path.contains("curand")));
        assert!(
            !requests.iter().any(|path| path.contains("nvcc") || path.contains("cudart")),
            "{requests:?}"
        );
        assert_eq!(fs::metadata(&nvcc).unwrap().ino(), inode);

        assert_eq!(machine.install_set(&["curand"])["changed"], false);
        assert_eq!(registry.take_requests(), [""; 0]);
    }
}

#[test]
fn keeps_library_version_when_another_is_added() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv, Tool::Micromamba]);
    registry.install_set(&machine, &["cudnn", "--gpu", "V100"]);
    let version = machine.get_component_field("cudnn", "version");
    let report = registry.install_set(&machine, &["curand"]);
    assert_eq!(list_planned_packages(&report).len(), 1, "{report}");
    assert_eq!(machine.get_component_field("cudnn", "version"), version);
}

#[test]
fn replaces_library_with_requested_version() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv]);
    registry.install_set(&machine, &["cudnn", "--cuda", "13.0"]);
    let report = registry.install_set(&machine, &["cudnn@9.14"]);
    assert_eq!(list_planned_packages(&report), ["nvidia-cudnn-cu13"]);
    assert!(machine.get_component_field("cudnn", "version").starts_with("9.14"));
    assert_eq!(machine.list_store_entries("sets"), ["cuda-13.0"]);
}

#[test]
fn repairs_missing_and_truncated_files() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv]);
    registry.install_set(&machine, &["curand", "--cuda", "13.0"]);
    let files = machine.list_set_files();
    fs::remove_file(machine.get_store_path("sets/cuda-13.0/bin/ptxas")).unwrap();
    fs::write(machine.get_store_path("sets/cuda-13.0/include/curand.h"), "").unwrap();
    assert_eq!(list_planned_packages(&machine.install_set(&[])).len(), 2);
    assert!(machine.list_set_files().into_iter().eq(files));
}

#[test]
fn uninstalls_matching_sets_and_nothing_else() {
    let registry = Registry::start();
    let machine = registry.create_machine(&[Tool::Uv, Tool::Micromamba]);
    registry.install_set(&machine, &["--cuda", "13.0"]);
    registry.install_set(&machine, &["gcc@11", "--cuda", "12.9"]);
    let other_files = ["notes.txt", "sets/cuda-12.9-backup/notes.txt", "compilers/gcc/notes.txt"];
    for path in other_files {
        machine.write_file(machine.get_store_path(path).to_str().unwrap(), "not from cudascout");
    }
    machine
        .run_cudascout(&["uninstall"])
        .assert_exit_code(2)
        .assert_output_contains("cuda-13.0 and cuda-12.9");
    machine.run_cudascout(&["uninstall", "11"]).assert_exit_code(1);
    machine.run_cudascout(&["uninstall", "cuda-../.."]).assert_exit_code(1);
    let report = machine.run_json(&["uninstall", "12"]).assert_exit_code(0).parse_json();
    assert_eq!(report["removed"], serde_json::json!([machine.get_store_path("sets/cuda-12.9")]));
    assert_eq!(machine.list_store_entries("compilers"), ["gcc"]);
    assert!(machine.describe_component("nvcc").starts_with("13.0"));
    machine.run_cudascout(&["uninstall", "--all"]).assert_exit_code(0);
    assert_eq!(machine.list_store_entries("sets"), ["cuda-12.9-backup"]);
    assert!(other_files.iter().all(|path| machine.get_store_path(path).exists()));
    machine.assert_no_temporary_files();
}

#[test]
fn installs_in_named_store_with_unusual_path() {
    let registry = Registry::start();
    for (tool, cuda) in [(Tool::Uv, "13.0"), (Tool::Pip, "13.0"), (Tool::Micromamba, "12.9")] {
        let machine = registry.create_machine(&[tool]).with_variable("CUDASCOUT_HOME", "my störe");
        let report = registry.install_set(&machine, &["--cuda", cuda]);
        assert_eq!(
            report["path"],
            machine.get_path(&format!("my störe/sets/cuda-{cuda}")).to_str().unwrap()
        );
        assert!(machine.describe_component("nvcc").contains("my störe"));
    }
}

#[test]
fn supplements_toolkit_outside_store() {
    let (registry, tree) = (Registry::start(), Tree::for_linux());
    let nvcc = "#!/bin/sh\n# Cuda compilation tools, release 12.4, V12.4.131\n";
    tree.add_toolkit("/cuda", "12.4.131").add_script("/cuda/bin/nvcc", nvcc);
    let machine = registry
        .create_machine(&[Tool::Uv, Tool::Micromamba])
        .with_variable("CUDA_HOME", tree.resolve_path("/cuda"));
    assert_eq!(machine.install_set(&[])["changed"], false);
    for name in ["cudnn", "gcc@11"] {
        let report = registry.install_set(&machine, &[name]);
        assert!(
            list_planned_packages(&report).iter().all(|name| !name.contains("nvcc")),
            "{report}"
        );
        assert_eq!(machine.install_set(&[name])["changed"], false);
    }
    assert_eq!(machine.list_store_entries("sets"), ["cuda-12.4"]);
    assert!(machine.describe_component("cudnn").contains("store: "));
    assert!(machine.describe_component("nvcc").contains("standalone: "));
}
