//! Repairs of torch extensions, and of packages that have no profile.

use std::fs;

use super::{H100, Wheel, Workspace};

#[test]
fn replaces_extension_built_for_another_torch() {
    let workspace = Workspace::for_uv();
    for (version, torch) in [("0.0.32", "2.8.0"), ("0.0.40", "2.16.0"), ("0.0.41", "2.17.0")] {
        workspace.index.add_wheel(Wheel::for_torch_extension("xformers", version, torch));
    }
    workspace.run_script("uv pip install torch && uv pip install --no-deps xformers==0.0.32");
    workspace.run_python("import xformers").assert_output_contains("undefined symbol");
    workspace.assert_repairs(&H100);
    assert_eq!(workspace.get_imported_version("xformers"), "0.0.40");
    assert_eq!(workspace.get_imported_version("torch"), "2.16.0");
}

#[test]
fn installs_torch_of_extension_without_newer_release() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(Wheel::for_torch_extension("mmcv", "2.2.0", "2.8.0"));
    workspace.index.add_wheel(Wheel::for_torch("2.8.0", "12.8", "sm_90"));
    workspace.run_script("uv pip install torch && uv pip install --no-deps mmcv");
    workspace.assert_repairs(&H100);
    assert_eq!(workspace.get_imported_version("mmcv"), "2.2.0");
    assert_eq!(workspace.get_imported_version("torch"), "2.8.0");
}

#[test]
fn installs_and_preloads_library_outside_loader_path() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(Wheel::for_kernels("kernels")).add_wheel(Wheel::new("other", "1"));
    workspace.run_script("uv pip install kernels");
    workspace.run_python("import kernels").assert_output_contains("cannot open shared object file");
    workspace.assert_repairs(&H100);
    assert_eq!(workspace.get_imported_version("kernels"), "1.0");
    // A program that does not import the package loads nothing.
    workspace
        .run_python("assert 'libcudart' not in open('/proc/self/maps').read()")
        .assert_exit_code(0);
    workspace.shell.run_cudascout(&["doctor"]).assert_output_contains("cudascout-preload.pth");

    fs::remove_file(workspace.get_site_path("cudascout-preload.pth")).unwrap();
    workspace.run_python("import kernels").assert_exit_code(1);
    workspace.assert_repairs(&H100);
    workspace.run_script("uv pip install other");
    workspace.run_fix(&[], &["--undo", "--yes"]).assert_exit_code(0);
    workspace.run_python("import kernels").assert_exit_code(1);
    assert!(workspace.get_site_path("other-1.dist-info").exists());
}

#[test]
fn preloads_libraries_of_several_packages() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(Wheel::for_kernels("first")).add_wheel(Wheel::for_kernels("second"));
    workspace.run_script("uv pip install first second nvidia-cuda-runtime");
    workspace.assert_repairs(&H100);
    for module in ["first", "second"] {
        assert_eq!(workspace.get_imported_version(module), "1.0");
    }
}

#[test]
fn reverts_change_that_causes_new_error() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(Wheel::for_torch_extension("mmcv", "2.2.0", "2.8.0"));
    workspace.index.add_wheel(Wheel::for_torch_extension("xformers", "0.0.40", "2.16.0"));
    workspace.index.add_wheel(Wheel::for_torch("2.8.0", "12.8", "sm_90"));
    workspace.run_script("uv pip install xformers && uv pip install --no-deps mmcv");
    let files = workspace.read_files();
    let output = workspace.run_fix(&H100, &["--yes"]).assert_exit_code(1);
    assert_eq!(output.parse_json()["status"], "unchanged");
    workspace.assert_files_equal(&files);
    assert_eq!(workspace.get_imported_version("xformers"), "0.0.40");
}

#[test]
fn reverts_change_that_violates_requirement_of_other_package() {
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel(Wheel::for_torch_extension("mmcv", "2.2.0", "2.8.0"));
    workspace.index.add_wheel(Wheel::for_torch("2.8.0", "13.0", "sm_90"));
    for (name, marker) in [("trainer", "sys_platform == 'linux'"), ("viewer", "extra == 'gpu'")] {
        let requirement = format!("torch>=2.15; {marker}");
        workspace.index.add_wheel(Wheel::new(name, "1").with_requirement(&requirement));
    }
    workspace.run_script("uv pip install trainer viewer && uv pip install --no-deps mmcv");
    let files = workspace.read_files();
    let output = workspace.run_fix(&H100, &["--yes"]).assert_exit_code(1);
    output.assert_output_contains("trainer 1 requires torch>=2.15, but torch 2.8.0 is installed");
    workspace.assert_files_equal(&files);

    workspace.run_script("uv pip uninstall trainer");
    workspace.assert_repairs(&H100);
}

#[test]
fn keeps_prerelease_of_torch_when_it_replaces_extension() {
    const TORCH: &str = "2.16.0a0+vendor";
    let workspace = Workspace::for_uv();
    workspace.index.add_wheel_to("vendor", Wheel::for_torch(TORCH, "13.0", "sm_90"));
    workspace.index.add_wheel(Wheel::for_torch_extension("xformers", "0.0.32", "2.8.0"));
    workspace.index.add_wheel(Wheel::for_torch_extension("xformers", "0.0.40", "2.16.*"));
    let url = &workspace.index.url;
    workspace.run_script(&format!(
        "uv pip install --index {url}/vendor torch=={TORCH} && uv pip install --no-deps xformers==0.0.32"
    ));
    workspace.assert_repairs(&H100);
    assert_eq!(workspace.get_imported_version("xformers"), "0.0.40");
    assert_eq!(workspace.get_imported_version("torch"), TORCH);
}

#[test]
fn restores_environment_in_which_another_process_edited_file() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install --no-deps torch");
    let log_path = workspace.get_site_path("service.log");
    fs::write(&log_path, "first").unwrap();
    let edited_path = log_path.clone();
    workspace.index.set_hook(move |_| fs::write(&edited_path, "first, second").is_ok());
    workspace.assert_repairs(&H100);
    workspace.run_fix(&[], &["--undo", "--yes"]).assert_exit_code(0);
    workspace.run_python("import torch").assert_exit_code(1);
    assert_eq!(fs::read_to_string(log_path).unwrap(), "first, second");
}

#[test]
fn preloads_required_wheel_for_package_without_loader() {
    let workspace = Workspace::for_uv();
    let wheel = Wheel::new("kernels", "1").with_requirement("nvidia-cuda-runtime");
    workspace.index.add_wheel(wheel.with_library("kernels.abi3.so", "", &["libcudart.so.13"], ""));
    workspace.run_script("uv pip install kernels");
    workspace.run_python("import kernels").assert_output_contains("libcudart.so.13: cannot open");
    workspace.assert_repairs(&H100);
    // Python searches for this function once the library has loaded.
    workspace.run_python("import kernels").assert_output_contains("PyInit_kernels");
}

/// torchaudio 2.11.0 declares no torch, so an installer selects it for every older one.
#[test]
fn selects_torchaudio_of_older_torch() {
    let workspace = Workspace::for_uv();
    let version_file = "__version__ = '2.11.0+cu130'\n";
    let newest =
        Wheel::new("torchaudio", "2.11.0").with_file("torchaudio/version.py", version_file);
    (workspace.index)
        .add_wheel(Wheel::for_torch("2.10.0", "12.8", "sm_90"))
        .add_wheel(Wheel::for_torch_extension("torchaudio", "2.10.0", "2.10.0"))
        .add_wheel(newest);
    workspace.run_script("uv pip install torch==2.10.0 torchaudio");
    workspace.assert_repairs(&H100);
    assert_eq!(workspace.get_imported_version("torchaudio"), "2.10.0");
    workspace.run_script("uv pip uninstall torchaudio");
    let arguments = ["install", "torch", "--with", "torchaudio", "--dry-run", "--yes"];
    let output = workspace.shell.run_cudascout(&[&arguments[..], &H100[..]].concat());
    output.assert_output_contains("torchaudio==2.10.0");
}

#[test]
fn bounds_dependencies_only_for_old_frameworks() {
    let workspace = Workspace::for_uv();
    for (old, new, bound) in [
        ("tensorflow@2.16.2", "tensorflow@2.19", "keras<3.16"),
        ("torch@2.0.1", "torch@2.5.1", "setuptools<70"),
    ] {
        let has_bound = |name| {
            let output =
                workspace.shell.run_cudascout(&["install", name, "--gpu", "T4", "--dry-run"]);
            output.assert_exit_code(0).stdout.contains(bound)
        };
        assert_eq!([old, new].map(has_bound), [true, false], "{bound}");
    }
}

#[test]
fn requests_transformers_that_supports_old_torch() {
    let workspace = Workspace::for_uv();
    for (torch, expected) in [("torch@2.5.1", "[torch]'"), ("torch@2.0.1", "[torch]<4.50'")] {
        let arguments = ["install", torch, "--with", "sentence-transformers", "--dry-run"];
        let output = workspace.shell.run_cudascout(&[&arguments[..], &["--gpu", "T4"]].concat());
        output.assert_output_contains(&format!("'transformers{expected}"));
    }
}

#[test]
fn restores_jax_release_that_has_installed_plugin() {
    let workspace = Workspace::for_uv();
    for (name, version) in [("jax", "0.6.2"), ("jaxlib", "0.6.2"), ("jax-cuda13-plugin", "0.10.2")]
    {
        workspace.index.add_wheel(Wheel::new(name, version));
    }
    workspace.run_script("uv pip install jax jaxlib jax-cuda13-plugin");
    let output = workspace.shell.run_json(&[&["doctor"], &H100[..]].concat());
    let output = output.assert_output_contains("jax[cuda13]==0.10.2");
    assert!(!output.stdout.contains("jax[cuda13]==0.6.2"), "{output:?}");
}

#[test]
fn reports_source_tree_that_shadows_framework() {
    let workspace = Workspace::for_uv();
    workspace.run_script("uv pip install torch && mkdir -p checkout/torch");
    let checkout = workspace.shell.home.path().join("checkout");
    let shell = workspace.shell.with_variable("PYTHONPATH", &checkout);
    let list_problems = || shell.run_json(&[&["doctor"], &H100[..]].concat()).list_problems();
    assert_eq!(list_problems(), [""; 0]);
    fs::write(checkout.join("torch/__init__.py"), "").unwrap();
    assert_eq!(list_problems(), ["warning not-checked"]);
}
