//! Fuzzes GPU names and the architecture list syntax of each build tool.

#![no_main]

use cudascout_core::Version;
use cudascout_core::arch::ArchSetting;
use cudascout_core::arch::Syntax;
use cudascout_core::arch::ToolkitSupport;
use cudascout_core::tables::gpus;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let cuda = Version::new(&[9 + text.len() as u32 % 6, 0]);
    let support = ToolkitSupport::for_release(&cuda);
    // The search for similar names is slow, so only inputs that start with `?` use it.
    let gpu = if text.starts_with('?') {
        gpus::resolve_name(text).ok()
    } else {
        gpus::find_by_name(text)
    };
    support.create_arch_list(gpu.and_then(|gpu| gpu.capability));
    for syntax in [Syntax::Cmake, Syntax::Nvcc, Syntax::Torch, Syntax::Xla] {
        let Ok(setting) = ArchSetting::parse(text, syntax) else { continue };
        let list = setting.to_arch_list(Some(support)).unwrap_or_default();
        if !list.is_empty() {
            let reparsed = ArchSetting::parse(&list.spelt(Syntax::Cmake), Syntax::Cmake);
            assert_eq!(reparsed, Ok(ArchSetting::List(list)));
        }
    }
});
