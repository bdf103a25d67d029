//! Finds the files of a distribution that have GPU code or link CUDA or torch, and groups the
//! alternative builds of each.

use std::cmp::Reverse;

use cudascout_core::{
    Version,
    formats::{Binary, BinaryError},
    inventory::{find_library_spec, is_driver_library},
};

use super::{
    distribution::{Distribution, NativeFile},
    site_packages::parse_cuda_version,
};

pub(super) struct GpuFile<'a> {
    pub file: &'a NativeFile,
    pub has_device_code: bool,
    needed_libraries: Vec<String>,
    /// The CUDA version in its path, as in `cu12/libx.so` or `libx_cuda124.so`.
    pub named_cuda: Option<Version>,
    is_damaged: bool,
}

impl GpuFile<'_> {
    pub fn iter_needed_libraries(&self) -> impl Iterator<Item = &str> {
        self.needed_libraries.iter().map(String::as_str)
    }

    pub fn links_torch(&self) -> bool {
        self.iter_needed_libraries().any(is_torch_library)
    }

    pub fn links_torch_cuda(&self) -> bool {
        self.iter_needed_libraries().any(|name| is_torch_library(name) && name.contains("_cuda"))
    }

    pub fn uses_cuda(&self) -> bool {
        self.has_device_code
            || self.links_torch_cuda()
            || self
                .iter_needed_libraries()
                .any(|name| is_cuda_library(name) || is_driver_library(name))
    }
}

/// Files whose paths differ only in numbers. The package loads one of them: the build for the
/// installed CUDA, GPU or FFmpeg, for example.
pub(super) type Variants<'a> = Vec<GpuFile<'a>>;

/// Returns the GPU files of `distribution`, largest first. The first group is its main library.
/// The result is empty if all of them are optional plug-ins. `torch` is the installed release.
pub(super) fn find_gpu_files<'a>(
    distribution: &'a Distribution<'_>,
    torch: Option<&Version>,
) -> Vec<Variants<'a>> {
    let name = &distribution.package.name;
    // NVIDIA's libraries are checked as the dependencies of the packages that load them.
    if name.starts_with("nvidia-")
        && !distribution.files.iter().any(NativeFile::is_extension_module)
    {
        return Vec::new();
    }
    let is_candidate = |file: &&NativeFile| {
        !is_cuda_library(file.get_file_name())
            && !is_torch_library(file.get_file_name())
            && !is_named_for_other_torch(file, torch)
    };
    let candidates = distribution.files.iter().filter(is_candidate);
    let mut files =
        omit_vendored_plugins(candidates.filter_map(|file| read_file(distribution, file)));
    files.sort_by_key(|file| Reverse(file.file.size));
    let is_named_for_cuda = find_named_cuda(name).is_some();
    let is_gpu_file = |file: &GpuFile<'_>| {
        file.uses_cuda()
            || file.links_torch()
            || (is_named_for_cuda && !file.file.is_vendored())
            || (file.is_damaged && (is_named_for_cuda || distribution.has_requirement("torch")))
    };
    let Some(main_index) = files.iter().position(is_gpu_file) else { return Vec::new() };
    let main_file = files[main_index].file;
    let is_linked_by_module = |other: &GpuFile<'_>| {
        other.file.is_extension_module()
            && other.iter_needed_libraries().any(|name| name == main_file.get_file_name())
    };
    let is_required = files[..main_index].iter().all(|larger| larger.file.is_vendored())
        || main_file.is_extension_module()
        || files.iter().any(is_linked_by_module)
        || distribution.has_requirement("torch");
    let mut groups: Vec<Variants<'a>> = Vec::new();
    for file in files.into_iter().filter(|file| is_required && is_gpu_file(file)) {
        match groups.iter_mut().find(|group| are_variants(group[0].file, file.file)) {
            Some(group) => group.push(file),
            None => groups.push(vec![file]),
        }
    }
    groups
}

/// Returns `files` without the vendored libraries that the package's own files do not link,
/// directly or not.
fn omit_vendored_plugins<'a>(files: impl Iterator<Item = GpuFile<'a>>) -> Vec<GpuFile<'a>> {
    let (mut unlinked, mut files): (Vec<_>, Vec<_>) =
        files.partition(|file| file.file.is_vendored());
    let mut index = 0;
    while let Some(file) = files.get(index) {
        let linked = Vec::from_iter(unlinked.extract_if(.., |library| {
            file.iter_needed_libraries()
                .any(|name| name.eq_ignore_ascii_case(library.file.get_file_name()))
        }));
        files.extend(linked);
        index += 1;
    }
    files
}

/// Reads the headers of `file`. Returns `None` if it is absent or is not a binary.
fn read_file<'a>(distribution: &Distribution<'_>, file: &'a NativeFile) -> Option<GpuFile<'a>> {
    let (host, path) = (distribution.site.host, distribution.get_path(file));
    let binary = match Binary::parse(host.record_error(&path, host.open_file(&path))?) {
        Ok(binary) => Some(binary),
        Err(BinaryError::Truncated) => None,
        Err(BinaryError::UnknownFormat) => return None,
        Err(BinaryError::Unreadable(error)) => return host.record_error(&path, Err(error)),
    };
    let has_section =
        |name| binary.as_ref().is_some_and(|binary| binary.find_section(name).is_some());
    Some(GpuFile {
        file,
        has_device_code: has_section(".nv_fatbin") || has_section(".nv_fatb"),
        needed_libraries: binary.as_ref().map_or_default(|binary| binary.read_linkage().needed),
        named_cuda: find_named_cuda(&file.relative_path),
        is_damaged: binary.is_none(),
    })
}

fn are_variants(left: &NativeFile, right: &NativeFile) -> bool {
    let [left, right] =
        [left, right].map(|file| file.relative_path.bytes().filter(|byte| !byte.is_ascii_digit()));
    left.eq(right)
}

/// Removes the hash that a wheel repair tool adds to `file_name`, as in `libcudart-c64a25f3.so.12`.
pub(super) fn remove_name_hash(file_name: &str) -> String {
    let stem_length = file_name.find(['-', '.']).unwrap_or(file_name.len());
    let extension_index = file_name.find(".so").or(file_name.rfind('.')).unwrap_or(file_name.len());
    [&file_name[..stem_length], &file_name[extension_index..]].concat()
}

pub(super) fn is_cuda_library(file_name: &str) -> bool {
    // Most libraries are rejected before the table is searched.
    let stem = file_name.trim_prefix("lib");
    ["cu", "nv", "nccl", "npp", "mathdx"].iter().any(|prefix| stem.starts_with(prefix))
        && find_library_spec(&remove_name_hash(file_name)).is_some()
}

pub(super) fn is_torch_library(file_name: &str) -> bool {
    let stem = file_name.strip_circumfix("lib", ".so").or(file_name.strip_suffix(".dll"));
    let suffix = stem.and_then(|stem| stem.strip_prefix("torch").or(stem.strip_prefix("c10")));
    matches!(suffix, Some("" | "_cpu" | "_cuda" | "_cuda_cpp" | "_cuda_cu" | "_python"))
}

/// Finds a word such as `cu12`, `cuda124` or `cuda12x` in `text`.
pub(super) fn find_named_cuda(text: &str) -> Option<Version> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric());
    words.rev().find_map(|word| {
        let digits = word.strip_prefix("cuda").or(word.strip_prefix("cu"))?;
        parse_cuda_version(digits.starts_with(char::is_numeric).then_some(digits)?)
    })
}

/// Finds the torch release in `text`, which contains `torch28`, `torch2.8` or `pt28`.
pub(super) fn find_named_torch(text: &str) -> Option<Version> {
    let mut matches = text.match_indices("torch").chain(text.match_indices("pt"));
    matches.find_map(|(index, prefix)| {
        let is_word_start = !text[..index].ends_with(char::is_alphabetic);
        let suffix = text[index + prefix.len()..].strip_prefix('2').filter(|_| is_word_start)?;
        Some(Version::new(&[2, Version::leading(suffix.trim_prefix('.'))?.major()]))
    })
}

/// Whether `file` is one of several builds for different torch releases, and is not for `torch`.
fn is_named_for_other_torch(file: &NativeFile, torch: Option<&Version>) -> bool {
    find_named_torch(&file.relative_path)
        .is_some_and(|named| torch.is_none_or(|torch| !named.agrees_with(torch)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_versions_in_names() {
        let format =
            |version: Option<Version>| version.map_or_default(|version| version.to_string());
        for (text, cuda, torch) in [
            ("bitsandbytes/libbitsandbytes_cuda124.so", "12.4", ""),
            ("cudf-cu12", "12", ""),
            ("addon/libaddon_torch210-cuda.so", "", "2.10"),
            ("cu12torch2.8cxx11abitrue", "12", "2.8"),
            ("pt28cu126", "", "2.8"),
            ("script2.so/cute3/libtorchcodec_core4.so", "", ""),
        ] {
            assert_eq!(format(find_named_cuda(text)), cuda, "{text}");
            assert_eq!(format(find_named_torch(text)), torch, "{text}");
        }
    }

    #[test]
    fn recognizes_renamed_cuda_libraries() {
        for name in
            ["libcudart-c64a25f3.so.12.3.101", "libnvjpeg.4a0b5c81.so.13", "cublas64_12.dll"]
        {
            assert!(is_cuda_library(name), "{name}");
        }
        for name in ["libcurl.so.4", "libcudf.so", "cu", "nv-", ""] {
            assert!(!is_cuda_library(name), "{name}");
        }
    }
}
