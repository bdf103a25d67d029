//! Plans the entries of a symlink prefix.

use cudascout_core::Origin;
use cudascout_core::{
    Version,
    host::{Host, HostPath, Os, Platform},
    inventory::{Component, Installation},
    select::ComponentCandidate,
    store::HOST_COMPILER_DIRECTORY,
    tables::{
        components::{self, ComponentKind, LibraryName},
        sonames,
    },
};

use super::{
    BuildSet, CMAKE_STUB_DIRECTORY, Entries, Entry, pkg_config,
    stub::{self, DRIVER_LIBRARIES, DriverLibrary},
};

/// nvcc reads `nvcc.profile` from the directory that it was started in, so this one makes it use the prefix.
const PROFILE: &str = r#"TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"#;
const CCCL_IN_PROFILE: &str =
    "SYSTEM_INCLUDES += \"-isystem\" \"$(TOP)/include/cccl\" $(_SPACE_)\n";

/// Returns the `nvcc.profile` of a toolkit with the standard layout. `has_cccl_directory` and
/// `has_own_compiler` say whether it has `include/cccl` and [`HOST_COMPILER_DIRECTORY`].
pub fn format_nvcc_profile(has_cccl_directory: bool, has_own_compiler: bool) -> String {
    let mut profile = PROFILE.to_owned();
    profile.extend(has_cccl_directory.then_some(CCCL_IN_PROFILE));
    profile
        .extend(has_own_compiler.then(|| format!("PATH += $(TOP)/{HOST_COMPILER_DIRECTORY}:\n")));
    profile
}

/// Lists the path and the target of each symlink in `targets/<cpu>` of the standard layout for
/// `platform`. Meson searches only that directory.
pub fn list_target_links(platform: Platform) -> impl Iterator<Item = (String, &'static str)> {
    let cpus = platform.list_possible_cpus();
    let name = cpus.iter().flat_map(|cpu| cpu.get_cuda_target_names()).next();
    name.into_iter().flat_map(|name| {
        [("include", "../../include"), ("lib", "../../lib64")]
            .map(|(directory, target)| (format!("targets/{name}/{directory}"), target))
    })
}

/// Returns the path, in the standard layout, of the import library for the file `path`, if that is
/// the main DLL of a library.
pub fn get_import_library_path(path: &str) -> Option<String> {
    let name = LibraryName::parse(path.strip_prefix("bin/")?.rsplit('/').next()?)?;
    name.find_spec()
        .filter(|_| name.os == Os::Windows)
        .map(|_| format!("lib/x64/{}.lib", name.stem))
}

/// The file name prefixes of the toolkit's headers and libraries, for directories shared with other software.
#[rustfmt::skip]
const TOOLKIT_FILE_PREFIXES: &[&str] = &[
    "cuda", "cubla", "cufft", "cufile", "culibos", "cupti", "curand", "cusolver", "cusparse", "cucomplex", "cub", "cccl", "nv", "npp",
    "crt", "thrust", "sm_", "device_", "driver_", "host_", "math_", "surface_", "texture_", "vector_", "builtin_types", "channel_descriptor",
    "common_functions", "cooperative_groups", "library_types", "mma.h", "fatbinary", "generated_",
];

/// The file name prefixes of each add-on library.
const ADD_ON_FILE_PREFIXES: [(&str, &[&str]); 5] = [
    ("cudnn", &["cudnn"]),
    ("nccl", &["nccl"]),
    ("tensorrt", &["nvinfer", "nvonnx", "nvparsers", "nvcaffe", "nvuff"]),
    ("cutensor", &["cutensor"]),
    ("cusparselt", &["cusparselt"]),
];

fn starts_with_any(file: &str, prefixes: &[&str]) -> bool {
    let name = file.strip_prefix("lib").filter(|_| file != "library_types.h").unwrap_or(file);
    let has_prefix = |prefix: &&str| {
        name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    prefixes.iter().any(has_prefix)
}

pub(super) fn find_add_on(file: &str) -> Option<&'static str> {
    ADD_ON_FILE_PREFIXES
        .iter()
        .find(|(_, prefixes)| starts_with_any(file, prefixes))
        .map(|(name, _)| *name)
}

pub(super) fn plan_entries(host: &Host, build_set: &BuildSet<'_>) -> Vec<(String, Entry)> {
    let mut layout = Layout { host, entries: Entries::new() };
    build_set.add_ons.iter().for_each(|candidate| layout.link_add_on(candidate));
    layout.link_programs(build_set.toolkit);
    let own_compiler = build_set.toolkit.get_own_compiler_path();
    if let Some(compiler) =
        own_compiler.filter(|path| !build_set.omits_compiler && host.exists(path))
    {
        layout.add_link(HOST_COMPILER_DIRECTORY, &compiler.get_parent_or_root());
    }
    layout.link_toolkit_files(build_set.toolkit);
    if host.get_os() == Os::Linux {
        layout.add_unversioned_links(build_set);
        layout.add_generated_files();
        for library in &DRIVER_LIBRARIES {
            layout.add_driver_stub(build_set.toolkit, library);
        }
        let package_files = pkg_config::create_package_files(build_set, &layout.entries);
        layout.entries.extend(package_files);
    } else {
        layout.add_import_libraries();
    }
    layout.entries.into_iter().collect()
}

struct Layout<'a> {
    host: &'a Host,
    entries: Entries,
}

impl Layout<'_> {
    /// Links `entry_path` to `target`. The first file at a path is kept, and directories are merged.
    fn add_link(&mut self, entry_path: &str, target: &HostPath) {
        let child_prefix = format!("{entry_path}/");
        let is_expanded = self
            .entries
            .range(child_prefix.clone()..)
            .next()
            .is_some_and(|(other, _)| other.starts_with(&child_prefix));
        let previous = match self.entries.get(entry_path) {
            Some(Entry::Link(previous)) => Some(self.host.to_absolute_path(previous)),
            _ => None,
        };
        // Directory symlinks need privileges on Windows, so directories are always expanded there.
        let may_merge = is_expanded || previous.is_some() || self.host.get_os() == Os::Windows;
        if !(may_merge && self.host.is_dir(target)) {
            if !is_expanded {
                self.entries
                    .entry(entry_path.to_owned())
                    .or_insert_with(|| Entry::Link(target.to_string()));
            }
            return;
        }
        if let Some(previous) = previous {
            if self.host.is_same_file(&previous, target) || !self.host.is_dir(&previous) {
                return;
            }
            self.entries.remove(entry_path);
            self.link_contents(entry_path, &previous, |_| true);
        }
        self.link_contents(entry_path, target, |_| true);
    }

    fn link_contents(
        &mut self,
        entry_path: &str,
        directory: &HostPath,
        is_included: impl Fn(&str) -> bool,
    ) {
        for name in self.list_file_names(directory).into_iter().filter(|name| is_included(name)) {
            self.add_link(&format!("{entry_path}/{name}"), &directory.join(&name));
        }
    }

    fn list_file_names(&self, directory: &HostPath) -> Vec<String> {
        let mut names = self.host.list_directory(directory).unwrap_or_default().to_vec();
        names.retain(|name| !name.starts_with("__init__.") && name != "__pycache__");
        names.sort();
        names
    }

    fn link_libraries(&mut self, directory: &HostPath, is_included: impl Fn(&str) -> bool) {
        for name in self.list_file_names(directory).into_iter().filter(|name| is_included(name)) {
            let extension =
                name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
            let entry_path = match (self.host.get_os(), extension.as_deref()) {
                (Os::Windows, Some("dll")) => "bin",
                (Os::Windows, Some("lib")) => "lib/x64",
                (Os::Linux, Some(_)) if name.starts_with("lib") => "lib64",
                _ => continue,
            };
            self.add_link(&format!("{entry_path}/{name}"), &directory.join(&name));
        }
    }

    fn link_add_on(&mut self, candidate: &ComponentCandidate<'_>) {
        let component = candidate.component;
        let has_dedicated_directory = candidate.installation.cuda.is_none()
            && !matches!(candidate.installation.origin, Origin::System | Origin::Conda);
        let belongs_to_add_on = |file: &str| match find_add_on(component.path.get_file_name()) {
            None if !has_dedicated_directory => starts_with_any(file, &[&component.name]),
            add_on => find_add_on(file) == add_on,
        };
        let major =
            |file: &str| LibraryName::parse(file)?.parse_version().map(|version| version.major());
        // An unversioned symlink may point to another major version in the same directory.
        let is_this_major = |file: &str| {
            !file.ends_with(".so")
                && major(file)
                    .zip(major(component.path.get_file_name()))
                    .is_none_or(|(file_major, selected)| file_major == selected)
        };
        for directory in [Some(&component.path), component.link_library.as_ref()]
            .into_iter()
            .flatten()
            .map(HostPath::get_parent_or_root)
        {
            self.link_libraries(&directory, |file| {
                belongs_to_add_on(file)
                    && (is_this_major(file) || file == component.path.get_file_name())
            });
        }
        if let Some(directory) = &component.include_dir {
            self.link_contents("include", directory, belongs_to_add_on);
        }
    }

    fn link_programs(&mut self, toolkit: &Installation) {
        let is_shared = matches!(toolkit.origin, Origin::System | Origin::Conda);
        let is_tool = |file: &str| {
            let name = file.trim_end_matches(".exe");
            ["crt", "__nvcc_device_query", "nvcc.profile"].contains(&name)
                || components::find_by_name(name)
                    .is_some_and(|spec| spec.kind == ComponentKind::Tool)
        };
        for directory in &toolkit.directories.programs {
            match directory.strip_suffix("nvvm/bin") {
                Some(_) => self.add_link("nvvm", &directory.get_parent_or_root()),
                None => self.link_contents("bin", directory, |file| {
                    (!is_shared || is_tool(file)) && find_add_on(file).is_none()
                }),
            }
        }
        if let Some(libdevice) = toolkit
            .find_usable_component("libdevice")
            .filter(|_| !self.entries.contains_key("nvvm"))
        {
            self.add_link(
                &format!("nvvm/libdevice/{}", libdevice.path.get_file_name()),
                &libdevice.path,
            );
        }
    }

    fn link_toolkit_files(&mut self, toolkit: &Installation) {
        let major = toolkit.cuda.as_ref().map(Version::major);
        // The wheels of different CUDA major versions share directories.
        let is_for_other_major = |file: &str| {
            let release_range =
                file.contains(".so.").then(|| sonames::find_release_range(file)).flatten();
            release_range.zip(major).is_some_and(|(release_range, major)| {
                major < release_range.start().major()
                    || (major > release_range.end().major() && major <= 13)
            })
        };
        let is_included = |directory: &HostPath, file: &str| {
            let is_shared = matches!(toolkit.origin, Origin::System | Origin::Conda)
                && directory.strip_suffix("targets/*/*").is_none();
            (!is_shared || starts_with_any(file, TOOLKIT_FILE_PREFIXES))
                && find_add_on(file).is_none()
                && !file.starts_with("libnvidia-")
        };
        let sort_target_directories_first = |directories: &[HostPath]| {
            let mut directories = directories.to_vec();
            directories.sort_by_key(|directory| directory.strip_suffix("targets/*/*").is_none());
            directories
        };
        for directory in sort_target_directories_first(&toolkit.directories.headers) {
            self.link_contents("include", &directory, |file| is_included(&directory, file));
        }
        for directory in sort_target_directories_first(&toolkit.directories.libraries) {
            // A RUNPATH into the prefix must never resolve libcuda.
            let is_driver = |file: &str| file.starts_with("libcuda.so");
            self.link_libraries(&directory, |file| {
                is_included(&directory, file)
                    && !is_driver(file)
                    && !(toolkit.origin == Origin::Pip && is_for_other_major(file))
            });
            self.link_contents("lib64/stubs", &directory.join("stubs"), |_| true);
            // Newer wheels install CCCL's CMake packages in a directory from which they find no headers.
            for packages in
                [directory.join("cmake"), directory.get_parent_or_root().join("cccl/lib/cmake")]
            {
                self.link_contents("lib64/cmake", &packages, |name| {
                    ["cccl", "cub", "libcudacxx", "thrust"].contains(&name)
                });
            }
        }
    }

    /// Adds the `libNAME.so` symlinks that `-lNAME` needs and that wheels omit.
    fn add_unversioned_links(&mut self, build_set: &BuildSet<'_>) {
        let selected = build_set
            .add_ons
            .iter()
            .map(|candidate| candidate.component)
            .chain(build_set.toolkit.find_usable_component("cudart"));
        let selected =
            selected.map(|component: &Component| component.path.get_file_name().to_owned());
        let present = self
            .entries
            .keys()
            .filter_map(|entry_path| entry_path.strip_prefix("lib64/"))
            .filter(|file| !file.contains('/'));
        let files: Vec<_> = selected.chain(present.map(str::to_owned)).collect();
        for file in files {
            let Some(name) = LibraryName::parse(&file).filter(|name| !name.suffix.is_empty())
            else {
                continue;
            };
            if let Some(entry) = self.entries.get(&format!("lib64/{file}")).cloned() {
                self.entries.entry(format!("lib64/lib{}.so", name.stem)).or_insert(entry);
            }
        }
    }

    /// Adds the `NAME.lib` files that wheels omit.
    fn add_import_libraries(&mut self) {
        let missing = Vec::from_iter(self.entries.iter().filter_map(|(dll_path, entry)| {
            let (Entry::Link(dll), path) = (entry, get_import_library_path(dll_path)?) else {
                return None;
            };
            let is_present = self.entries.keys().any(|other| other.eq_ignore_ascii_case(&path));
            (!is_present).then(|| (path, Entry::ImportLibrary(dll.clone())))
        }));
        self.entries.extend(missing);
    }

    fn add_generated_files(&mut self) {
        self.entries.insert("lib".to_owned(), Entry::Link("lib64".to_owned()));
        // For `-dlto`, nvlink loads `nvvm/lib64/libnvvm.so`, which the wheels install in `lib`.
        if let Some(library) = self.entries.get("lib64/libnvvm.so").cloned()
            && let Some(Entry::Link(nvvm)) = self.entries.get("nvvm")
            && let nvvm = self.host.to_absolute_path(nvvm)
            && !self.host.exists(&nvvm.join("lib64"))
        {
            self.entries.remove("nvvm");
            self.link_contents("nvvm", &nvvm, |_| true);
            self.entries.insert("nvvm/lib64/libnvvm.so".to_owned(), library);
        }
        let target_links = list_target_links(self.host.get_platform());
        self.entries.extend(target_links.map(|(path, target)| (path, Entry::Link(target.into()))));
        for (file, empty) in [
            ("libnvToolsExt.so", "/* NVTX 3 needs no library. */\n"),
            ("libnvptxcompiler_static.a", "!<arch>\n"),
        ] {
            if !self.entries.contains_key(&format!("lib64/{file}")) {
                self.entries.insert(
                    format!("{CMAKE_STUB_DIRECTORY}/{file}"),
                    Entry::Text(empty.to_owned()),
                );
            }
        }
        if self.entries.contains_key("bin/nvcc") {
            let has_cccl = self.entries.keys().any(|path| path.starts_with("include/cccl"));
            let has_compiler = self.entries.contains_key(HOST_COMPILER_DIRECTORY);
            let profile = Entry::Text(format_nvcc_profile(has_cccl, has_compiler));
            self.entries.insert("bin/nvcc.profile".to_owned(), profile);
        }
    }

    /// Adds a link-time stub of `library` if the toolkit has its header but no stub.
    fn add_driver_stub(&mut self, toolkit: &Installation, library: &DriverLibrary) {
        let DriverLibrary { header_name, link_name, .. } = library;
        let entry_path = format!("lib64/stubs/{link_name}");
        let generated_stub = toolkit.directories.headers.iter().find_map(|directory| {
            let header = directory.join(header_name);
            let size = self.host.read_metadata(&header).ok()?.len();
            stub::find_c_compiler(self.host, &header).map(|_| Entry::DriverStub { size, header })
        });
        if let Some(entry) = generated_stub {
            self.entries.entry(entry_path.clone()).or_insert(entry);
        }
        if self.entries.contains_key(&entry_path) {
            // The linker looks for the stub by its SONAME when it resolves a library that depends on it.
            let link = Entry::Link(format!("../{link_name}"));
            self.entries.insert(format!("lib64/stubs/soname/{link_name}.1"), link);
        }
    }
}
