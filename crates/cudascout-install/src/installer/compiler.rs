//! Adapts conda-forge's GCC to builds outside conda.
//!
//! That GCC sees only its own sysroot, an older glibc. Builds also use the system's libraries, link
//! objects from the system's compiler, and let CMake pass one compiler's library directories to
//! the other. A launcher script therefore links against the system's glibc, if that has development
//! files. It keeps the sysroot's headers first, since CUDA 12 conflicts with those of glibc 2.41.
//! If the system's GCC is not older, it also links against that libstdc++, and omits conda's RPATH.

#![expect(clippy::disallowed_methods, reason = "writes the store")]

use std::{env::consts::ARCH, fs, path::Path};

use cudascout_core::{
    Version,
    text::{self, quote_sh_argument},
};

use super::{UnpackedPackage, read_file, write_file};
use crate::{InstallError, error::IoContext};

/// The compiler drivers that get a launcher.
const DRIVERS: [&str; 2] = ["gcc", "g++"];

/// The compiler option, a macro definition, that makes the specs file omit conda's RPATH.
const SYSTEM_RUNTIME_OPTION: &str = "DCUDASCOUT_SYSTEM_RUNTIME";

/// Returns the name, in the `bin` of a compiler prefix, of the file that starts `program`.
pub(crate) fn format_program_name(program: &str) -> String {
    let infix = if DRIVERS.contains(&program) { "launcher-" } else { "" };
    format!("{ARCH}-conda-linux-gnu-{infix}{program}")
}

/// Adapts the GCC that `packages` have installed in `prefix`.
pub(super) fn adapt_compiler(
    prefix: &Path,
    packages: &[UnpackedPackage],
) -> Result<(), InstallError> {
    let paths = packages.iter().flat_map(|unpacked| &unpacked.paths);
    for path in paths.filter(|path| path.ends_with("/specs")) {
        edit_specs(prefix, &prefix.join(path))?;
    }
    let gcc = packages.iter().find(|unpacked| unpacked.package.name.starts_with("gxx_impl"));
    let version = gcc.and_then(|unpacked| Version::leading(&unpacked.package.version));
    let major = version.map_or(u32::MAX, |version| version.major());
    DRIVERS.into_iter().try_for_each(|driver| {
        let path = prefix.join("bin").join(format_program_name(driver));
        write_file(&path, &format_launcher(prefix, driver, major, "/usr"))?;
        #[cfg(unix)]
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .with_path("write", &path)?;
        Ok(())
    })
}

/// Formats the script that starts `driver` of `prefix`, a GCC of the version `major`. `usr` is the
/// directory of the system's libraries and headers.
///
/// With `__FINITE_MATH_ONLY__`, the sysroot's `math.h` calls functions that glibc 2.31 removed.
fn format_launcher(prefix: &Path, driver: &str, major: u32, usr: &str) -> String {
    let prefix = text::from_os(prefix);
    let prefix = quote_sh_argument(&prefix);
    format!(
        r#"#!/bin/sh
driver={prefix}/bin/{ARCH}-conda-linux-gnu-{driver}
runtime_options=
for directory in {usr}/lib*/gcc/{ARCH}*-linux*/[0-9]*; do
    version=${{directory##*/}}
    [ -e "$directory/crtbegin.o" ] && [ "${{version%%[!0-9]*}}" -ge {major} ] &&
        runtime_options="-L$directory -{SYSTEM_RUNTIME_OPTION}"
done
for directory in {usr}/lib/{ARCH}-linux-gnu {usr}/lib64; do
    [ -e "$directory/crt1.o" ] && exec "$driver" --sysroot=/ -B"$directory" $runtime_options \
        -isysroot {prefix}/{ARCH}-conda-linux-gnu/sysroot -U__FINITE_MATH_ONLY__ \
        -idirafter {usr}/local/include -idirafter {usr}/include/{ARCH}-linux-gnu \
        -idirafter {usr}/include "$@"
done
exec "$driver" "$@"
"#
    )
}

/// Edits GCC's specs file `path`, in which conda has inserted `prefix` as an RPATH: escapes it, and
/// makes it depend on [`SYSTEM_RUNTIME_OPTION`].
fn edit_specs(prefix: &Path, path: &Path) -> Result<(), InstallError> {
    let prefix = prefix.to_string_lossy();
    let escaped_prefix = prefix.replace('\\', "\\\\").replace(' ', "\\ ").replace('%', "%%");
    let specs = read_file(path)?.replace(&*prefix, &escaped_prefix);
    let rpath = format!("-rpath {escaped_prefix}/lib");
    // The file may be a hard link into the installer's cache.
    fs::remove_file(path).with_path("replace", path)?;
    write_file(path, &specs.replace(&rpath, &format!("%{{!{SYSTEM_RUNTIME_OPTION}:{rpath}}}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn gcc_reads_escaped_prefix_as_one_argument() {
        let directory = tempfile::tempdir().unwrap();
        let (prefix, path) = ("/my home/100%d", directory.path().join("specs"));
        fs::write(&path, format!("*link:\n+ -rpath {prefix}/lib\n\n")).unwrap();
        edit_specs(Path::new(prefix), &path).unwrap();
        let mut command = std::process::Command::new("g++");
        let output = command.args(["-###", "-lm", "-specs"]).arg(&path).output().unwrap();
        let commands = String::from_utf8(output.stderr).unwrap();
        assert!(commands.contains(&format!("-rpath \"{prefix}/lib\"")), "{commands}");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn launcher_keeps_sysroot_unless_system_has_start_files() {
        let directory = tempfile::tempdir().unwrap();
        let prefix = directory.path().join("it's $HOME");
        fs::create_dir_all(prefix.join("bin")).unwrap();
        let driver = prefix.join(format!("bin/{ARCH}-conda-linux-gnu-gcc"));
        std::os::unix::fs::symlink("/bin/echo", driver).unwrap();
        let run_launcher = || {
            let mut command = std::process::Command::new("sh");
            command.args(["-c", &format_launcher(&prefix, "gcc", 12, "."), "gcc", "a  b.c"]);
            String::from_utf8(command.current_dir(&directory).output().unwrap().stdout).unwrap()
        };
        assert_eq!(run_launcher(), "a  b.c\n");
        let add_file = |path: &str| {
            fs::create_dir_all(directory.path().join(path).parent().unwrap()).unwrap();
            fs::write(directory.path().join(path), "").unwrap();
        };
        add_file("lib64/crt1.o");
        add_file(&format!("lib/gcc/{ARCH}-redhat-linux/8/crtbegin.o"));
        let expected = format!("--sysroot=/ -B./lib64 -isysroot {}/", prefix.display());
        assert!(run_launcher().starts_with(&expected));
        add_file(&format!("lib64/gcc/{ARCH}-pc-linux-gnu/15.1.1/crtbegin.o"));
        assert!(run_launcher().contains(&format!("/15.1.1 -{SYSTEM_RUNTIME_OPTION} ")));
    }
}
