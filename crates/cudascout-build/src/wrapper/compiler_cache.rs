//! Keeps ccache and sccache from returning an object that was compiled for other GPUs.
//!
//! Both hash the arguments that the wrapper receives, not those that it passes on. They also hash
//! the preprocessor's output, so a call from a cache includes a header that declares a name derived
//! from the policy and the real compiler.

#![expect(clippy::disallowed_methods, reason = "reads the name of the parent process")]

use std::{fs, io, os::unix::process::parent_id, path::PathBuf};

use super::{
    rewrite::ArchPolicy,
    state::{StateDirectory, WrapperSettings, hash_bytes},
};

pub fn is_called_by_cache() -> bool {
    fs::read(format!("/proc/{}/comm", parent_id())).is_ok_and(|name| name.ends_with(b"ccache\n"))
}

/// Creates the header for `policy` and the compiler of `settings`, and returns its path.
pub fn create_key_header(
    state: &StateDirectory,
    settings: &WrapperSettings,
    policy: &ArchPolicy,
) -> io::Result<PathBuf> {
    let key = hash_bytes(&serde_json::to_vec(&(settings, policy))?);
    // ccache's direct mode would skip the preprocessor. A time macro turns it off, and so does a
    // file that does not exist, for users who set `sloppiness = time_macros`.
    let header = format!(
        "/* __TIME__ */\n#line 1 \"/nonexistent/cudascout-cache-key\"\nextern int cudascout_cache_key_{key};\n"
    );
    Ok(state.store_content(header.as_bytes(), "h")?.0)
}
