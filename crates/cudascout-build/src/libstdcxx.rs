//! Compares a GCC with the system's libstdc++. A Python process uses that library for every
//! extension if one module has loaded it, whatever the RPATH of the others.

use std::env::consts::ARCH;

use cudascout_core::{
    Certainty, Diagnostic, Fix, diagnostic::Subject, host::Host, inventory::Compiler,
};

use crate::rule_catalog::RUN_COMPILER_NEWER_THAN_LIBSTDCXX;

/// Finds the last major version of GCC whose programs run with the libstdc++ of `host`. Returns
/// `None` if that is older than GCC 10, which current projects may not support.
pub fn find_newest_gcc(host: &Host) -> Option<u32> {
    let directories = [format!("/usr/lib/{ARCH}-linux-gnu"), "/usr/lib64".to_owned()];
    let library = directories.iter().find_map(|directory| {
        host.canonicalize(&host.to_absolute_path(directory).join("libstdc++.so.6")).ok()
    })?;
    match library.get_file_name().strip_prefix("libstdc++.so.6.0.")?.parse().ok()? {
        ..28_u32 => None,
        revision @ 28..=30 => Some(revision - 18),
        // Revision 31 is that of GCC 13.1, and too old for GCC 13.2.
        revision => Some(revision - 19),
    }
}

/// Reports a `compiler` of the store whose extensions may need a newer libstdc++ than `host` has.
pub(crate) fn check_extension_compiler(host: &Host, compiler: &Compiler) -> Option<Diagnostic> {
    let (major, max_major) = (compiler.version.as_ref()?.major(), find_newest_gcc(host)?);
    let prefix = host.canonicalize(&compiler.path).ok()?.get_parent_or_root().get_parent_or_root();
    (major > max_major).then(|| {
        let message = format!(
            "{} is newer than the system's libstdc++, so a Python extension may fail to import",
            compiler.format_label()
        );
        let subject = Subject::Compiler(compiler.path.to_string());
        Diagnostic::new(&RUN_COMPILER_NEWER_THAN_LIBSTDCXX, subject, message)
            .limit_certainty(Certainty::Likely)
            .with_evidence([
                "NumPy and torch load the system's copy, which lacks newer GLIBCXX versions",
            ])
            .with_fixes([
                Fix::instruct(format!("set host-compiler = \"gcc@{max_major}\" in cudascout.toml")),
                Fix::set_variable("LD_PRELOAD", prefix.join("lib/libstdc++.so.6").as_str())
                    .with_comment("for Python, on this machine"),
            ])
    })
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use cudascout_core::{Version, host::HostPath, inventory::CompilerFamily};

    use super::*;

    #[test]
    #[expect(clippy::disallowed_methods, reason = "creates the test's root directory")]
    fn reports_only_compiler_newer_than_system_library() {
        let root = tempfile::tempdir().unwrap();
        for path in ["usr/lib64/libstdc++.so.6.0.30", "gcc/bin/g++"] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).and(fs::write(path, "")).unwrap();
        }
        let link = root.path().join("usr/lib64/libstdc++.so.6");
        std::os::unix::fs::symlink("libstdc++.so.6.0.30", link).unwrap();
        let host = Host::from_root(root.path()).unwrap();
        let is_reported = |major| {
            let compiler = Compiler {
                path: HostPath::new("/gcc/bin/g++"),
                names: Vec::new(),
                family: CompilerFamily::Gcc,
                version: Some(Version::new(&[major, 1])),
                is_c_only: false,
                has_own_sysroot: true,
            };
            check_extension_compiler(&host, &compiler).is_some()
        };
        assert_eq!([11, 12, 13].map(is_reported), [false, false, true]);
    }
}
