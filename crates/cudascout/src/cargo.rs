//! Prints the Cargo directives that link a library from a build script.

#![expect(
    clippy::disallowed_methods,
    reason = "reads the variables that Cargo gives a build script, and writes to its OUT_DIR"
)]

use std::{env, io, path::Path};

use cudascout_core::{
    Severity,
    host::{Cpu, Host, HostPath, Os, Platform},
    inventory::Origin,
    query::ComponentLocation,
    request::RequirementKind,
    tables::components::ComponentKind,
    text::escape_control_characters,
};

use crate::scout::{Error, Found, Scout, find_location};

const HOST_EXPECTATION: &str = "`Scout` examines a live or mounted host, never a snapshot";

impl Scout {
    /// Finds the library `name` for Cargo's target, as [`Self::find`] does, and prints the
    /// directives that link it.
    ///
    /// ```no_run
    /// // build.rs
    /// fn main() -> Result<(), cudascout::Error> {
    ///     cudascout::Scout::new().link("cudnn>=9")?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// The package's programs and tests get a RUNPATH entry for the library. Cargo reruns the
    /// script when the library, or a variable that affects the selection, changes.
    pub fn link(&self, name: &str) -> Result<Found, Error> {
        let (mut query, kind) = self.create_lookup_query(name)?;
        apply_cargo_target(query.get_host_mut().expect(HOST_EXPECTATION))?;
        let machine = query.discover_machine(|_| {});
        let host = machine.host.as_ref().expect(HOST_EXPECTATION);
        // Cargo sets `LD_LIBRARY_PATH` differently for each build script.
        for variable in host.list_accessed_variables() {
            if variable != "LD_LIBRARY_PATH" {
                println!("cargo::rerun-if-env-changed={variable}");
            }
        }
        let (location, findings) = find_location(&machine, kind)?;
        for finding in findings.iter().filter(|finding| finding.severity == Severity::Warning) {
            println!("cargo::warning={}", escape_control_characters(&finding.message));
        }
        for directive in create_link_directives(host, kind, &location)? {
            println!("cargo::{directive}");
        }
        Ok(Found::new(location, findings))
    }
}

/// Makes `host` search for the CPU of Cargo's target. Fails if the target has another OS.
fn apply_cargo_target(host: &mut Host) -> Result<(), Error> {
    if let Ok(arch) = env::var("CARGO_CFG_TARGET_ARCH") {
        host.set_cpu(Cpu::from_name(&arch));
    }
    let host_os = host.get_os();
    match env::var("CARGO_CFG_TARGET_OS") {
        Ok(target_os) if !target_os.eq_ignore_ascii_case(&host_os.to_string()) => {
            Err(Error::Input(format!(
                "the target OS is {target_os}, but the searched system is {host_os}; pass the target's sysroot to `Scout::root`"
            )))
        }
        _ => Ok(()),
    }
}

/// Converts `path` to the native path that the linker needs. Cargo reads lines of UTF-8.
fn format_native_path(host: &Host, path: &HostPath) -> Result<String, Error> {
    let native_path = host
        .to_native_path(path)
        .map_err(|error| Error::Input(format!("cannot read {path}: {error}")))?;
    let text = native_path.to_str().filter(|text| !text.contains(['\n', '\r']));
    text.map(str::to_owned).ok_or_else(|| {
        Error::Input(format!("cannot pass the path {path} to Cargo: it is not one line of UTF-8"))
    })
}

/// Writes the import library of `dll` to `OUT_DIR`, and returns its directory and file name.
#[cfg(windows)]
fn generate_import_library(host: &Host, dll: &HostPath) -> io::Result<(String, String)> {
    use cudascout_core::formats::import_library::create_import_library;

    let directory = env::var("OUT_DIR").map_err(|_| io::Error::other("OUT_DIR is not set"))?;
    let file_name = format!("{}.lib", dll.get_file_name());
    let bytes = create_import_library(host.open_file(dll)?, dll.get_file_name())?;
    std::fs::write(Path::new(&directory).join(&file_name), bytes)?;
    Ok((directory, file_name))
}

/// The generator is not compiled on other systems, where few build scripts would use it.
#[cfg(not(windows))]
fn generate_import_library(_host: &Host, _dll: &HostPath) -> io::Result<(String, String)> {
    Err(io::Error::other(
        "that needs a Windows host; write NAME.lib beside the DLL with `cudascout find NAME --root ROOT --import-library FILE`",
    ))
}

/// Returns the directives, without `cargo::`, that link the library `kind` at `location`.
fn create_link_directives(
    host: &Host,
    kind: RequirementKind,
    location: &ComponentLocation,
) -> Result<Vec<String>, Error> {
    let is_static = match kind {
        _ if location.path.get_file_name().ends_with(".h") => {
            return Err(Error::Input(format!(
                "{kind} is header-only; `Scout::find` returns its path"
            )));
        }
        RequirementKind::Component(spec) if spec.is_shared_library() => false,
        RequirementKind::Component(spec)
            if spec.kind == ComponentKind::File && spec.name != "libdevice" =>
        {
            true
        }
        RequirementKind::Driver if host.get_os() == Os::Linux => false,
        _ => {
            return Err(Error::Input(format!(
                "{kind} is not a library that can be linked; `Scout::find` returns its path"
            )));
        }
    };
    let needs_import_library = host.get_os() == Os::Windows && !is_static;
    let library =
        (location.link_library.as_ref().filter(|_| needs_import_library)).unwrap_or(&location.path);
    let mut directory = format_native_path(host, &library.get_parent_or_root())?;
    let mut file_name = library.get_file_name().to_owned();
    let watched_path = Path::new(&directory).join(&file_name);
    if needs_import_library && location.link_library.is_none() {
        (directory, file_name) = generate_import_library(host, library).map_err(|error| {
            Error::Input(format!(
                "{library} has no import library, and none was generated: {error}"
            ))
        })?;
    }
    let link_kind = if is_static { "static" } else { "dylib" };
    let mut directives = vec![
        format!("rerun-if-changed={}", watched_path.display()),
        format!("rustc-link-search=native={directory}"),
        // The full file name is needed: wheels have no `libNAME.so`, and another copy may have one.
        format!("rustc-link-lib={link_kind}:+verbatim={file_name}"),
    ];
    let is_native = !host.is_mounted() && host.get_platform() == Platform::for_current_process();
    if host.get_os() == Os::Linux && !is_static && is_native && location.origin != Origin::System {
        // `-Wl,` would split a path at its commas.
        directives.push("rustc-link-arg=-Xlinker".to_owned());
        directives.push(format!("rustc-link-arg=-rpath={directory}"));
    }
    Ok(directives)
}
