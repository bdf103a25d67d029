//! Simulates the `dlopen` calls with which cuDNN loads its sub-libraries.

use super::{ObjectHandle, SimulatedProcess};
use crate::{
    Version,
    host::Os,
    inventory::{LoadKind, find_library_spec},
    loader::cudnn::{format_file_name, get_sublibraries},
    tables::components::LibraryName,
};

const ENGINE_LIBRARIES: [&str; 3] =
    ["cudnn_engines_precompiled", "cudnn_engines_runtime_compiled", "cudnn_heuristic"];

/// Loads the sub-libraries of `handle` into `process`, if it is cuDNN's main library.
pub(super) fn open_sublibraries(process: &mut SimulatedProcess<'_>, handle: ObjectHandle) {
    let (host, object) = (process.loader.host, &process.objects[handle.0]);
    let canonical_path = object.image.canonical_path.clone();
    let Some((name, spec)) = LibraryName::parse(canonical_path.get_file_name())
        .zip(find_library_spec(canonical_path.get_file_name()))
    else {
        return;
    };
    if spec.name != "cudnn" || name.stem.contains('_') || object.image.defect.is_some() {
        return;
    }
    let (Some(version), _) = process.loader.read_library_versions(spec, &canonical_path) else {
        return;
    };
    let (os, major) = (host.get_os(), version.major());
    let binary = host.open_binary(&canonical_path);
    // A later cuDNN may drop a sub-library, so its file or its name in the main library must exist.
    let is_opened = |stem: &&&str| {
        host.exists(&canonical_path.get_parent_or_root().join(&format_file_name(os, stem, major)))
            || binary.as_ref().is_some_and(|binary| {
                binary.get_constant_data().find_after(stem, |_| Some(())).is_some()
            })
    };
    // cuDNN 9 tries file names with its full version first.
    let list_file_names = |stem: &str| -> Vec<String> {
        let component_counts =
            (2..=version.parts().len().min(3)).rev().filter(|_| os == Os::Linux && major >= 9);
        let versioned_names =
            component_counts.map(|count| format!("lib{stem}.so.{}", version.truncated(count)));
        versioned_names.chain([format_file_name(os, stem, major)]).collect()
    };
    let opened: Vec<_> = get_sublibraries(major).iter().filter(is_opened).collect();
    let opened: Vec<_> = opened
        .iter()
        .map(|stem| process.open_library(handle, &list_file_names(stem), LoadKind::RunTime))
        .collect();
    let [Some(first), .., Some(last)] = opened[..] else { return };
    let first_canonical_path = process.objects[first.0].image.canonical_path.clone();
    for stem in ENGINE_LIBRARIES {
        if host.exists(
            &first_canonical_path.get_parent_or_root().join(&format_file_name(os, stem, major)),
        ) {
            process.open_library(first, &list_file_names(stem), LoadKind::RunTime);
        }
    }
    if let Some(cuda) = process
        .loader
        .read_library_versions(spec, &first_canonical_path)
        .1
        .as_ref()
        .map(Version::major)
    {
        process.open_library(last, &[format_file_name(os, "cublasLt", cuda)], LoadKind::Optional);
    }
}
