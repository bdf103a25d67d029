//! Checks a set: it must compile and link a program, and pass the rules for the request.

#![expect(clippy::disallowed_methods, reason = "writes the proof's source file")]

use std::{fmt::Write, fs, path::Path};

use cudascout_core::{
    Certainty, Code, Diagnostic,
    diagnostic::Subject,
    host::{HostPath, Os},
    inventory::{Compiler, Component, Installation, Inventory},
    machine::Machine,
    request::{ExplicitPath, RuntimeTarget, ToolkitChoice},
    rules,
    select::{HostCompiler, Selection, find_compatible_compiler, list_missing_components},
    solver::GoalName,
    store::HOST_COMPILER_DIRECTORY,
};

use crate::{
    InstallError, error::IoContext, package::SetContents, process::run_captured,
    rule_catalog::PROOF_SKIPPED,
};

const PROOF_SOURCE: &str = "
__global__ void increment(int *value) { *value += 1; }

int main() {
    increment<<<1, 1>>>(nullptr);
    return cudaGetLastError();
}
";

/// The user's variables that would make the proof test something other than the set.
const COMPILER_VARIABLES: [&str; 4] =
    ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "COMPILER_PATH"];

/// The codes that are about a set and its target, rather than about the user's shell.
const SET_CODES: [Code; 8] = [
    Code::ToolkitIncomplete,
    Code::LibraryNotFound,
    Code::LibraryHeadersMissing,
    Code::LibraryVersionMismatch,
    Code::DriverTooOld,
    Code::ArchUnsupported,
    Code::HostCompilerMissing,
    Code::HostCompilerUnsupported,
];

/// Compiles a kernel with the set in `root`, and links it with each requested library. Returns a
/// warning if the set has no nvcc, or the machine no host compiler.
pub(crate) fn compile_proof(
    machine: &mut Machine,
    root: &HostPath,
    contents: &SetContents,
    output_directory: &Path,
    print_status: &dyn Fn(&str),
) -> Result<Option<Diagnostic>, InstallError> {
    examine_set(machine, root);
    let skip_proof = |reason: &str| {
        let message =
            format!("no test program was compiled with CUDA {}, because {reason}", contents.cuda);
        let subject = Subject::Toolkit(contents.cuda.to_string());
        Ok(Some(Diagnostic::new(&PROOF_SKIPPED, subject, message)))
    };
    let (inventory, os) = (&machine.inventory, machine.inventory.get_os());
    // A set without a toolkit supplements one of the same release.
    let find_other_toolkit = || {
        inventory.iter_toolkits().find(|toolkit| {
            toolkit.cuda.as_ref().is_some_and(|cuda| cuda.release() == contents.cuda)
                && !inventory.is_inactive(toolkit)
                && list_missing_components(toolkit).is_empty()
        })
    };
    let has_nvcc = |toolkit: &&Installation| toolkit.find_component("nvcc").is_some();
    let toolkit = inventory.find_installations_at(root).find(has_nvcc).or_else(find_other_toolkit);
    let nvcc = toolkit.and_then(|toolkit| toolkit.find_component("nvcc"));
    let (Some(toolkit), Some(Component { path: nvcc, .. }), Some(host)) =
        (toolkit, nvcc, &machine.host)
    else {
        return skip_proof("there is no nvcc");
    };
    let Some(compiler) = find_host_compiler(inventory, toolkit, root) else {
        return skip_proof("there is no host compiler that it supports");
    };
    if let Some(program) =
        [nvcc, &compiler.path].into_iter().find(|path| host.check_executable(path).is_err())
    {
        return skip_proof(&format!("the execution policy does not allow {program}"));
    }
    let mut command = host.create_command(nvcc).with_operation(format_args!("run {nvcc}"))?;
    command.current_dir(output_directory).envs(["TMPDIR", "TEMP"].map(|name| (name, ".")));
    for name in COMPILER_VARIABLES {
        command.env_remove(name);
    }
    command.args(["proof.cu", "-o", "proof", "-ccbin"]).arg(compiler.path.to_path_buf());
    if !toolkit.is_at(root) {
        command.arg("-I").arg(root.join("include").to_path_buf());
        let own_directory = root.join(if os == Os::Windows { "lib/x64" } else { "lib64" });
        for directory in [&own_directory].into_iter().chain(&toolkit.directories.libraries) {
            command.arg("-L").arg(directory.to_path_buf());
        }
    }
    let target = RuntimeTarget::new(inventory, &machine.request);
    let archs = target.create_arch_list(toolkit.get_toolkit_support()).get_archs();
    command.args(archs.first().map(|arch| format!("-arch=sm_{arch}")));
    // The linker would otherwise skip a library that the program does not call.
    command.args((os == Os::Linux).then_some("-Xlinker=--no-as-needed"));
    let mut source = String::new();
    for requirement in contents.parse_requirements() {
        let GoalName::Component(spec) = requirement.name else { continue };
        // `cublas_api.h` has the version macros, but CUDA 12 forbids including it directly.
        let header = if spec.header == "cublas_api.h" { "cublas_v2.h" } else { spec.header };
        if !header.is_empty() && host.exists(&root.join("include").join(header)) {
            let _ = writeln!(source, "#include <{header}>");
        }
        let link_library = match os {
            Os::Linux => format!("lib64/lib{}.so", spec.stem),
            Os::Windows => format!("lib/x64/{}.lib", spec.stem),
        };
        if spec.name != "cudart" && host.exists(&root.join(&link_library)) {
            command.arg(format!("-l{}", spec.stem));
        }
    }
    let source_path = output_directory.join("proof.cu");
    fs::write(&source_path, source + PROOF_SOURCE).with_path("write", &source_path)?;
    print_status(&format!("compiling a test program with {}", compiler.format_label()));
    run_captured(command).map(|()| None).map_err(|error| match error {
        InstallError::ProgramFailed { message, output } => InstallError::ProgramFailed {
            message: format!(
                "CUDA {} cannot build a test program with {compiler}: {message}",
                contents.cuda
            ),
            output,
        },
        error => error,
    })
}

/// Returns the compiler that `run` would select for `toolkit` with the set in `root`.
fn find_host_compiler<'a>(
    inventory: &'a Inventory,
    toolkit: &Installation,
    root: &HostPath,
) -> Option<&'a Compiler> {
    let own_compiler =
        inventory.compilers.as_ref()?.find_by_name(get_own_compiler_path(root).as_str());
    let default =
        HostCompiler::for_toolkit(inventory, toolkit, None).and_then(|compiler| compiler.resolved);
    let is_usable = |compiler: &&Compiler| {
        !compiler.is_c_only && compiler.find_incompatibility(inventory, toolkit).is_none()
    };
    own_compiler
        .or(default.filter(is_usable))
        .or_else(|| find_compatible_compiler(inventory, toolkit))
}

/// Repeats discovery, including the set in `root`.
fn examine_set(machine: &mut Machine, root: &HostPath) {
    machine.host.iter().for_each(|host| host.trust_path(root));
    machine.refresh_inventory(|scope| {
        scope.extra_paths = vec![root.clone()];
        scope.extra_compilers = vec![get_own_compiler_path(root).to_string()];
    });
}

fn get_own_compiler_path(root: &HostPath) -> HostPath {
    root.join(HOST_COMPILER_DIRECTORY).join("g++")
}

/// Examines the machine again, and returns the problems of the set in `root` for the request.
pub(crate) fn check_set(machine: &mut Machine, root: &HostPath) -> Vec<Diagnostic> {
    examine_set(machine, root);
    let path = ExplicitPath { setting: "--cuda".to_owned(), path: root.clone() };
    let mut request = machine.request.clone();
    if has_toolkit(machine, root) {
        request.toolkit = Some(ToolkitChoice::Path(path));
    }
    let selection = Selection::new(&machine.inventory, &request);
    // `run` replaces an unsuitable default compiler.
    let has_compiler = selection
        .toolkit
        .and_then(|set| find_host_compiler(&machine.inventory, set, root))
        .is_some();
    let mut diagnostics = rules::check_selection(&selection);
    diagnostics.retain(|diagnostic| {
        let code = diagnostic.rule.code;
        SET_CODES.contains(&code)
            && diagnostic.certainty != Certainty::Possible
            && !(has_compiler
                && matches!(code, Code::HostCompilerMissing | Code::HostCompilerUnsupported))
    });
    diagnostics
}

/// Describes the toolkit that the request selects, unless that is the set in `root`.
pub(crate) fn find_preferred_toolkit(machine: &Machine, root: &HostPath) -> Option<String> {
    let selection = machine.create_selection();
    let toolkit =
        selection.toolkit.filter(|toolkit| !toolkit.is_at(root) && has_toolkit(machine, root))?;
    Some(format!("{toolkit} ({})", selection.format_reason()?))
}

/// Whether the set in `root` is more than a supplement, which can have cuBLAS for its cuDNN.
fn has_toolkit(machine: &Machine, root: &HostPath) -> bool {
    machine.inventory.find_installations_at(root).any(|set| set.find_component("nvcc").is_some())
}
