//! `prefix`: writes the selected CUDA set as a symlink prefix with the standard toolkit layout.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Args;
use cudascout_build::prefix::BuildSet;
use cudascout_core::{Certainty, Code, Diagnostic, request::Purpose, rules, text};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::Options,
    output::{self, Report},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// A new or empty directory, or one that this command created
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

/// The symlink prefix.
#[derive(Serialize, JsonSchema)]
pub struct PrefixReport {
    /// Null after an error.
    path: Option<String>,
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    let machine = options.create_query(Purpose::Build)?.discover_machine(|_| {});
    let host = machine.require_host("prefix")?;
    ensure!(
        !host.is_mounted(),
        "`prefix` creates symlinks to this machine's files, and does not accept --root"
    );
    let selection = machine.create_selection();
    // A prefix with only libraries is enough for C++ builds, and creating it does not use a GPU.
    let limit_certainty = |diagnostic: Diagnostic| match diagnostic.rule.code {
        Code::ToolkitIncomplete | Code::DriverTooOld if options.require.is_empty() => {
            diagnostic.limit_certainty(Certainty::Likely)
        }
        _ => diagnostic,
    };
    let report = Report::for_machine(
        options,
        &machine,
        rules::check_selection(&selection).into_iter().map(limit_certainty),
    );
    let Some(build_set) = BuildSet::from_selection(&selection).filter(|_| !report.has_error())
    else {
        return report.print_value(None, || PrefixReport { path: None });
    };
    let directory = std::path::absolute(&arguments.directory).context("DIR is not a valid path")?;
    build_set
        .write_prefix(host, &directory)
        .with_context(|| format!("cannot create a CUDA prefix in {}", directory.display()))?;
    if !options.json {
        let labels = [build_set.toolkit.to_string()]
            .into_iter()
            .chain(build_set.add_ons.iter().map(|candidate| candidate.component.format_label()));
        output::print_status(&format!("linked {}", text::format_list(labels)));
    }
    let path = text::from_os(&directory);
    report.print_value(Some(path.clone()), || PrefixReport { path: Some(path) })
}
