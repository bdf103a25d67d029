//! Lists every distribution of an environment with its shared libraries, from its `RECORD`.

use std::{collections::HashSet, io, sync::OnceLock};

use cudascout_core::{formats::FileRange, host::HostPath, inventory::Package, parallel, text};
use memchr::memmem;

use super::site_packages::SitePackages;
use crate::{metadata::Requirement, source};

/// The largest real `RECORD` files have about 10 MB.
const MAX_RECORD_BYTES: u64 = 256 << 20;
/// A `RECORD` is read in chunks of this size, which exceeds the length of any line.
const RECORD_CHUNK_BYTES: usize = 64 << 10;
const MAX_SOURCE_BYTES: usize = 16 << 20;
/// The number of directories that are listed for a distribution without a `RECORD`.
const MAX_LISTED_DIRECTORIES: usize = 4096;

/// A shared library or extension module.
#[derive(Debug)]
pub(super) struct NativeFile {
    /// Its path as the `RECORD` has it, usually relative to `site-packages`.
    pub relative_path: String,
    pub size: u64,
}

impl NativeFile {
    pub fn get_file_name(&self) -> &str {
        self.relative_path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether a wheel repair tool copied it from another project, as `numpy.libs` shows.
    pub fn is_vendored(&self) -> bool {
        self.relative_path.contains(".libs/")
    }

    /// Whether its name is that of a module, which `import` loads, and not that of a library.
    pub fn is_extension_module(&self) -> bool {
        let name = self.get_file_name();
        name.contains(".cpython-")
            || name.ends_with(".abi3.so")
            || name.ends_with(".pyd")
            || (name.ends_with(".so") && name.starts_with('_'))
    }
}

pub(super) struct Distribution<'a> {
    pub site: &'a SitePackages<'a>,
    pub package: Package,
    dist_info: HostPath,
    pub files: Vec<NativeFile>,
    /// Its `RECORD` does not exist.
    pub lacks_record: bool,
    requirements: OnceLock<Vec<Requirement>>,
}

impl<'a> Distribution<'a> {
    fn read(site: &'a SitePackages<'a>, package: Package, dist_info: HostPath) -> Self {
        let path = dist_info.join("RECORD");
        let record = site.host.open_file(&path).and_then(FileRange::from_file);
        let lacks_record =
            record.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        let files = match site.host.record_error(&path, record.and_then(parse_record)) {
            Some(files) => files,
            // Debian's packages have no `RECORD`.
            None => list_module_files(site, &package.name.replace('-', "_")),
        };
        Self { site, package, dist_info, files, lacks_record, requirements: OnceLock::new() }
    }

    pub fn get_path(&self, file: &NativeFile) -> HostPath {
        self.site.directory.join(&file.relative_path)
    }

    /// Returns its `Requires-Dist` fields, which are read on first use.
    pub fn get_requirements(&self) -> &[Requirement] {
        self.requirements.get_or_init(|| {
            let metadata = self.site.read_metadata_file(&self.dist_info.join("METADATA"));
            metadata.unwrap_or_default().requirements
        })
    }

    /// Whether it requires the distribution `name`, other than through an extra.
    pub fn has_requirement(&self, name: &str) -> bool {
        let mut requirements = self.get_requirements().iter();
        requirements.any(|requirement| requirement.name == name && !requirement.is_optional())
    }

    /// Whether its `RECORD` lists one of `relative_paths`.
    pub fn is_any_recorded(&self, relative_paths: &[&str]) -> bool {
        self.find_recorded_size(relative_paths).is_some()
    }

    /// Returns the size in the first line of its `RECORD` that has one of `relative_paths`, or 0
    /// if that line has none. It reads the whole file again.
    pub fn find_recorded_size(&self, relative_paths: &[&str]) -> Option<u64> {
        let record = self.read_record()?;
        let line = record.lines().find(|line| {
            line.split_once(',').is_some_and(|(path, _)| relative_paths.contains(&path))
        })?;
        Some(line.rsplit(',').next()?.parse().unwrap_or(0))
    }

    /// Whether its Python code, or a distribution that it requires, may load CUDA's libraries
    /// before its extension module needs them.
    pub fn may_preload_libraries(&self, distributions: &Distributions<'_>) -> bool {
        let is_for_cuda = |name: &str| {
            ["cuda", "-cu1", "torch", "jax", "nvidia"].iter().any(|part| name.contains(part))
        };
        let is_loader = |Requirement { name, .. }: &Requirement| {
            !name.starts_with("nvidia-")
                && name != "cuda-toolkit"
                && distributions.find_by_name(name).is_some_and(|other| {
                    let mut indirect = other.get_requirements().iter();
                    is_for_cuda(name)
                        || indirect.any(|item| !item.is_optional() && is_for_cuda(&item.name))
                })
        };
        let is_loading_file = |path: &str| {
            (path.ends_with(".py") || path.ends_with(".pth"))
                && (self
                    .site
                    .host
                    .read_text(&self.site.directory.join(path), MAX_SOURCE_BYTES)
                    .ok())
                .is_none_or(|text| source::may_load_libraries(&text))
        };
        self.get_requirements().iter().any(is_loader)
            || self.read_record().is_none_or(|record| {
                record.lines().filter_map(|line| line.split(',').next()).any(is_loading_file)
            })
    }

    /// Lists the Python files that its `RECORD` has, and that are not empty there.
    pub fn list_source_files(&self) -> Vec<String> {
        let record = self.read_record().unwrap_or_default();
        let entries = record.lines().filter_map(|line| line.trim_end().split_once(".py,"));
        let entries =
            entries.filter(|(_, fields)| !fields.ends_with(",0") && !fields.ends_with(','));
        entries.map(|(stem, _)| format!("{stem}.py")).collect()
    }

    fn read_record(&self) -> Option<String> {
        self.site.host.read_text(&self.dist_info.join("RECORD"), MAX_RECORD_BYTES as usize).ok()
    }

    fn find_file(&self, file_name: &str) -> Option<HostPath> {
        let files = self.files.iter();
        files
            .filter(|file| file.get_file_name().eq_ignore_ascii_case(file_name))
            .map(|file| self.get_path(file))
            .find(|path| self.site.host.is_file(path))
    }
}

/// The distributions of an environment, with one entry for each name.
pub(super) struct Distributions<'a>(pub Vec<Distribution<'a>>);

impl<'a> Distributions<'a> {
    /// Reads the distributions in `sites`. Of several with one name, the first site's installed one counts.
    pub fn read(sites: &'a [SitePackages<'a>]) -> Self {
        let mut seen_names = HashSet::new();
        let mut entries = Vec::new();
        for site in sites {
            let mut packages = Vec::from_iter(site.iter_dist_infos());
            packages.sort_by(|(left, _), (right, _)| left.name.cmp(&right.name));
            packages.dedup_by(|later, earlier| {
                let is_duplicate = later.0.name == earlier.0.name;
                if is_duplicate && site.find_package(&later.0.name).as_ref() == Some(&later.0) {
                    std::mem::swap(later, earlier);
                }
                is_duplicate
            });
            packages.retain(|(package, _)| seen_names.insert(package.name.clone()));
            entries.extend(packages.into_iter().map(|entry| (site, entry)));
        }
        // Starting a thread takes as long as reading several distributions.
        let thread_count = if entries.len() > 32 { parallel::get_core_count() } else { 1 };
        Self(parallel::map_with_threads(thread_count, entries, |(site, (package, dist_info))| {
            Distribution::read(site, package, dist_info)
        }))
    }

    pub fn find_by_name(&self, name: &str) -> Option<&Distribution<'a>> {
        self.0.iter().find(|distribution| distribution.package.name == name)
    }

    /// Finds the library `file_name` in `dependent` or in a distribution that it requires, directly
    /// or not. A package loads such a library by its path before the code that links it.
    pub fn find_declared_library(
        &self,
        dependent: &Distribution<'a>,
        file_name: &str,
    ) -> Option<HostPath> {
        if let Some(path) = dependent.find_file(file_name) {
            return Some(path);
        }
        let providers = self.0.iter().filter_map(|distribution| {
            Some((distribution.package.name.as_str(), distribution.find_file(file_name)?))
        });
        let providers = Vec::from_iter(providers);
        // cuda-pathfinder searches every wheel.
        if providers.is_empty() || dependent.has_requirement("cuda-pathfinder") {
            return providers.into_iter().next().map(|(_, path)| path);
        }
        // A project can split its libraries into a wheel that its bindings do not declare.
        let project = dependent.package.name.split('-').next().filter(|word| *word != "nvidia");
        if let Some((_, path)) =
            providers.iter().find(|(name, _)| name.split('-').next() == project)
        {
            return Some(path.clone());
        }
        let (mut queue, mut index) = (vec![dependent], 0);
        while let Some(distribution) = queue.get(index) {
            for Requirement { name, .. } in distribution.get_requirements() {
                if let Some((_, path)) = providers.iter().find(|(provider, _)| provider == name) {
                    return Some(path.clone());
                }
                if !queue.iter().any(|visited| visited.package.name == *name) {
                    queue.extend(self.find_by_name(name));
                }
            }
            index += 1;
        }
        None
    }
}

fn is_native_file_name(name: &str) -> bool {
    let is_version_character = |character: char| character.is_ascii_digit() || character == '.';
    name.trim_end_matches(is_version_character).ends_with(".so")
        || name.ends_with(".dll")
        || name.ends_with(".pyd")
}

/// Parses the native files in `record`. It searches for their extensions, because few of the tens
/// of thousands of lines in an environment have one.
fn parse_record(record: FileRange) -> io::Result<Vec<NativeFile>> {
    if record.get_size() > MAX_RECORD_BYTES {
        let limit = MAX_RECORD_BYTES >> 20;
        return Err(io::Error::other(format!("it exceeds the size limit of {limit} MiB")));
    }
    let mut buffer = vec![0; RECORD_CHUNK_BYTES.min(record.get_size() as usize)];
    let (mut offset, mut files) = (0, Vec::new());
    while offset < record.get_size() {
        let mut chunk = record.read_into(offset, &mut buffer)?;
        if offset + (chunk.len() as u64) < record.get_size() {
            let end = memchr::memrchr(b'\n', chunk);
            chunk =
                &chunk[..=end.ok_or(io::Error::other("it contains a line that is too long"))?];
        }
        offset += chunk.len() as u64;
        let matches = [".so", ".dll", ".pyd"].into_iter().flat_map(|extension| {
            memmem::find_iter(chunk, extension)
                .map(|index| memchr::memrchr(b'\n', &chunk[..index]).map_or(0, |end| end + 1))
        });
        let line_starts = std::collections::BTreeSet::from_iter(matches);
        files.extend(line_starts.into_iter().filter_map(|start| {
            parse_record_line(&text::from_bytes(
                chunk[start..].split(|byte| *byte == b'\n').next()?,
            ))
        }));
    }
    Ok(files)
}

/// Parses `PATH,HASH,SIZE`. Returns `None` unless `PATH` is a native file.
fn parse_record_line(line: &str) -> Option<NativeFile> {
    let mut fields = line.trim().rsplitn(3, ',');
    let size = fields.next()?.parse().unwrap_or_default();
    let path = fields.nth(1)?.trim_prefix('\u{feff}').trim_matches('"');
    is_native_file_name(path).then(|| NativeFile { relative_path: path.replace('\\', "/"), size })
}

/// Lists the native files in and below the directory `module` of `site`.
fn list_module_files(site: &SitePackages<'_>, module: &str) -> Vec<NativeFile> {
    let mut directories = Vec::from_iter(site.has_entry(module).then(|| module.to_owned()));
    let mut files = Vec::new();
    for _ in 0..MAX_LISTED_DIRECTORIES {
        let Some(directory) = directories.pop() else { break };
        for name in site.host.list_directory_checked(&site.directory.join(&directory)).iter() {
            let relative_path = format!("{directory}/{name}");
            let path = site.directory.join(&relative_path);
            if is_native_file_name(name) {
                let size = site.host.read_metadata(&path).map_or(0, |file| file.len());
                files.push(NativeFile { relative_path, size });
            } else if !name.contains('.') && name != "__pycache__" && !site.host.is_symlink(&path) {
                directories.push(relative_path);
            }
        }
    }
    if !directories.is_empty() {
        let cause = format_args!("it has more than {MAX_LISTED_DIRECTORIES} directories");
        site.host.record_unchecked(&site.directory.join(module), cause);
    }
    files.sort_by(|left, right| left.relative_path.cmp(&right.relative_path));
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_only_native_files_from_record_lines() {
        for (line, expected) in [
            ("vllm/_C.abi3.so,sha256=abc,12\r", Some(("vllm/_C.abi3.so", 12))),
            ("\"a,b/libx.so.1.2\",sha256=abc,3", Some(("a,b/libx.so.1.2", 3))),
            ("a\\_C.pyd,,", Some(("a/_C.pyd", 0))),
            ("a/b.socket.py,sha256=abc,3", None),
            ("a/libx.so.debug,sha256=abc,3", None),
            ("libx.so", None),
        ] {
            let file = parse_record_line(line);
            assert_eq!(file.as_ref().map(|file| (&*file.relative_path, file.size)), expected);
        }
    }
}
