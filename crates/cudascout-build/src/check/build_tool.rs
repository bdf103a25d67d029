//! The build tools that have a reader.

/// A build tool whose command line and project files are parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildTool {
    Cmake,
    Nvcc,
    OnnxRuntime,
    Torch,
    Make,
    Meson,
    Cargo,
    /// `docker build` or an equivalent.
    ContainerEngine,
}

impl BuildTool {
    /// Returns the name in reports, which is also the value of `tool` in JSON.
    pub fn get_display_name(self) -> &'static str {
        match self {
            Self::Cmake => "CMake",
            Self::Nvcc => "nvcc",
            Self::OnnxRuntime => "ONNX Runtime's build",
            Self::Torch => "a PyTorch extension's build",
            Self::Make => "make",
            Self::Meson => "Meson",
            Self::Cargo => "cargo",
            Self::ContainerEngine => "a container image's build",
        }
    }
}
