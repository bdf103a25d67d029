//! A mirror of a CUDA root whose nvcc is the wrapper. It is a whole root, since builds find headers
//! and libraries relative to nvcc.

use anyhow::{Context, Result};
use cudascout_core::{
    Origin,
    host::{Host, HostPath},
    tables::components::{self, ComponentKind},
};

use super::{BuildSet, Entry, Manifest, cache};
use crate::wrapper::{
    ROOT_NAME_PREFIX,
    state::{self, WrapperSettings},
};

impl BuildSet<'_> {
    /// Mirrors `root` in the cache, with a wrapper of `nvcc`, and returns the mirror's root. CMake
    /// caches record that path, so it depends only on `nvcc`.
    pub fn create_wrapper_root(
        &self,
        host: &Host,
        root: &HostPath,
        nvcc: &HostPath,
    ) -> Result<HostPath> {
        let program = host
            .get_current_executable()
            .context("the path of the cudascout program is unknown")?;
        let support = self.toolkit.get_toolkit_support().context("the CUDA version is unknown")?;
        let settings = WrapperSettings {
            format: state::SETTINGS_FORMAT,
            nvcc: nvcc.to_string(),
            fingerprint: state::read_fingerprint(&nvcc.to_path_buf()),
            cuda: support.cuda.clone(),
            capabilities: support.nvcc_capabilities.to_vec(),
        };
        let mut entries = vec![
            (state::SETTINGS_FILE.to_owned(), Entry::Text(serde_json::to_string(&settings)?)),
            ("bin/nvcc".to_owned(), Entry::Program(program.to_string())),
        ];
        for name in host.list_directory(root)?.iter() {
            if name != "bin" && !name.starts_with('.') {
                entries.push((name.clone(), Entry::Link(root.join(name).to_string())));
            }
        }
        // Without this file, Meson searches for the runtime's header, and follows no symlink.
        if let Some(cuda) = &self.toolkit.cuda
            && entries.iter().all(|(name, _)| name != "version.txt")
        {
            entries.push(("version.txt".to_owned(), Entry::Text(format!("CUDA Version {cuda}\n"))));
        }
        // The mirror's `bin` is first on `PATH`, where a system directory would shadow a venv.
        let is_mirrored = |name: &str| {
            self.toolkit.origin != Origin::System
                || components::find_by_name(name)
                    .is_some_and(|spec| spec.kind == ComponentKind::Tool)
        };
        let programs = nvcc.get_parent_or_root();
        for name in host.list_directory(&programs)?.iter() {
            if name != "nvcc" && is_mirrored(name) {
                entries.push((format!("bin/{name}"), Entry::Link(programs.join(name).to_string())));
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let installation_roots = match self.needs_toolkit_prefix() {
            true => self.list_installation_roots(),
            false => vec![root.clone()],
        };
        let manifest = Manifest { installation_roots, entries };
        let hash = state::hash_bytes(nvcc.as_str().as_bytes());
        cache::install_in_cache(host, &format!("wrappers/{ROOT_NAME_PREFIX}{hash}"), &manifest)
    }
}
