//! How `run` passes the target architectures to a command, beyond the variables that `env` sets.

use cudascout_core::{
    ArchList, Syntax,
    arch::{Arch, ArchSetting},
    select::Selection,
};

use super::{ArchEffect, BuildEnvironment};
use crate::{
    check::{
        ArchCacheEntry, BuildTool, CommandLine, CommandPreview, SettingLocation,
        list_inherited_flags,
    },
    nvcc_options::{FLAG_VARIABLES, SINGLE_ARCH_OPTIONS},
};

#[derive(Debug)]
pub enum ArchInjection {
    Variable(String, String),
    /// Arguments to add to the command.
    Arguments {
        arguments: Vec<String>,
        /// The check must see the arguments. Otherwise they would only lengthen its fixes.
        is_checked: bool,
    },
    /// The wrapper adds the architectures. The check sees them as this value of a flag variable.
    Wrapper(String, String),
}

impl BuildEnvironment<'_> {
    /// `is_wrapped` tells whether the command's nvcc is the wrapper.
    pub fn inject_archs<'p>(
        &self,
        selection: &Selection<'_>,
        preview: &'p CommandPreview,
        command_line: &CommandLine,
        is_wrapped: bool,
    ) -> (ArchEffect<'p>, Option<ArchInjection>) {
        let explicit = preview.archs.as_deref().map(ArchEffect::Overridden);
        if let Some(entry) = &preview.arch_cache_entry {
            return self.inject_into_cache_entry(selection, entry, explicit);
        }
        if let Some(explicit) = explicit {
            return (explicit, None);
        }
        let is_nvcc = preview.tool == Some(BuildTool::Nvcc);
        let variable = preview.arch_flags_variable.or(is_nvcc.then_some(FLAG_VARIABLES[1]));
        let flags = variable.and_then(|name| self.get_default_flags(command_line, name));
        if let Some((name, flags)) = variable.zip(flags) {
            let value = self.append_to_variable(name, &flags);
            let injection = if is_wrapped {
                Some(ArchInjection::Wrapper(name.to_owned(), value))
            } else if name != FLAG_VARIABLES[1] {
                Some(ArchInjection::Variable(name.to_owned(), value))
            } else {
                let arguments = flags.split(' ').map(str::to_owned).collect();
                is_nvcc.then_some(ArchInjection::Arguments { arguments, is_checked: true })
            };
            if injection.is_some() {
                return (ArchEffect::UsedByTool, injection);
            }
        }
        match preview.tool {
            Some(BuildTool::Make | BuildTool::Cargo) | None => match is_wrapped {
                true => (ArchEffect::DefaultOnly, None),
                false => (ArchEffect::VariablesOnly, None),
            },
            Some(BuildTool::Cmake) if preview.is_configured => {
                (ArchEffect::AlreadyConfigured, None)
            }
            Some(BuildTool::Cmake) => (ArchEffect::VariablesOnly, None),
            _ if preview.may_override_torch_archs => (ArchEffect::DefaultOnly, None),
            _ => (ArchEffect::UsedByTool, None),
        }
    }

    /// Sets the CMake cache `entry`. A configured tree and a project's default override `CUDAARCHS`,
    /// and FindCUDA does not read it. `explicit` describes a list that the command already has.
    fn inject_into_cache_entry<'p>(
        &self,
        selection: &Selection<'_>,
        entry: &ArchCacheEntry,
        explicit: Option<ArchEffect<'p>>,
    ) -> (ArchEffect<'p>, Option<ArchInjection>) {
        let effect = if entry.is_final { ArchEffect::UsedByTool } else { ArchEffect::DefaultOnly };
        let Some(list) = &self.archs else { return (explicit.unwrap_or(effect), None) };
        // A tree's list is replaced only if `--gpu` or `--target` names a GPU that it is missing.
        let is_kept = |cached: &ArchSetting| {
            let contains_all = |cached_list: ArchList| {
                let contains = |required: &Arch| {
                    cached_list
                        .iter_targets()
                        .any(|target| target.arch.capability == required.capability)
                };
                list.get_archs().iter().all(contains)
            };
            selection.runtime_target.is_local
                || cached.to_arch_list(self.toolkit.get_toolkit_support()).is_some_and(contains_all)
        };
        if entry.cached_value.as_ref().is_some_and(is_kept) {
            return (explicit.unwrap_or(ArchEffect::AlreadyConfigured), None);
        }
        let value = list.spelt(entry.syntax).replace(' ', ";");
        let injection = match &entry.location {
            _ if entry.is_final && entry.cached_value.is_none() => None,
            SettingLocation::NewWords(arguments) => Some(ArchInjection::Arguments {
                arguments: vec![arguments.concat() + &value],
                is_checked: entry.cached_value.is_some(),
            }),
            SettingLocation::InVariable { name, prefix } => {
                let value = self.append_to_variable(name, &format!("{prefix}{value}"));
                Some(ArchInjection::Variable((*name).to_owned(), value))
            }
            _ => None,
        };
        (effect, injection)
    }

    /// Returns the value of the variable `name`, followed by `arguments`.
    fn append_to_variable(&self, name: &str, arguments: &str) -> String {
        let previous = self.machine.get_variable(name).unwrap_or_default();
        format!("{previous} {arguments}").trim_start().to_owned()
    }

    /// Returns nvcc's architecture flags, unless `command_line` or the flags in `variable` already have some.
    fn get_default_flags(&self, command_line: &CommandLine, variable: &str) -> Option<String> {
        let arguments = command_line.words.iter().map(String::as_str);
        let arguments =
            Vec::from_iter(arguments.chain(list_inherited_flags(self.machine, variable)));
        let is_single_arch = arguments
            .iter()
            .any(|argument| SINGLE_ARCH_OPTIONS.contains(&argument.trim_start_matches('-')));
        let list = self.archs.as_ref()?;
        let flags = match list.get_archs().first().filter(|_| is_single_arch) {
            Some(oldest) => format!("-arch=sm_{oldest}"),
            None => list.spelt(Syntax::Nvcc),
        };
        (ArchSetting::from_nvcc_arguments(&arguments) == Ok(ArchSetting::Unspecified))
            .then_some(flags)
    }
}
