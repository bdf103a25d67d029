//! The stable categories of findings.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($variant:ident $name:literal $meaning:literal)*) => {
        /// The kind of a finding. Its name is stable, and a retired one is never used again.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            /// Every code, with its name and meaning.
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$variant, $name, $meaning),)*];
        }
    };
}

codes! {
    HintInvalid "hint-invalid" "A variable or flag names a path that has no such installation."
    ToolkitNotFound "toolkit-not-found" "There is no CUDA toolkit, or none of the required version."
    ToolkitIncomplete "toolkit-incomplete" "The toolkit lacks what the job needs: nvcc, headers or libdevice."
    ToolkitMixed "toolkit-mixed" "nvcc, ptxas, headers, runtime, `CUDA_HOME`, `PATH` or a flag disagree on the version."
    LibraryNotFound "library-not-found" "A library is absent, or its file is damaged."
    LibraryHeadersMissing "library-headers-missing" "A library is present without its headers."
    LibraryVersionMismatch "library-version-mismatch" "A library is not the required version, or its header and binary differ."
    LibraryCudaMismatch "library-cuda-mismatch" "A library was built for another CUDA."
    LibraryNotOnLoaderPath "library-not-on-loader-path" "A library is installed in a directory that the loader does not search."
    LibraryShadowed "library-shadowed" "A wrong copy of a library is found first."
    WrongPlatform "wrong-platform" "A file was built for another processor or system."
    DriverMissing "driver-missing" "There is no NVIDIA driver, or it is incomplete."
    DriverTooOld "driver-too-old" "The driver does not support this CUDA."
    DriverNotReady "driver-not-ready" "The driver does not respond, or lacks a service such as Fabric Manager."
    DriverMismatch "driver-mismatch" "The kernel module and libcuda disagree."
    StubDriver "stub-driver" "The link-time stub of libcuda would be loaded."
    GpuHidden "gpu-hidden" "`CUDA_VISIBLE_DEVICES` or a container hides the GPU."
    ArchNotBuilt "arch-not-built" "There is no code that this GPU can run."
    ArchJitOnly "arch-jit-only" "There is only older PTX for this GPU."
    ArchUnsupported "arch-unsupported" "The toolkit or library cannot target this GPU or architecture."
    ArchUnspecified "arch-unspecified" "There is no architecture list, and no GPU to detect."
    ArchInvalid "arch-invalid" "An architecture list has the wrong syntax, such as `7.5` for CMake."
    PtxTooNew "ptx-too-new" "The driver cannot compile this PTX."
    HostCompilerUnsupported "host-compiler-unsupported" "nvcc cannot use this C++ compiler, glibc or STL."
    HostCompilerMissing "host-compiler-missing" "nvcc finds no C++ compiler."
    VsIntegrationMissing "vs-integration-missing" "Visual Studio lacks this toolkit's MSBuild files."
    BuildToolTooOld "build-tool-too-old" "CMake or another build tool is too old for this setting."
    FrameworkCpuOnly "framework-cpu-only" "A Python framework's build has no CUDA."
    FrameworkCudaMismatch "framework-cuda-mismatch" "A Python framework was built for another CUDA."
    SnapshotUnusable "snapshot-unusable" "A host of a fleet gave an error line or a broken record for its snapshot."
    Unrelated "unrelated" "The log's failure is not the CUDA set-up."
    CauseUnknown "cause-unknown" "The log shows a failure, and no cause that is known."
    InstallFailed "install-failed" "An installer failed; nothing was changed."
    NotChecked "not-checked" "An input, or part of one, was skipped, truncated or not understood."
    SettingInvalid "setting-invalid" "A variable or limit that CUDA software reads will make it fail."
    RequirementsConflict "requirements-conflict" "No set of packages satisfies the request."
    RpathNotPortable "rpath-not-portable" "A file meant for distribution has an absolute RPATH or RUNPATH outside the system directories."
}

impl Code {
    /// The name that reports and `--allow` use.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl FromStr for Code {
    type Err = ParseCodeError;

    fn from_str(text: &str) -> Result<Self, ParseCodeError> {
        let normalized = text.trim().to_ascii_lowercase().replace('_', "-");
        match Self::ALL.iter().min_by_key(|(_, name, _)| strsim::levenshtein(name, &normalized)) {
            Some((code, name, _)) if *name == normalized => Ok(*code),
            nearest => Err(ParseCodeError { nearest_name: nearest.map_or("", |row| row.1) }),
        }
    }
}

/// The text is not the name of a [`Code`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no finding has this code; the nearest is `{nearest_name}`")]
pub struct ParseCodeError {
    nearest_name: &'static str,
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
