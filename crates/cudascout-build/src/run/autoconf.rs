//! Reads the `config.log` and `config.status` of a tree that Autoconf has configured.

use cudascout_core::{
    Certainty, Diagnostic, diagnostic::Subject, host::HostPath, rules::FixBuilder,
};
use cudascout_logs::find_component;

use super::{PreparedRun, missing::get_build_component};
use crate::{check::BuildTool, rule_catalog::AUTOCONF_COMPONENT_NOT_FOUND};

/// The largest real `config.log` files have a few megabytes.
const MAX_FILE_SIZE: usize = 64 << 20;
/// With these options, `configure` writes no `config.log`.
const QUERY_OPTIONS: [&str; 4] = ["--help", "-h", "--version", "-V"];

/// A directory in which `configure` has run.
pub(super) struct AutoconfTree {
    pub directory: HostPath,
    pub configure_command: Vec<String>,
}

impl PreparedRun<'_> {
    /// If the command is a `configure` script, reports each library that it searched for and that
    /// is not installed.
    pub fn check_configure_log(&self) -> Vec<Diagnostic> {
        let line = &self.command_line;
        let is_query =
            |word: &String| QUERY_OPTIONS.contains(&word.split('=').next().unwrap_or_default());
        if line.get_program().rsplit('/').next() != Some("configure")
            || line.script.is_some()
            || line.words.iter().any(is_query)
        {
            return Vec::new();
        }
        let machine = &self.check_result.machine;
        let log = self.read_tree_file(&machine.resolve_path("config.log")).unwrap_or_default();
        let mut searches = Vec::from_iter(log.lines().filter_map(|line| {
            let spec = get_build_component(find_component(parse_missing_name(line)?)?);
            self.is_component_installable(spec).then_some((spec, line))
        }));
        searches.sort_by_key(|(spec, _)| spec.name);
        searches.dedup_by_key(|(spec, _)| spec.name);
        let selection = machine.create_selection();
        let Some(cuda) = selection.toolkit.and_then(|toolkit| toolkit.cuda.as_ref()) else {
            return Vec::new();
        };
        Vec::from_iter(searches.into_iter().map(|(spec, line)| {
            let message = format!("configure did not find {}, which is not installed", spec.title);
            let subject = Subject::Component(spec.name.to_owned());
            let diagnostic = Diagnostic::new(&AUTOCONF_COMPONENT_NOT_FOUND, subject, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence([format!("config.log: {line}")])
                .with_fixes(
                    FixBuilder::for_selection(&selection).provide_component(spec, None, cuda),
                );
            self.adapt_fixes(diagnostic)
        }))
    }

    /// Finds the tree whose `config.status` generates the Makefile of the command.
    pub(super) fn find_autoconf_tree(&self) -> Option<AutoconfTree> {
        let result = &self.check_result;
        let make_directory =
            result.build_directory.as_ref().filter(|_| result.tool == Some(BuildTool::Make))?;
        make_directory.ancestors().find_map(|directory| {
            let status = self.read_tree_file(&directory.join("config.status"))?;
            let mut outputs = status
                .lines()
                .find_map(|line| line.strip_prefix("config_files="))?
                .split([' ', '"', ':']);
            outputs.find(|output| directory.join(output) == make_directory.join("Makefile"))?;
            let log = self.read_tree_file(&directory.join("config.log"))?;
            let configure_command =
                shlex::split(log.lines().find_map(|line| line.strip_prefix("  $ "))?)?;
            Some(AutoconfTree { directory, configure_command })
        })
    }

    fn read_tree_file(&self, path: &HostPath) -> Option<String> {
        self.check_result.machine.host.as_ref()?.read_text(path, MAX_FILE_SIZE).ok()
    }
}

/// Returns the library or header that `line`, an error of ld, GCC or Clang, did not find.
fn parse_missing_name(line: &str) -> Option<&str> {
    let (_, suffix) =
        line.split_once("cannot find -l").or_else(|| line.split_once("fatal error: "))?;
    suffix.trim_prefix('\'').split([':', '\'', ' ']).next()
}
