//! Reads the sources of CMake cache entries: `-D`, `CMakeCache.txt`, `-C` and a toolchain file.

use crate::check::setting::Setting;

use cudascout_core::host::HostPath;

use super::lexer::{Call, read_calls};
use crate::check::{command_line::SettingLocation, reader::CommandReader, setting::CacheEntries};

/// The size limit of a value in a file. No path or architecture list is longer.
const MAX_VALUE_SIZE: usize = 16 << 10;

pub const FRESH_FLAG: &str = "--fresh";

/// Splits `text`, `NAME=VALUE` or `NAME:TYPE=VALUE`, into the name and the offset of the value.
pub fn split_definition(text: &str) -> Option<(&str, usize)> {
    let equals_index = text.find('=')?;
    Some((text[..equals_index].split(':').next()?.trim(), equals_index + 1))
}

/// Parses each `-D` of the command line.
pub fn parse_definitions(reader: CommandReader<'_>) -> CacheEntries {
    let positions =
        reader.list_arguments().filter_map(|(index, word)| match word.strip_prefix("-D")? {
            "" => Some((index + 1, 0)),
            _ => Some((index, 2)),
        });
    let parse_definition = |(index, start): (usize, usize)| {
        let (name, value_start) =
            split_definition(&reader.command_line.words.get(index)?[start..])?;
        let mut setting = reader.get_word_setting(name, index, start + value_start)?;
        // CMake removes trailing whitespace, and single quotes around a value.
        let value = setting.value.trim_end();
        setting.value = value.strip_circumfix('\'', '\'').unwrap_or(value).to_owned();
        Some((name.to_owned(), setting))
    };
    positions.filter_map(parse_definition).collect()
}

pub fn create_definition_location(name: &str) -> SettingLocation {
    SettingLocation::for_new_word(&format!("-D{name}="))
}

/// Returns `--fresh -Dname=`. A configured directory accepts another compiler only with an empty
/// cache, and when an older CMake deletes the cache itself, it also drops the command's other entries.
pub fn create_fresh_location(name: &str) -> SettingLocation {
    SettingLocation::NewWords(vec![FRESH_FLAG.to_owned(), format!("-D{name}=")])
}

/// Creates the entry `name` that `file` defines, and that `-D` overrides.
pub fn create_file_entry(
    reader: CommandReader<'_>,
    name: &str,
    value: &str,
    file: &str,
) -> Option<(String, Setting)> {
    if value.len() <= MAX_VALUE_SIZE {
        let setting = Setting::new(name, value, create_definition_location(name));
        return Some((name.to_owned(), setting.with_source_file(file)));
    }
    if is_cuda_setting(name) || name == "PATH" {
        let cause = "its value exceeds the size limit of 16 KiB";
        reader.report_unchecked_setting(name, format!("{name} in {file}"), cause);
    }
    None
}

/// Whether the check may use a cache entry or variable of this `name`.
fn is_cuda_setting(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["CUDA", "CUDNN", "NCCL", "TENSORRT"].iter().any(|part| name.contains(part))
}

/// Reads the entries of `CMakeCache.txt` in `build_directory`.
pub fn read_cache(reader: CommandReader<'_>, build_directory: &HostPath) -> CacheEntries {
    const HOST_COMPILER: &str = "CMAKE_CUDA_HOST_COMPILER";
    let text =
        reader.read_optional_file(&build_directory.join("CMakeCache.txt")).unwrap_or_default();
    let parse_entry = |line: &str| {
        let (name, start) = split_definition(line)?;
        create_file_entry(reader, name, line[start..].trim_start(), "CMakeCache.txt")
    };
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', '/']));
    let mut entries: CacheEntries = lines.filter_map(parse_entry).collect();
    // The compiler's version, and a host compiler from `CUDAHOSTCXX`, are only in this file. Each
    // CMake version that has configured the directory has its own.
    let cmake_version = ["MAJOR", "MINOR", "PATCH"].map(|part| {
        entries.get(&format!("CMAKE_CACHE_{part}_VERSION")).map(|setting| setting.value.as_str())
    });
    let version_prefix = Vec::from_iter(cmake_version.into_iter().flatten()).join(".");
    let pattern = format!("CMakeFiles/{version_prefix}*/CMakeCUDACompiler.cmake");
    let compiler_files = reader.get_host().map(|host| host.glob(build_directory, &pattern));
    if let Some(compiler_file) = compiler_files.unwrap_or_default().last() {
        let mut compiler_entries = CacheEntries::new();
        apply_calls(reader, compiler_file, &mut compiler_entries, |_| {});
        entries.extend(compiler_entries.into_iter().filter(|(name, setting)| {
            [HOST_COMPILER, "CMAKE_CUDA_COMPILER_VERSION"].contains(&name.as_str())
                && !setting.value.is_empty()
        }));
    }
    entries.retain(|_, setting| !setting.value.is_empty() && !setting.value.ends_with("NOTFOUND"));
    for (name, setting) in &mut entries {
        setting.is_cached = true;
        match name.as_str() {
            "CMAKE_CUDA_COMPILER" | HOST_COMPILER => setting.location = create_fresh_location(name),
            "CUDA_CUDART" => setting.location = SettingLocation::Flag(FRESH_FLAG),
            _ => {}
        }
    }
    entries
}

/// Applies the `set` calls of a script that always run, and whose values are literal. Any other
/// call that may change a CUDA setting is reported as `not-checked`.
pub fn apply_script(reader: CommandReader<'_>, path: &HostPath, entries: &mut CacheEntries) {
    apply_calls(reader, path, entries, |call| {
        let location = format!("{path}:{}", call.line_number);
        reader.report_unchecked_file_part(
            path,
            location,
            "only an unconditional `set` of a literal is evaluated",
        );
    });
}

fn apply_calls(
    reader: CommandReader<'_>,
    path: &HostPath,
    entries: &mut CacheEntries,
    on_skipped: impl Fn(&Call),
) {
    for call in read_calls(reader, path) {
        let Some((name, rest)) = call.arguments.split_first() else { continue };
        if call.command != "set"
            || !call.is_unconditional
            || !call.is_literal
            || name.starts_with("ENV{")
        {
            let is_relevant = match &*call.command {
                "include" => true,
                "set" | "unset" => is_cuda_setting(name),
                "list" | "string" => rest.first().is_some_and(|name| is_cuda_setting(name)),
                _ => false,
            };
            if is_relevant {
                on_skipped(&call);
            }
            continue;
        }
        let cache_index = rest.iter().position(|word| word == "CACHE");
        let value = rest[..cache_index.unwrap_or(rest.len())].join(";");
        let Some((name, setting)) = create_file_entry(reader, name, &value, path.get_file_name())
        else {
            continue;
        };
        // A plain variable hides a cache entry, and `FORCE` replaces one.
        if cache_index.is_none() || rest.last().is_some_and(|word| word == "FORCE") {
            entries.insert(name, setting.pin_to_file());
        } else {
            entries.entry(name).or_insert(setting);
        }
    }
}
