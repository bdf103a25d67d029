//! Python environments, and libraries that are distributed separately from the toolkit.

use super::{Tree, encode_cudnn_version, parse_version};

impl Tree {
    /// A virtual environment whose packages go in `lib/python3.12/site-packages`.
    pub fn add_venv(&self, prefix: &str) -> &Self {
        self.add_file(&format!("{prefix}/pyvenv.cfg"), "home = /usr/bin\n")
            .add_script(&format!("{prefix}/bin/python"), "")
            .add_script(&format!("{prefix}/bin/pip"), "")
            .add_directory(&format!("{prefix}/lib/python3.12/site-packages"))
    }

    /// Adds the `.dist-info` directory of `wheel`, such as `nvidia_cudnn_cu12-9.1.0.70`.
    pub fn add_dist_info(&self, site_packages: &str, wheel: &str) -> &Self {
        self.add_directory(&format!("{site_packages}/{wheel}.dist-info"))
    }

    /// Keeps each library in `directory` only as a regular file named by its SONAME, as in wheels.
    pub fn remove_library_symlinks(&self, directory: &str) -> &Self {
        let entries = std::fs::read_dir(self.resolve_path(directory)).unwrap();
        let names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        let count_version_parts = |name: &str| Some(name.split_once(".so")?.1.matches('.').count());
        for name in names.iter().filter(|name| count_version_parts(name) == Some(1)) {
            let path = format!("{directory}/{name}");
            self.add_file(&path, std::fs::read(self.resolve_path(&path)).unwrap());
        }
        for name in
            names.iter().filter(|name| count_version_parts(name).is_some_and(|count| count != 1))
        {
            self.remove_path(&format!("{directory}/{name}"));
        }
        self
    }

    /// NCCL `version`, built for the toolkit `cuda`.
    pub fn add_nccl(&self, libraries: &str, headers: &str, version: &str, cuda: &str) -> &Self {
        let source = format!("const char banner[] = \"NCCL version {version}+cuda{cuda}\";");
        self.add_version_header(&format!("{headers}/nccl.h"), "NCCL", version)
            .add_versioned_library(libraries, "nccl", version, &source)
    }

    pub fn add_tensorrt(&self, libraries: &str, headers: &str, version: &str) -> &Self {
        let source =
            format!("int getInferLibVersion(){{return {};}}", encode_cudnn_version(version));
        self.add_file(&format!("{headers}/NvInfer.h"), "#include \"NvInferVersion.h\"\n")
            .add_version_header(&format!("{headers}/NvInferVersion.h"), "NV_TENSORRT", version)
            .add_versioned_library(libraries, "nvinfer", version, &source)
    }

    /// A header that defines `PREFIX_MAJOR`, `PREFIX_MINOR` and `PREFIX_PATCH`.
    pub fn add_version_header(&self, path: &str, prefix: &str, version: &str) -> &Self {
        let lines = ["MAJOR", "MINOR", "PATCH"].into_iter().zip(parse_version(version));
        let lines = lines.map(|(name, number)| format!("#define {prefix}_{name} {number}\n"));
        self.add_file(path, lines.collect::<String>())
    }

    /// Adds the link-time stub of libcuda.
    pub fn add_stub_libcuda(&self, path: &str) -> &Self {
        self.add_library(path, "int cuInit(){return 34;}", &["-nostdlib"])
    }
}
