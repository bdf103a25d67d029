//! The version, CUDA release and defects of a library file.

use std::io;

use super::wheel::find_wheel;
use crate::{
    Version,
    formats::{Binary, BinaryError},
    host::{Host, HostPath, Os},
    inventory::FileDefect,
    tables::{
        components::{ComponentKind, ComponentSpec, LibraryName},
        sonames,
    },
};

#[derive(Clone, Default)]
pub struct LibraryMetadata {
    pub version: Option<Version>,
    /// The CUDA release that the library was built for.
    pub cuda: Option<Version>,
    pub defect: Option<FileDefect>,
}

impl LibraryMetadata {
    fn from_version(version: Option<Version>) -> Self {
        Self { version, ..Self::default() }
    }
}

/// The version of a library, and the CUDA release that it was built for.
pub type LibraryVersions = (Option<Version>, Option<Version>);

/// Opens the program or library at `path`, or returns its defect.
pub fn open_binary(host: &Host, path: &HostPath) -> Result<Binary, FileDefect> {
    let file = host.open_file(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            FileDefect::Broken("it is a link to a file that does not exist".to_owned())
        }
        _ => FileDefect::Broken(format!("it cannot be read: {error}")),
    })?;
    Binary::parse(file).map_err(|error| match error {
        BinaryError::UnknownFormat => FileDefect::NotBinary,
        _ => FileDefect::Broken(error.to_string()),
    })
}

/// Reads the metadata of the `spec` library at `canonical_path`, which may be a dangling symlink.
pub fn read_metadata(
    host: &Host,
    spec: &ComponentSpec,
    canonical_path: &HostPath,
) -> LibraryMetadata {
    host.get_or_read(spec.name, canonical_path, || parse_library(host, spec, canonical_path))
}

fn parse_library(host: &Host, spec: &ComponentSpec, canonical_path: &HostPath) -> LibraryMetadata {
    let binary = match open_binary(host, canonical_path) {
        Ok(binary) => binary,
        Err(defect) => {
            return LibraryMetadata { defect: Some(defect), ..LibraryMetadata::default() };
        }
    };
    let mut metadata = match spec.name {
        "cudnn" => read_cudnn_metadata(host, canonical_path, &binary),
        "nccl" => read_nccl_metadata(&binary).unwrap_or_default(),
        // In cuBLAS and the other libraries, the description may have the toolkit's version.
        "cudart" | "nvrtc" => LibraryMetadata::from_version(binary.read_description_version()),
        _ if spec.stem.starts_with("nvinfer") => {
            LibraryMetadata::from_version(read_tensorrt_version(&binary))
        }
        _ => LibraryMetadata::default(),
    };
    if spec.kind == ComponentKind::AddOn {
        let read_resource_version =
            || binary.read_file_version().filter(|version| version.parts()[..2] != [6, 14]);
        let infer_cuda_from_imports =
            || binary.read_linkage().needed.iter().find_map(|name| infer_cuda_from_file_name(name));
        metadata.version = metadata.version.or_else(|| Some(read_resource_version()?.truncated(3)));
        metadata.cuda = metadata.cuda.or_else(infer_cuda_from_imports);
    }
    if !host.get_platform().can_load(binary.get_platform()) {
        metadata.defect = Some(FileDefect::WrongPlatform(binary.get_platform()));
    }
    metadata
}

/// Reads the versions of the `spec` library at `canonical_path` from its content, its file name
/// or its wheel.
pub(crate) fn read_library_versions(
    host: &Host,
    spec: &ComponentSpec,
    canonical_path: &HostPath,
) -> LibraryVersions {
    let has_embedded_version = spec.kind == ComponentKind::AddOn || host.get_os() == Os::Windows;
    let metadata = match has_embedded_version {
        true => read_metadata(host, spec, canonical_path),
        false => LibraryMetadata::default(),
    };
    let file_version = (metadata.version)
        .or_else(|| LibraryName::parse(canonical_path.get_file_name())?.parse_version());
    let is_partial = file_version.as_ref().is_none_or(|version| version.parts().len() < 3);
    let wheel = canonical_path
        .ancestors()
        .find(|directory| is_partial && directory.has_file_name("nvidia"))
        .map(|directory| directory.get_parent_or_root())
        .and_then(|site_packages| find_wheel(host, &site_packages, spec, file_version.as_ref()));
    (wheel.map(|wheel| wheel.version.truncated(3)).or(file_version), metadata.cuda)
}

/// Returns the CUDA release or major version that ships `file_name`; `None` if several majors do.
pub fn infer_cuda_from_file_name(file_name: &str) -> Option<Version> {
    let releases = sonames::find_release_range(file_name)?;
    let (first, last) = (releases.start(), releases.end());
    (first.major() == last.major()).then(|| first.truncated(if first == last { 2 } else { 1 }))
}

/// The sub-libraries of cuDNN 8 or later.
struct CudnnSublibraries {
    directory: HostPath,
    major: u32,
    os: Os,
}

impl CudnnSublibraries {
    /// Returns the path of the sub-library named `v8_name` in cuDNN 8 and `v9_name` after it.
    fn get_path(&self, v8_name: &str, v9_name: &str) -> HostPath {
        let (name, major) = (if self.major == 8 { v8_name } else { v9_name }, self.major);
        self.directory.join(&match self.os {
            Os::Windows => format!("cudnn_{name}64_{major}.dll"),
            Os::Linux => format!("libcudnn_{name}.so.{major}"),
        })
    }

    /// Reads the major version of the cuBLAS that cuDNN opens, which is also that of its CUDA.
    fn read_cublas_major(&self, host: &Host) -> Option<Version> {
        let binary = open_binary(host, &self.get_path("ops_infer", "adv")).ok()?;
        let markers = match self.os {
            Os::Windows => ["cublasLt64_", "cublas64_"],
            Os::Linux => ["libcublasLt.so.", "libcublas.so."],
        };
        let parse_major = |text: &str| Some(Version::leading(text)?.truncated(1));
        markers.iter().find_map(|marker| binary.get_constant_data().find_after(marker, parse_major))
    }
}

/// From cuDNN 8 on, the main library (`binary`) only forwards calls, so the version constants are
/// read from a sub-library.
fn read_cudnn_metadata(host: &Host, canonical_path: &HostPath, binary: &Binary) -> LibraryMetadata {
    let major = LibraryName::parse(canonical_path.get_file_name())
        .and_then(|name| Some(name.parse_version()?.major()));
    let Some(major @ 8..) = major else {
        return read_cudnn_constants(binary, major).unwrap_or_default();
    };
    let sublibraries = CudnnSublibraries {
        directory: canonical_path.get_parent_or_root(),
        major,
        os: binary.get_platform().os,
    };
    let version_source = sublibraries.get_path("ops_infer", "graph");
    let Ok(sublibrary) = open_binary(host, &version_source) else {
        let Some(metadata) = read_cudnn_constants(binary, Some(major)) else {
            return LibraryMetadata::default();
        };
        let defect = (metadata.version.is_none())
            .then(|| FileDefect::MissingDependency(version_source.get_file_name().to_owned()));
        return LibraryMetadata { defect, ..metadata };
    };
    let metadata = read_cudnn_constants(&sublibrary, Some(major))
        .or_else(|| read_cudnn_constants(binary, Some(major)))
        .unwrap_or_default();
    let cuda = metadata.cuda.or_else(|| sublibraries.read_cublas_major(host));
    LibraryMetadata { cuda, ..metadata }
}

/// Reads the return values of cuDNN's two version functions; `None` if `binary` has neither.
fn read_cudnn_constants(binary: &Binary, expected_major: Option<u32>) -> Option<LibraryMetadata> {
    let [version_codes, cuda_codes] =
        binary.find_returned_constants(["cudnnGetVersion", "cudnnGetCudartVersion"]);
    version_codes.as_ref().or(cuda_codes.as_ref())?;
    let is_cuda_code =
        |code: &u32| (7000..40_000).contains(code) && code.is_multiple_of(10) && code % 1000 < 200;
    let version = (version_codes.into_iter().flatten())
        .filter(|code| (5000..1_000_000).contains(code))
        .map(Version::from_cudnn_code)
        .find(|version| expected_major.is_none_or(|major| version.major() == major));
    let cuda = cuda_codes.into_iter().flatten().find(is_cuda_code).map(Version::from_cuda_code);
    Some(LibraryMetadata { version, cuda, defect: None })
}

fn read_nccl_metadata(binary: &Binary) -> Option<LibraryMetadata> {
    binary.get_constant_data().find_after("NCCL version ", |text| {
        let (version, cuda) = text.split('\0').next()?.split_once("+cuda")?;
        let version = Some(Version::leading(version)?);
        Some(LibraryMetadata { version, cuda: Version::leading(cuda), defect: None })
    })
}

/// TensorRT encodes its version as cuDNN does: 8601 is 8.6.1 and 110400 is 11.4.0.
fn read_tensorrt_version(binary: &Binary) -> Option<Version> {
    let [codes] = binary.find_returned_constants(["getInferLibVersion"]);
    codes?.into_iter().find(|code| (4000..1_000_000).contains(code)).map(Version::from_cudnn_code)
}
