//! Fuzzes the arguments of the nvcc wrapper and the linker wrapper, in the syntax of an options file.

#![no_main]

use std::{ffi::OsString, path::Path};

use cudascout_build::{
    linker::LinkArguments,
    nvcc_options::{parse_arguments, split_options},
    wrapper::{ArchMode, ArchPolicy, NvccCall, rewrite_archs},
};
use cudascout_core::{
    Version,
    arch::{Capability, ToolkitSupport},
    text,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = text::from_bytes(bytes);
    let words = Vec::from_iter(split_options(&text, true).into_iter().map(|(word, _)| word));
    // `@FILE` would read a file of this machine.
    let linker_words = words.iter().filter(|word| !word.contains('@')).map(OsString::from);
    LinkArguments::parse(&Vec::from_iter(linker_words)).find_cuda_libraries(Path::new("/absent"));

    let call = NvccCall::parse(&words, "/src");
    call.list_sources().into_iter().for_each(|source| drop(call.get_output(source)));
    let other_arguments = parse_arguments(&words).into_iter().filter(|item| !item.is_arch_option());
    let other_words = Vec::from_iter(other_arguments.flat_map(|item| words[item.indices].to_vec()));
    for (cuda, mode, gpus) in [
        ([11, 8], ArchMode::Repair, &[120][..]),
        ([12, 9], ArchMode::Narrow, &[61, 90]),
        ([13, 0], ArchMode::Repair, &[]),
    ] {
        let cuda = Version::new(&cuda);
        let support = ToolkitSupport::for_release(&cuda);
        let gpus = gpus.iter().map(|number| Capability::from_number(*number)).collect();
        let policy = ArchPolicy { mode, gpus, is_local: false };
        let Some(flags) = rewrite_archs(&call, &policy, support).flags else { continue };
        let edited_words = [flags, other_words.clone()].concat();
        let rewrite = rewrite_archs(&NvccCall::parse(&edited_words, "/src"), &policy, support);
        assert!(rewrite.dropped_archs.is_empty(), "CUDA {cuda} rejects {edited_words:?}");
    }
});
