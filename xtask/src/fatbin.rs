//! Synthetic fatbins with valid headers and dummy payloads, for target combinations that nvcc would
//! take hours to build.

use crate::tree::Tree;

/// Creates a module with one entry for each word of `targets`, such as `sm_90a`, `lto_80`, or
/// `compute_80@8.8` for that PTX version. `tile_90` has an unknown entry kind.
pub fn create_module(targets: &str) -> Vec<u8> {
    let entries: Vec<u8> = targets.split_whitespace().flat_map(create_entry).collect();
    [&b"\x50\xed\x55\xba\x01\0\x10\0"[..], &(entries.len() as u64).to_le_bytes(), &entries].concat()
}

/// Creates `count` modules for each `(count, targets)` of `lists`.
pub fn create_modules(lists: &[(usize, &str)]) -> Vec<u8> {
    lists.iter().flat_map(|(count, targets)| create_module(targets).repeat(*count)).collect()
}

fn create_entry(target: &str) -> Vec<u8> {
    let (target, isa) = target.split_once('@').unwrap_or((target, "7.0"));
    let ((prefix, arch), (major, minor)) =
        (target.split_once('_').unwrap(), isa.split_once('.').unwrap());
    let kind = match prefix {
        "compute" => 1,
        "sm" => 2,
        "lto" => 8,
        _ => 0x80,
    };
    let flags = 0x11 | u32::from(arch.ends_with('a')) << 20 | u32::from(arch.ends_with('f')) << 21;
    let parse_number = |text: &str| text.trim_end_matches(['a', 'f']).parse::<u32>().unwrap();
    let version = parse_number(major) << 16 | parse_number(minor);
    let header = [
        0x0101_0000 | kind,
        64,
        8,
        0,
        0,
        0,
        version,
        parse_number(arch),
        0,
        0,
        flags,
        0,
        0,
        0,
        0,
        0,
    ];
    header.into_iter().flat_map(u32::to_le_bytes).chain(*b"payload!").collect()
}

/// Returns C source that places `fatbin` in the `.nv_fatbin` section.
pub fn format_c_source(fatbin: &[u8]) -> String {
    let bytes: String = fatbin.iter().map(|byte| format!("\\{byte:o}")).collect();
    let attributes = "__attribute__((section(\".nv_fatbin\"), used, aligned(8)))";
    format!("{attributes} static const char code[{}] = \"{bytes}\";", fatbin.len())
}

impl Tree {
    /// Adds a shared library that contains `fatbin` and has the `DT_NEEDED` entries `needed`.
    pub fn add_cuda_library(&self, path: &str, fatbin: &[u8], needed: &[&str]) -> &Self {
        let stubs = Self::new_empty();
        let mut flags = vec!["-Wl,--no-as-needed".to_owned()];
        for name in needed {
            stubs.add_library(name, "", &[&format!("-Wl,-soname,{name}")]);
            flags.push(stubs.resolve_path(name).display().to_string());
        }
        let source = if fatbin.is_empty() { String::new() } else { format_c_source(fatbin) };
        self.add_library(path, &source, &Vec::from_iter(flags.iter().map(String::as_str)))
    }
}
