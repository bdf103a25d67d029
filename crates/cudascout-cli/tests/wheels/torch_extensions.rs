//! Compares the verdicts of `doctor` on real torch extensions with those of the dynamic loader.

use std::process::Command;

use xtask::packages::{Installer, PackageSet};

use crate::support::Shell;

/// torchvision is built for this torch, and torchao for torch 2.8.
const TORCH_EXTENSIONS: PackageSet = PackageSet {
    name: "torch-extensions",
    installer: Installer::WheelsWithoutDependencies,
    packages: &["torch==2.16.0", "torchvision==0.29.2", "torchao==0.13.0"],
};

/// Lists the torch symbols that the loader cannot bind for the library at `relative_path`.
fn list_undefined_symbols(relative_path: &str) -> Vec<String> {
    let site = TORCH_EXTENSIONS.get_site_packages();
    let path = site.join(relative_path);
    assert!(path.is_file(), "{}", path.display());
    let mut command = Command::new("ldd");
    command.arg("-r").arg(&path).env("LD_LIBRARY_PATH", site.join("torch/lib"));
    let output = command.output().unwrap();
    (String::from_utf8([output.stdout, output.stderr].concat()).unwrap().lines())
        .filter_map(|line| {
            line.strip_circumfix("undefined symbol: ", &format!("\t({})", path.display()))
        })
        .filter(|symbol| ["c10", "2at", "torch"].iter().any(|word| symbol.contains(word)))
        .map(str::to_owned)
        .collect()
}

#[test]
fn finds_same_undefined_symbols_as_loader() {
    let shell = Shell::for_live_host().with_variable("VIRTUAL_ENV", TORCH_EXTENSIONS.get_path());
    let report = shell.run_json(&["doctor", "--gpu", "H100"]).parse_json();
    let findings = report["findings"].as_array().unwrap().iter();
    let mismatches = Vec::from_iter(
        findings.filter(|finding| finding["rule"] == "torch-extension-version-mismatch"),
    );
    assert!(
        mismatches.len() == 1 && mismatches[0]["subject"]["name"] == "torchao",
        "{mismatches:?}"
    );
    assert_eq!(list_undefined_symbols("torchvision/_C_stable.so"), [""; 0]);

    let (symbols, evidence) =
        (list_undefined_symbols("torchao/_C.abi3.so"), mismatches[0]["evidence"].to_string());
    let symbols = std::collections::BTreeSet::from_iter(symbols);
    assert!(
        evidence.contains(&format!("imports {} symbol", symbols.len())),
        "{evidence} {symbols:?}"
    );
    assert!(symbols.iter().any(|symbol| evidence.contains(symbol)), "{evidence}");
}
