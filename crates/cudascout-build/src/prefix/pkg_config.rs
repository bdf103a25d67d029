//! Creates the pkg-config files of a symlink prefix.

use cudascout_core::tables::components::{self, ComponentKind};

use super::{BuildSet, Entries, Entry};

/// Returns a `.pc` file for each library among `entries`. A library of the toolkit or the driver has
/// two: `NAME.pc`, and `NAME-MAJOR.MINOR.pc` as in NVIDIA's packages.
pub(super) fn create_package_files(
    build_set: &BuildSet<'_>,
    entries: &Entries,
) -> Vec<(String, Entry)> {
    let Some(release) = build_set.toolkit.cuda.as_ref().map(|cuda| cuda.release().to_string())
    else {
        return Vec::new();
    };
    let toolkit_libraries = (components::ALL.iter())
        .filter(|spec| spec.kind == ComponentKind::Library)
        .map(|spec| (spec.name, spec.stem, "lib64"))
        .chain(["cuda", "nvidia-ml"].map(|stem| (stem, stem, "lib64/stubs")));
    let mut files = Vec::new();
    let mut add_file = |file_stem: &str, name: &str, version: &str, stem: &str, directory: &str| {
        if entries.contains_key(&format!("{directory}/lib{stem}.so")) {
            let text = format!(
                "cudaroot=${{pcfiledir}}/../..\n\
                 libdir=${{cudaroot}}/{directory}\n\
                 includedir=${{cudaroot}}/include\n\n\
                 Name: {name}\n\
                 Description: lib{stem} for CUDA {release}\n\
                 Version: {version}\n\
                 Libs: -L${{libdir}} -l{stem}\n\
                 Cflags: -I${{includedir}}\n"
            );
            files.push((format!("lib64/pkgconfig/{file_stem}.pc"), Entry::Text(text)));
        }
    };
    for (name, stem, directory) in toolkit_libraries {
        add_file(name, name, &release, stem, directory);
        add_file(&format!("{name}-{release}"), name, &release, stem, directory);
    }
    for component in build_set.add_ons.iter().map(|add_on| add_on.component) {
        if let Some((spec, version)) = component.find_spec().zip(component.version.as_ref()) {
            add_file(spec.name, spec.name, &version.to_string(), spec.stem, "lib64");
        }
    }
    files
}
