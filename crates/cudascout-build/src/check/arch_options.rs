//! Chooses the CMake option that changes the architectures of a project.

use std::collections::BTreeSet;

use cudascout_core::{
    ArchList, Syntax,
    arch::{
        ArchSetting, Capability,
        project_options::{self, ProjectArchOption},
    },
};

use super::{
    command_line::{CommandLineEdit, SettingLocation},
    setting::{ARCHS_ENTRY, CacheEntries, Setting},
};

/// The cache entries that may set the architectures of a CMake project.
#[derive(Clone, Debug)]
pub struct ArchOptions {
    entries: CacheEntries,
    project_name: String,
    /// Returns where to write a new cache entry of the given name.
    create_location: fn(&str) -> SettingLocation,
}

/// How the value of a cache entry names architectures.
#[derive(Clone, Copy, Debug)]
enum EntrySyntax {
    Standard(Syntax),
    /// `75` or `sm_75`. Unless `is_list`, the entry may accept only one.
    Numbers {
        prefix: &'static str,
        is_list: bool,
    },
}

impl EntrySyntax {
    fn format_value(self, list: &ArchList) -> String {
        match self {
            Self::Standard(syntax) => list.spelt(syntax),
            Self::Numbers { prefix, is_list } => {
                let archs = list.get_archs().into_iter().take(if is_list { usize::MAX } else { 1 });
                Vec::from_iter(archs.map(|arch| format!("{prefix}{arch}"))).join(";")
            }
        }
    }
}

impl ArchOptions {
    pub fn new(
        entries: &CacheEntries,
        project_name: &str,
        create_location: fn(&str) -> SettingLocation,
    ) -> Self {
        let entries = (entries.iter().filter(|(name, _)| name.contains("ARCH")))
            .map(|(name, setting)| (name.clone(), setting.clone()));
        Self { entries: entries.collect(), project_name: project_name.to_owned(), create_location }
    }

    /// Adds the variables that have only a default in the project's file, as names and values.
    pub fn with_defaults(mut self, defaults: &[(String, String)]) -> Self {
        for (name, value) in defaults.iter().filter(|(name, _)| name.contains("ARCH")) {
            let setting = Setting::new(name, value, (self.create_location)(name));
            self.entries.entry(name.clone()).or_insert(setting);
        }
        self
    }

    pub fn get_value(&self, name: &str) -> Option<&str> {
        self.entries.get(name).map(|setting| setting.value.as_str())
    }

    fn find_project_option(&self) -> Option<&'static ProjectArchOption> {
        project_options::find_option(&self.project_name, |name| self.entries.contains_key(name))
    }

    fn is_top_level(&self, option: &ProjectArchOption) -> bool {
        option.project.eq_ignore_ascii_case(&self.project_name)
    }

    /// Returns the definitions that make a known project build `list`.
    pub fn create_project_definitions(&self, list: &ArchList) -> Option<Vec<(String, String)>> {
        let option = self.find_project_option().filter(|option| self.is_top_level(option))?;
        option.create_definitions(list, |name| self.get_value(name))
    }

    /// Returns the syntax of the entry `name`, if its value explains the `generated` list.
    fn find_effective_syntax(
        &self,
        name: &str,
        generated: &ArchList,
        required: &ArchList,
    ) -> Option<EntrySyntax> {
        let value = self.get_value(name)?;
        // The project has evidently ignored it.
        if name == ARCHS_ENTRY && value == required.spelt(Syntax::Cmake) {
            return None;
        }
        let prefix = ["sm_", "compute_"].into_iter().find(|prefix| value.starts_with(prefix));
        let numbers = prefix.map_or(value.to_owned(), |prefix| value.replace(prefix, ""));
        let explains_list = |syntax: &Syntax| match ArchSetting::parse(&numbers, *syntax) {
            Ok(ArchSetting::List(list)) => {
                collect_capabilities(generated).is_subset(&collect_capabilities(&list))
            }
            Ok(ArchSetting::Native | ArchSetting::All | ArchSetting::AllMajor) => true,
            _ => false,
        };
        let syntax = [Syntax::Cmake, Syntax::Torch].into_iter().find(explains_list)?;
        // A project may append plain numbers to `-arch=sm_`, and then accepts no `-real`.
        if name == ARCHS_ENTRY || !numbers.chars().all(|c| c.is_ascii_digit() || c == ';') {
            return Some(EntrySyntax::Standard(syntax));
        }
        let is_list = value.contains(';') || name.ends_with('S') || name.ends_with("LIST");
        Some(EntrySyntax::Numbers { prefix: prefix.unwrap_or_default(), is_list })
    }

    /// If an entry with one number controls the `generated` list, returns the argument that sets it
    /// to all of `required`. Whether the project accepts a list there is unknown.
    pub fn suggest_list_argument(
        &self,
        generated: &ArchList,
        required: &ArchList,
    ) -> Option<String> {
        let is_known = self.find_project_option().is_some()
            || self.find_effective_syntax(ARCHS_ENTRY, generated, required).is_some();
        let mut names = self.entries.keys().filter(|_| !is_known && required.get_archs().len() > 1);
        match names
            .find_map(|name| Some((name, self.find_effective_syntax(name, generated, required)?)))?
        {
            (name, EntrySyntax::Numbers { prefix, is_list: false }) => {
                let syntax = EntrySyntax::Numbers { prefix, is_list: true };
                Some(format!("-D{name}={}", syntax.format_value(required)))
            }
            _ => None,
        }
    }

    /// Returns the edits that replace the `generated` list by `required`. They are empty if no entry
    /// is known to control the list, or if the entries already have the required values.
    pub fn create_edits(&self, generated: &ArchList, required: &ArchList) -> Vec<CommandLineEdit> {
        let define_if_effective = |name: &str| {
            let syntax = self.find_effective_syntax(name, generated, required)?;
            Some(vec![(name.to_owned(), syntax.format_value(required))])
        };
        let definitions = (self.create_project_definitions(required))
            .or_else(|| define_if_effective(ARCHS_ENTRY))
            .or_else(|| {
                self.find_project_option()?
                    .create_definitions(required, |name| self.get_value(name))
            })
            .or_else(|| self.entries.keys().find_map(|name| define_if_effective(name)));
        let is_change = |(name, value): &(String, String)| self.get_value(name) != Some(value);
        let create_edit = |(name, value): (String, String)| {
            let location = self.entries.get(&name).map(|setting| setting.location.clone());
            CommandLineEdit::Set(location.unwrap_or((self.create_location)(&name)), value)
        };
        definitions.into_iter().flatten().filter(is_change).map(create_edit).collect()
    }
}

fn collect_capabilities(list: &ArchList) -> BTreeSet<Capability> {
    list.iter_targets().map(|target| target.arch.capability).collect()
}
