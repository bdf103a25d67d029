//! Fuzzes the parsers of `ld.so.cache`, `ld.so.preload`, and ELF and PE files.

#![no_main]

use std::sync::LazyLock;

use cudascout_core::discover::DiscoveryScope;
use cudascout_core::discover::discover_inventory;
use cudascout_core::host::Host;
use cudascout_core::loader::Loader;
use cudascout_core::loader::resolve_dependencies;
use cudascout_core::rules::loading::ResolvedBinary;
use cudascout_core::rules::loading::check_dependencies;
use xtask::tree::Tree;

static ROOTS: LazyLock<[Tree; 2]> = LazyLock::new(|| [Tree::for_linux(), Tree::for_windows()]);

const FILES: [&str; 5] =
    ["/etc/ld.so.cache", "/etc/ld.so.preload", "/app", "/lib/libcudnn.so.9", "/cudnn64_9.dll"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let tree = &ROOTS[usize::from(bytes.starts_with(b"MZ"))];
    FILES.iter().for_each(|file| _ = tree.add_file(file, bytes));
    let host = Host::from_root(tree.get_root()).unwrap();
    let inventory = discover_inventory(&host, &DiscoveryScope::for_report());
    let dependencies =
        &resolve_dependencies(&Loader::new(&host), &inventory, &host.to_absolute_path("/app"));
    check_dependencies(
        ResolvedBinary {
            has_assumed_dependencies: false,
            label: "app",
            dependencies,
            is_program: true,
            cuda: None,
        },
        &inventory,
    );
});
