//! `fix` in a conda environment and in a pixi project, with real micromamba and pixi.

use std::{env, fs, path::Path};

use xtask::packages::{CONDA_CLIENTS, MICROMAMBA};

use crate::support::{
    Shell,
    python_index::{PackageIndex, Wheel},
};

/// Creates a shell with the programs in `prefix`, and this machine's certificates and proxies.
fn create_client_shell(prefix: &Path) -> Shell {
    let variables = env::vars()
        .filter(|(name, _)| name.starts_with("SSL_") || name.to_lowercase().ends_with("_proxy"));
    let shell = Shell::for_live_host().with_path_prefix(prefix.join("bin"));
    variables.fold(shell, |shell, (name, value)| shell.with_variable(&name, value))
}

#[test]
fn installs_missing_library_of_conda_package_with_micromamba() {
    let (shell, index) = (create_client_shell(&MICROMAMBA.get_path()), PackageIndex::start());
    index.add_wheel(Wheel::for_torch("2.7.1", "12.6", "sm_90"));
    let prefix = shell.home.path().join("env");
    // As in conda's builds, the RPATH of its Python leads to the environment's `lib`.
    let setup = format!(
        "micromamba create -qy -p ./env -c conda-forge python=3.12 pip \
         && env/bin/pip install -q --no-deps --index-url {}/simple torch \
         && echo conda > env/lib/python3.12/site-packages/torch-2.7.1.dist-info/INSTALLER",
        index.url
    );
    shell.run_script(&setup).assert_exit_code(0);
    let shell = shell.with_variable("CONDA_PREFIX", &prefix).with_path_prefix(prefix.join("bin"));
    let import = ["python", "-c", "import torch"];
    shell.run_program(&import).assert_exit_code(1);
    let history = fs::read(prefix.join("conda-meta/history")).unwrap();

    let output = shell.run_cudascout(&["fix", "--yes", "--gpu", "H100"]).assert_exit_code(0);
    output.assert_output_contains("micromamba install");
    shell.run_program(&import).assert_exit_code(0);

    shell.run_cudascout(&["fix", "--undo", "--yes"]).assert_exit_code(0);
    shell.run_program(&import).assert_exit_code(1);
    assert_eq!(fs::read(prefix.join("conda-meta/history")).unwrap(), history);
    assert!(!prefix.join("targets").exists());

    // The package stays installed, so only a reinstallation restores its files.
    shell.run_script("micromamba install -qy -c conda-forge cuda-cudart=12.6").assert_exit_code(0);
    shell.run_script("rm env/lib/libcudart.so.12*").assert_exit_code(0);
    shell.run_program(&import).assert_exit_code(1);
    shell.run_cudascout(&["fix", "--yes", "--gpu", "H100"]).assert_exit_code(0);
    shell.run_program(&import).assert_exit_code(0);
}

#[test]
fn keeps_change_after_pixi_install() {
    const V100: [&str; 4] = ["--gpu", "V100", "--driver", "535"];
    let index = PackageIndex::start();
    index.add_wheel(Wheel::for_runtime(12)).add_wheel(Wheel::for_runtime(13));
    index.add_wheel(Wheel::for_torch("2.16.0", "13.0", "sm_90"));
    let shell = create_client_shell(&CONDA_CLIENTS.get_path())
        .with_variable("CUDASCOUT_TORCH_INDEX", format!("{}/whl", index.url));
    // With a local `conda-pypi-map`, pixi does not download its own.
    let manifest = format!(
        "[workspace]\nchannels = ['conda-forge']\nplatforms = ['linux-64']\n\
         conda-pypi-map = {{ conda-forge = 'map.json' }}\n\
         [pypi-options]\nindex-url = '{}/simple'\n\
         [dependencies]\npython = '3.12.*'\n[pypi-dependencies]\ntorch = '>=2.16'\n",
        index.url
    );
    shell.write_file("map.json", "{}").write_file("pixi.toml", &manifest);
    shell.run_script("pixi install").assert_exit_code(0);

    let plan = shell.run_json(&[&["fix", "--dry-run"], &V100[..]].concat()).parse_json();
    let version = plan["plan"]["packages"][0]["version"].as_str().unwrap();
    let torch_index = format!("whl/{}", version.split_once('+').unwrap().1);
    index.add_wheel_to(&torch_index, Wheel::for_torch(version, "12.6", "sm_70"));
    shell.run_cudascout(&[&["fix", "--yes"], &V100[..]].concat()).assert_exit_code(0);
    let print_version = "pixi run --locked python -c 'import torch; print(torch.__version__)'";
    assert_eq!(shell.run_script(print_version).assert_exit_code(0).stdout.trim(), version);

    shell.run_cudascout(&["fix", "--undo", "--yes"]).assert_exit_code(0);
    assert_eq!(fs::read_to_string(shell.home.path().join("pixi.toml")).unwrap(), manifest);
    assert_eq!(shell.run_script(print_version).assert_exit_code(0).stdout.trim(), "2.16.0");
}
