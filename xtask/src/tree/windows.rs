//! NVIDIA's files in their Windows layout.

use super::{Dll, Tree, encode_cuda_version, encode_cudnn_version, parse_version};

impl Tree {
    pub fn add_dll(&self, path: &str, dll: Dll<'_>) -> &Self {
        self.add_file(path, dll.to_bytes())
    }

    /// Adds a toolkit in the installer's layout, with its DLLs in the subdirectory `dlls` of
    /// `prefix`.
    pub fn add_windows_toolkit(&self, prefix: &str, version: &str, dlls: &str) -> &Self {
        let [major, minor, _] = parse_version(version);
        let banner = format!("Cuda compilation tools, release {major}.{minor}, V{version}");
        for tool in ["bin/nvcc", "bin/ptxas", "nvvm/bin/cicc"] {
            self.add_dll(
                &format!("{prefix}/{tool}.exe"),
                Dll { embedded_string: &banner, ..Dll::default() },
            );
        }
        self.add_file(&format!("{prefix}/nvvm/libdevice/libdevice.10.bc"), "BC")
            .add_file(&format!("{prefix}/include/crt/host_config.h"), "")
            .add_file(&format!("{prefix}/lib/x64/cudadevrt.lib"), "!<arch>\n")
            .add_file(&format!("{prefix}/lib/x64/cudart.lib"), "!<arch>\n")
            .add_runtime_headers(&format!("{prefix}/include"), version)
            .add_windows_runtime(&format!("{prefix}/{dlls}"), version)
    }

    pub fn add_windows_runtime(&self, directory: &str, version: &str) -> &Self {
        let number = match parse_version(version) {
            [major @ ..=10, minor, _] => major * 10 + minor,
            [11, ..] => 110,
            [major, ..] => major,
        };
        let description = format!("NVIDIA CUDA Runtime, Version {version} ");
        let file_version = Some([6, 14, 11, encode_cuda_version(version) as u16]);
        let runtime = Dll { file_version, description: &description, ..Dll::default() };
        self.add_dll(&format!("{directory}/cudart64_{number}.dll"), runtime)
    }

    /// cuDNN `version`, built for the toolkit `cuda`.
    pub fn add_windows_cudnn(&self, dlls: &str, headers: &str, version: &str, cuda: &str) -> &Self {
        let [major, minor, patch] = parse_version(version).map(|part| part as u16);
        let exports = [
            ("cudnnGetCudartVersion", encode_cuda_version(cuda)),
            ("cudnnGetVersion", encode_cudnn_version(version)),
        ];
        let versioned_dll = Dll { exports: &exports, ..Dll::default() };
        let main = format!("{dlls}/cudnn64_{major}.dll");
        self.add_cudnn_headers(headers, version);
        if major < 8 {
            return self.add_dll(&main, versioned_dll);
        }
        let part = if major == 8 { "ops_infer" } else { "graph" };
        self.add_dll(&main, Dll { file_version: Some([major, minor, patch, 1]), ..Dll::default() })
            .add_dll(&format!("{dlls}/cudnn_{part}64_{major}.dll"), versioned_dll)
    }

    /// `file_version` is the one that Windows shows, such as 32.0.15.6094 for driver 560.94.
    pub fn add_windows_driver(&self, file_version: [u16; 4]) -> &Self {
        let driver = Dll { file_version: Some(file_version), ..Dll::default() };
        self.add_dll("/Windows/System32/nvcuda.dll", driver)
    }
}
