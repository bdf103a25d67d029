//! The inputs from which `run` prepares each attempt of its command.

use anyhow::Result;
use cudascout_build::{
    check::CommandLine,
    run::{PreparedRun, RunOptions},
};
use cudascout_core::{
    Version,
    diagnostic::Purpose,
    machine::Query,
    request::{Requirement, ToolkitChoice},
};

use crate::options::Options;

#[derive(Clone)]
pub struct RunRequest<'a> {
    pub options: &'a Options,
    pub run_options: RunOptions<'a>,
    pub command_line: CommandLine,
    /// What `--install` has found the command to need.
    pub added_requirements: Vec<Requirement>,
    /// The release that `--install` selects instead of an unsuitable toolkit, as `--cuda` would.
    pub fallback_release: Option<Version>,
}

impl<'a> RunRequest<'a> {
    pub fn create_query(&self) -> Result<Query> {
        let mut query = self.options.create_query(Purpose::Build)?;
        let request = &mut query.request;
        let listed = Vec::from_iter(request.requirements.iter().map(Requirement::to_string));
        let is_new = |requirement: &&Requirement| !listed.contains(&requirement.to_string());
        request.requirements.extend(self.added_requirements.iter().filter(is_new).cloned());
        let fallback =
            self.fallback_release.clone().map(|cuda| ToolkitChoice::Version(cuda.into()));
        request.toolkit = request.toolkit.take().or(fallback);
        Ok(query)
    }

    pub fn prepare_run(&self) -> Result<PreparedRun<'a>> {
        let mut run_options = self.run_options;
        run_options.flags.has_toolkit |= self.fallback_release.is_some();
        PreparedRun::prepare(self.command_line.clone(), run_options, || self.create_query())
    }
}
