//! Rules for the host compiler that the tool passes to nvcc.

use cudascout_core::{
    Certainty, Code,
    host::Os,
    inventory::Installation,
    rules,
    select::{HostCompiler, find_compatible_compiler},
};

use super::{BuildChecker, Problem};
use crate::{
    check::{
        build_tool::BuildTool,
        command_line::{CommandLineEdit, SettingLocation},
    },
    nvcc_options::FLAG_VARIABLES,
};

impl<'a> BuildChecker<'a> {
    /// Returns the host compiler that the nvcc of `toolkit` would use, if that is known.
    pub(super) fn find_host_compiler(&self, toolkit: &Installation) -> Option<HostCompiler<'a>> {
        let setting = self.config.host_compiler.as_ref();
        let origin = setting.map(|setting| setting.format_origin());
        let flag = origin.as_deref().zip(setting.map(|setting| setting.value.as_str()));
        let compiler = HostCompiler::for_toolkit(self.inventory, toolkit, flag)?;
        if self.config.uses_visual_studio {
            // MSBuild uses the newest toolset, regardless of `PATH`.
            let installed = &self.inventory.compilers.as_ref()?.all;
            let resolved = installed.iter().max_by_key(|compiler| &compiler.version);
            return Some(HostCompiler { resolved, setting: None, ..compiler });
        }
        // A snapshot records only the compilers that discovery found.
        let is_unrecorded = compiler.resolved.is_none() && setting.is_some() && self.is_snapshot();
        (!is_unrecorded).then_some(compiler)
    }

    /// Reports a host compiler that is missing, or that `toolkit` does not support.
    pub(super) fn check_host_compiler(&self, toolkit: &Installation) -> Option<Problem> {
        let os = self.inventory.get_os();
        let compiler = self.find_host_compiler(toolkit)?;
        let diagnostic = rules::compiler::check_host_compiler(self.inventory, toolkit, &compiler)?;
        let certainty = match diagnostic.rule.code {
            // A mounted image may get its compiler from a later layer or an environment module.
            Code::HostCompilerMissing
                if self.inventory.system.is_mounted
                    && os == Os::Linux
                    && compiler.setting.is_none()
                    && compiler.resolved.is_none() =>
            {
                Certainty::Possible
            }
            Code::HostCompilerUnsupported if self.is_version_check_disabled() => Certainty::Likely,
            _ => Certainty::Certain,
        };
        let diagnostic = diagnostic.limit_certainty(certainty);
        let Some(alternative) = find_compatible_compiler(self.inventory, toolkit) else {
            return Some(diagnostic.into());
        };
        let create_edit = |location| CommandLineEdit::Set(location, alternative.path.to_string());
        let edit = match (compiler.setting.as_deref(), &self.config.host_compiler) {
            (None, _) if os == Os::Windows => CommandLineEdit::WrapWithRun,
            (Some("NVCC_APPEND_FLAGS"), _) => create_edit(SettingLocation::for_last_ccbin()),
            (_, Some(setting)) => create_edit(setting.location.clone()),
            _ => create_edit(self.config.host_compiler_location.clone()),
        };
        // torch also applies nvcc's version limits to `CXX`.
        let torch_edit = (self.config.tool == Some(BuildTool::Torch) && os == Os::Linux)
            .then(|| create_edit(SettingLocation::Variable("CXX")));
        Some(Problem::new(
            diagnostic.with_evidence([format!("nvcc accepts {alternative}")]),
            [edit].into_iter().chain(torch_edit),
        ))
    }

    /// Whether nvcc skips its version check of the host compiler.
    fn is_version_check_disabled(&self) -> bool {
        let mut flags = FLAG_VARIABLES.iter().filter_map(|name| self.machine.get_variable(name));
        self.config.allows_any_compiler
            || flags.any(|flags| flags.contains("-allow-unsupported-compiler"))
    }
}
