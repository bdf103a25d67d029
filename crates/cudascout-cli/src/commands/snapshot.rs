//! `snapshot`: records the machine as one line of JSON, redacted by default.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use cudascout_core::{
    Finding,
    diagnostic::Purpose,
    discover::DiscoveryScope,
    machine::{ProjectSearch, Query, QueryOptions},
};
use cudascout_fleet::snapshot::{self, Snapshot};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::Options,
    output::{self, Report, SchemaVersion},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Write the snapshot to this file, atomically, instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Record NAME as the host name [default: the machine's host name]
    #[arg(long, value_name = "NAME", num_args = 0..=1)]
    hostname: Option<Option<String>>,
    /// Keep all paths, names and flags, so that fixes contain real paths. Do not publish the result
    #[arg(long)]
    no_redact: bool,
}

/// The snapshot itself, on one line.
#[derive(Serialize, JsonSchema)]
pub struct SnapshotReport<'a> {
    // These keys precede `schema`, so that the output is also a valid snapshot.
    #[serde(flatten)]
    snapshot: &'a Snapshot,
    schema: SchemaVersion,
    findings: Vec<Finding>,
}

/// The result of `snapshot --output`.
#[derive(Serialize, JsonSchema)]
pub struct SnapshotFileReport<'a> {
    /// The file that was written.
    path: &'a str,
}

pub fn run_command(options: &Options, arguments: Arguments) -> Result<ExitCode> {
    ensure!(
        options.gpu.is_empty() && options.driver.is_none() && options.target.is_empty(),
        "a snapshot records the machine's own GPUs and driver; pass --gpu, --driver or --target to the command that reads it"
    );
    let query_options = QueryOptions {
        snapshot: options.snapshot.as_deref().map(snapshot::load_inventory).transpose()?,
        // The project file applies when the snapshot is read.
        project_search: ProjectSearch::Disabled,
        ..options.to_query_options()
    };
    let machine = Query::open(&query_options, Purpose::Diagnose)?.discover_machine(|scope| {
        let DiscoveryScope { extra_paths, python, .. } = std::mem::take(scope);
        *scope = DiscoveryScope { extra_paths, python, ..DiscoveryScope::for_snapshot() };
    });
    let host = machine.require_host("snapshot")?;
    let hostname = arguments.hostname.map(|name| {
        name.or_else(|| snapshot::read_hostname(host))
            .context("cannot determine the host name; specify it with --hostname NAME")
    });
    let inventory = match arguments.no_redact {
        true => serde_json::to_value(&machine.inventory)?,
        false => snapshot::redact_inventory(machine.inventory)?,
    };
    let snapshot = &Snapshot::new(hostname.transpose()?, inventory);
    match arguments.output.filter(|path| path != Path::new("-")) {
        Some(path) => {
            output::write_atomically(&path, &snapshot::format_json_line(snapshot)?)
                .with_context(|| format!("cannot write {}", path.display()))?;
            if options.json {
                let fields = SnapshotFileReport { path: &path.to_string_lossy() };
                Report::create_empty(options).print_json(fields)?;
            }
        }
        None if options.json => {
            let report =
                SnapshotReport { snapshot, schema: SchemaVersion::default(), findings: Vec::new() };
            output::print_raw(&snapshot::format_json_line(&report)?)?;
        }
        None => output::print_raw(&snapshot::format_json_line(snapshot)?)?,
    }
    Ok(ExitCode::SUCCESS)
}
