//! Checks the host compiler and the Visual Studio integration of a toolkit.

use super::{FixBuilder, catalog, has_nvcc, is_nvcc_required};
use crate::{
    Certainty, Code, Diagnostic, Fix,
    diagnostic::Subject,
    host::Os,
    inventory::{Installation, Inventory, Origin},
    select::{HostCompiler, Selection, find_compatible_compiler},
    solver::GoalName,
};

/// Checks that the nvcc of `toolkit` can use `host_compiler`. The fixes only install packages,
/// because the way to select an installed compiler depends on the build tool.
pub fn check_host_compiler(
    inventory: &Inventory,
    toolkit: &Installation,
    host_compiler: &HostCompiler<'_>,
) -> Option<Diagnostic> {
    let HostCompiler { name, setting, resolved } = host_compiler;
    let create_diagnostic =
        |rule, message: String| Diagnostic::new(rule, Subject::Compiler(name.clone()), message);
    let diagnostic = match resolved {
        None => create_diagnostic(
            &catalog::HOST_COMPILER_NOT_FOUND,
            match setting {
                Some(_) => format!("the host compiler {name} does not exist"),
                None => format!("nvcc needs a C++ compiler, and `{name}` is not on PATH"),
            },
        ),
        Some(compiler) if compiler.is_c_only => create_diagnostic(
            &catalog::HOST_COMPILER_WITHOUT_CXX,
            format!("{compiler} cannot compile C++, which nvcc needs"),
        ),
        Some(compiler) => {
            let incompatibility = compiler.find_incompatibility(inventory, toolkit)?;
            let message = format!(
                "the host compiler is {}, but CUDA {} {}",
                compiler.format_label(),
                toolkit.cuda.as_ref()?.release(),
                incompatibility.reason
            );
            create_diagnostic(&catalog::HOST_COMPILER_INCOMPATIBLE, message)
                .limit_certainty(Certainty::certain_if(incompatibility.is_rejected_by_nvcc))
                .with_evidence([format!("nvcc would use {}", compiler.path)])
        }
    };
    let install = find_compatible_compiler(inventory, toolkit).is_none().then(|| {
        let store_fix = toolkit.cuda.as_ref().and_then(|cuda| {
            FixBuilder::for_inventory(inventory).install_in_store(GoalName::Gcc.into(), cuda)
        });
        store_fix.into_iter().chain(suggest_compiler_package(inventory, toolkit, host_compiler))
    });
    let source = setting.as_ref().map(|setting| format!("{setting} names {name}"));
    Some(diagnostic.with_evidence(source).with_fixes(install.into_iter().flatten()))
}

fn suggest_compiler_package(
    inventory: &Inventory,
    toolkit: &Installation,
    host_compiler: &HostCompiler<'_>,
) -> Option<Fix> {
    if inventory.get_os() == Os::Windows {
        return Some(Fix::run_command([
            "winget",
            "install",
            "Microsoft.VisualStudio.2022.BuildTools",
            "--override",
            "--passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended",
        ]));
    }
    let (fix_builder, nvcc) = (FixBuilder::for_inventory(inventory), toolkit.nvcc.as_ref()?);
    let max_gcc = (nvcc.compiler_limits.max_gcc)
        .filter(|_| host_compiler.resolved.is_some_and(|compiler| !compiler.is_c_only));
    let system_package = match max_gcc {
        // conda's compilers include the headers of an older glibc, which do not conflict.
        _ if !nvcc.glibc_conflicts.is_empty() || toolkit.origin == Origin::Conda => None,
        Some(major) if inventory.system.is_based_on("rhel") => {
            fix_builder.install_system_package("g++", &format!("gcc-toolset-{major}-gcc-c++"))
        }
        Some(major) => {
            fix_builder.install_system_package(&format!("g++-{major}"), &format!("gcc{major}-c++"))
        }
        None => fix_builder.install_system_package("g++", "gcc-c++"),
    };
    let conda_package = max_gcc.map_or("gxx".to_owned(), |major| format!("gxx={major}"));
    system_package.or_else(|| Some(fix_builder.install_conda_packages([conda_package])))
}

/// Checks the compilers that a build would use without further flags: nvcc's default, then the one
/// that CMake would pass from `CUDAHOSTCXX`.
pub(super) fn check_default_compilers(selection: &Selection<'_>) -> Vec<Diagnostic> {
    const CMAKE_VARIABLE: &str = "CUDAHOSTCXX";
    let inventory = selection.inventory;
    let Some(toolkit) = selection.toolkit else { return Vec::new() };
    let cmake_value = inventory.get_variable(CMAKE_VARIABLE).filter(|value| !value.is_empty());
    let compiler_diagnostic = std::iter::once(None)
        .chain(cmake_value.map(|value| Some((CMAKE_VARIABLE, value))))
        .filter_map(|flag| HostCompiler::for_toolkit(inventory, toolkit, flag))
        .find_map(|host_compiler| check_default_compiler(selection, toolkit, &host_compiler));
    let integration_diagnostic = check_visual_studio_integration(inventory, toolkit)
        .map(|diagnostic| diagnostic.limit_certainty(Certainty::Possible));
    compiler_diagnostic.into_iter().chain(integration_diagnostic).collect()
}

/// Extends [`check_host_compiler`] with fixes that work for any build tool.
fn check_default_compiler(
    selection: &Selection<'_>,
    toolkit: &Installation,
    host_compiler: &HostCompiler<'_>,
) -> Option<Diagnostic> {
    let (inventory, is_requested) = (selection.inventory, is_nvcc_required(selection.request));
    let mut diagnostic =
        check_host_compiler(inventory, toolkit, host_compiler)?.mark_requested(is_requested);
    let alternative = find_compatible_compiler(inventory, toolkit);
    let is_unlikely_to_compile = diagnostic.rule.code == Code::HostCompilerMissing
        && host_compiler.setting.is_none()
        && (toolkit.origin == Origin::Pip || inventory.system.is_mounted || alternative.is_some());
    if is_unlikely_to_compile && !is_requested {
        diagnostic = diagnostic.limit_certainty(Certainty::Possible);
    }
    let Some(alternative) = alternative else { return Some(diagnostic) };
    let select_alternative = match inventory.get_os() {
        Os::Windows => Fix::instruct("build from Visual Studio's x64 Native Tools prompt"),
        // Appended flags override every other setting, and every nvcc since 11.5 reads them.
        Os::Linux => Fix::set_variable("NVCC_APPEND_FLAGS", format!("-ccbin={}", alternative.path))
            .and_then(Fix::set_variable("CUDAHOSTCXX", &alternative.path)),
    };
    let variable = host_compiler.setting.as_deref().filter(|name| !name.ends_with("_FLAGS"));
    Some(
        diagnostic
            .with_evidence([format!("nvcc accepts {alternative}")])
            .with_fixes(variable.map(|name| Fix::set_variable(name, &alternative.path)))
            .with_fixes([Fix::wrap_in_run(), select_alternative]),
    )
}

/// Checks that a Visual Studio has the MSBuild files of `toolkit`. CMake's Visual Studio generators
/// need them, and CUDA's installer copies them only if Visual Studio is already installed.
pub fn check_visual_studio_integration(
    inventory: &Inventory,
    toolkit: &Installation,
) -> Option<Diagnostic> {
    let cuda = toolkit.cuda.as_ref()?.release();
    let visual_studios = &inventory.compilers.as_ref()?.visual_studios;
    let visual_studio = visual_studios.last()?;
    if toolkit.origin != Origin::Standalone
        || !has_nvcc(toolkit)
        || visual_studios.iter().any(|instance| instance.cuda_releases.contains(&cuda))
    {
        return None;
    }
    let files = toolkit.root.join("extras/visual_studio_integration/MSBuildExtensions/*");
    let copy_files = visual_studio.customizations_directory.as_ref().map(|directory| {
        Fix::run_command(["Copy-Item", files.as_str(), directory.as_str()])
            .with_comment("as administrator")
    });
    let use_ninja = Fix::set_variable("CMAKE_GENERATOR", "Ninja")
        .with_comment("in the x64 Native Tools prompt");
    let root = &visual_studio.root;
    let message = format!("Visual Studio at {root} lacks the MSBuild files of CUDA {cuda}");
    Some(
        Diagnostic::new(
            &catalog::MSBUILD_FILES_MISSING,
            Subject::Compiler(root.to_string()),
            message,
        )
        .with_evidence([
            "CMake's Visual Studio generators then fail with \"No CUDA toolset found\"",
        ])
        .with_fixes([use_ninja])
        .with_fixes(copy_files),
    )
}
