//! Writes output files.

#![expect(clippy::disallowed_methods, reason = "writes output files")]

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use super::stream::ignore_broken_pipe;

/// Replaces the file at `path` with `text` by an atomic rename, and keeps its permissions.
pub fn write_atomically(path: &Path, text: &str) -> io::Result<()> {
    tracing::debug!("writing {}", path.display());
    let metadata = fs::metadata(path).ok();
    // A rename would replace a device or a pipe, such as `/dev/stdout`.
    if metadata.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return ignore_broken_pipe(fs::write(path, text));
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    // `create_new` applies the umask, unlike tempfile's default. `fleet` skips hidden files.
    let mut file = tempfile::Builder::new()
        .prefix(".cudascout-")
        .make_in(path.parent().unwrap_or(&path), |name| fs::File::create_new(name))?;
    if let Some(metadata) = metadata {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.persist(&path).map(drop)?)
}
