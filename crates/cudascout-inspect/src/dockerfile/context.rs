//! Maps a path in a stage to the file of the build context that `COPY` or a bind mount put there.

use cudascout_core::host::Host;
use cudascout_python::project::ProjectPath;

use super::{
    shell::join_path,
    words::{Budget, UNKNOWN},
};

/// The cost in a [`Budget`] of comparing a path with one copy.
const COMPARISON_COST: usize = 64;

/// The files that a stage has from the build context, latest last.
#[derive(Clone, Debug, Default)]
pub struct CopiedFiles {
    /// Each path in the stage, with its source.
    copies: Vec<(String, ProjectPath)>,
}

impl CopiedFiles {
    /// Records `COPY source destination`. `destination` is absolute, and `is_directory` is whether it
    /// was written with a final `/`.
    pub fn add_copy(
        &mut self,
        host: &Host,
        context: &ProjectPath,
        source: &str,
        destination: &str,
        is_directory: bool,
    ) {
        let source = join_path("/", source);
        let sources = match source.contains('*') {
            true => (host.glob(&context.path, &source[1..]).iter())
                .map(|path| {
                    context.join(
                        path.as_str()
                            .trim_prefix(context.path.as_str())
                            .trim_start_matches(['/', '\\']),
                    )
                })
                .collect(),
            false => vec![context.join(&source[1..])],
        };
        for source in sources {
            let name = source.path.get_file_name();
            if host.is_dir(&source.path) {
                self.copies.push((destination.to_owned(), source));
                continue;
            }
            // Without a final `/`, the destination is a directory if it exists in the image.
            self.copies.push((join_path(destination, name), source.clone()));
            self.copies.extend((!is_directory).then(|| (destination.to_owned(), source)));
        }
    }

    pub fn get_copy_count(&self) -> usize {
        self.copies.len()
    }

    /// Removes all but the first `count` copies, as the end of a bind mount does.
    pub fn truncate_copies(&mut self, count: usize) {
        self.copies.truncate(count);
    }

    /// Finds the source of `path`, which is relative to `directory` in the stage. For a directory
    /// that only has single files from the context, it is the directory of the latest.
    pub fn locate_path(
        &self,
        host: &Host,
        budget: &Budget,
        directory: &str,
        path: &str,
    ) -> Option<ProjectPath> {
        budget.charge_bytes(self.copies.len() * COMPARISON_COST).then_some(())?;
        let path = Some(join_path(directory, path)).filter(|path| !path.contains(UNKNOWN))?;
        let find_source = |(destination, source): &(String, ProjectPath)| {
            let tail = path.strip_prefix(destination.trim_end_matches('/'))?;
            let tail = if tail.is_empty() { tail } else { tail.strip_prefix('/')? };
            Some(source.join(tail)).filter(|source| host.exists(&source.path))
        };
        let find_directory = |(destination, source): &(String, ProjectPath)| {
            (join_path(destination, "..") == path && host.is_file(&source.path))
                .then(|| source.get_parent())
        };
        let mut copies = self.copies.iter().rev();
        copies.clone().find_map(find_source).or_else(|| copies.find_map(find_directory))
    }
}

/// Selects the build context of `dockerfile`: its directory or one of the next two above it,
/// whichever has the most of the `sources` of its `COPY` instructions.
pub fn infer_context(host: &Host, dockerfile: &ProjectPath, sources: &[&str]) -> ProjectPath {
    let get_parent = |directory: &ProjectPath| {
        let display_path = directory.display_path.trim_end_matches(['/', '\\']);
        let has_name = !matches!(display_path.rsplit(['/', '\\']).next(), Some("" | "." | ".."));
        let directory = ProjectPath { display_path: display_path.to_owned(), ..directory.clone() };
        (!host.exists(&directory.path.join(".git")))
            .then(|| if has_name { directory.get_parent() } else { directory.join("..") })
    };
    let count_sources = |directory: &ProjectPath| {
        let sources = sources.iter().map(|source| source.trim_prefix("./").trim_start_matches('/'));
        sources.filter(|source| !host.glob(&directory.path, source).is_empty()).count()
    };
    let is_docker_directory = |directory: &ProjectPath| {
        let name = directory.path.get_file_name().to_ascii_lowercase();
        ["docker", "dockerfiles", ".devops", ".devcontainer"].contains(&&*name)
    };
    let candidates = std::iter::successors(Some(dockerfile.get_parent()), get_parent).take(3);
    candidates
        .min_by_key(|directory| {
            (std::cmp::Reverse(count_sources(directory)), is_docker_directory(directory))
        })
        .unwrap_or_else(|| dockerfile.get_parent())
}
