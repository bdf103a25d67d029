//! Lists the files below a directory, following symlinks and visiting each target once.

use std::{collections::HashSet, io};

use cudascout_python::{STATE_DIRECTORY_NAME, UNDO_DIRECTORY_NAME};

use crate::{
    content::{Content, classify_content},
    input::{Location, UncheckedPath},
};

/// Returns the regular files below `root`, and the paths that could not be visited. A file or directory
/// with several names is listed under one that is not a symlink, if it has one.
pub fn walk_directory<'a>(root: &Location<'a>) -> (Vec<Location<'a>>, Vec<UncheckedPath>) {
    let host = root.host;
    let (mut files, mut unchecked) = (Vec::new(), Vec::new());
    let mut record_skipped = |location: Location<'_>, cause: &dyn ToString| {
        unchecked.push(UncheckedPath { path: location.display_path, cause: cause.to_string() });
    };
    let real_root = host.canonicalize(&root.path).unwrap_or_else(|_| root.path.clone());
    let (mut directories, mut symlinked_directories) = (vec![root.clone()], Vec::new());
    let mut visited = HashSet::new();
    while let Some(directory) = directories.pop().or_else(|| symlinked_directories.pop()) {
        let listing = host
            .canonicalize(&directory.path)
            .and_then(|real_path| Ok((host.list_directory(&real_path)?, real_path)));
        let (names, real_directory) = match listing {
            Ok(listing) => listing,
            Err(error) => {
                record_skipped(directory, &error);
                continue;
            }
        };
        if !visited.insert(real_directory.clone()) {
            continue;
        }
        let separator = if directory.path.as_str().starts_with('/') { '/' } else { '\\' };
        let parent = directory.display_path.trim_end_matches(['/', separator]);
        // The backups of `fix` are the files that it has replaced.
        let has_backups = directory.path.has_file_name(STATE_DIRECTORY_NAME);
        for name in names.iter().filter(|name| !(has_backups && *name == UNDO_DIRECTORY_NAME)) {
            let display_path = format!("{parent}{separator}{name}");
            let location = Location { path: directory.path.join(name), display_path, ..directory };
            let target = host
                .canonicalize(&location.path)
                .and_then(|real_path| Ok((host.read_metadata(&real_path)?, real_path)));
            let (metadata, real_path) = match target {
                Ok(target) => target,
                // A dangling or circular symlink contains nothing, unless its extension indicates code.
                Err(error) => {
                    let is_dangling = host.is_symlink(&location.path)
                        && error.kind() != io::ErrorKind::PermissionDenied;
                    if !is_dangling || classify_content(name, &[]) != Content::Other {
                        record_skipped(location, &error);
                    }
                    continue;
                }
            };
            let is_symlink = !real_path.is_same_path(&real_directory.join(name));
            if metadata.is_file() {
                files.push((is_symlink, real_path, location));
            } else if !metadata.is_dir() || real_path.is_same_path(&real_root) {
                // A device, pipe or socket stores no code, and the root is already being read.
            } else if !is_symlink {
                directories.push(location);
            } else if real_root.is_within(&real_path) {
                let cause =
                    format!("it is a symlink to {real_path}, which contains {}", root.display_path);
                record_skipped(location, &cause);
            } else {
                symlinked_directories.push(Location { path: real_path, ..location });
            }
        }
    }
    files.sort_by(|left, right| {
        (left.0, &left.2.display_path).cmp(&(right.0, &right.2.display_path))
    });
    files.retain(|(_, real_path, _)| visited.insert(real_path.clone()));
    (files.into_iter().map(|(.., location)| location).collect(), unchecked)
}
