//! `uninstall`: removes sets from the store.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use cudascout_core::{
    host::{Host, HostPath},
    text::format_list,
};
use cudascout_install::{SetFilter, Store, remove_sets};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::Options,
    output::{self, PLAIN, Report, apply_style},
};

#[derive(Debug, Args)]
pub struct Arguments {
    /// A CUDA version such as 12.9 or 12, or the name of one set such as cuda-12.9-2
    #[arg(value_name = "VERSION", conflicts_with = "all")]
    version: Option<String>,
    /// Remove every set
    #[arg(long)]
    all: bool,
}

/// The sets that were removed from the store.
#[derive(Serialize, JsonSchema)]
pub struct UninstallReport {
    /// Their directories.
    removed: Vec<HostPath>,
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        options.root.is_none() && options.snapshot.is_none(),
        "`uninstall` changes this machine, and does not accept --root or --snapshot"
    );
    let mut host = Host::for_local_machine();
    options.env.iter().for_each(|(name, value)| host.set_user_variable(name, value));
    let store = Store::locate(&host)?;
    let describe_store = || match store.list_sets().as_slice() {
        [] => format!("the store {} has no set", store.get_root()),
        sets => format!(
            "the store {} has {}",
            store.get_root(),
            format_list(sets.iter().map(HostPath::get_file_name))
        ),
    };
    let filter = match arguments.version.as_deref().map(str::trim) {
        None if arguments.all => SetFilter::All,
        None => bail!("name a CUDA version, or pass --all; {}", describe_store()),
        Some(name) if name.starts_with("cuda-") => SetFilter::Name(name.to_owned()),
        Some(version) => SetFilter::Release(version.parse().context("VERSION is not valid")?),
    };
    let removed = remove_sets(&store, &filter, &output::print_status)?;
    let is_success = arguments.all || !removed.is_empty();
    if removed.is_empty() {
        output::print_status(&format!("nothing was removed; {}", describe_store()));
    }
    if options.json {
        Report::create_empty(options).print_json(UninstallReport { removed })?;
    } else {
        let lines =
            removed.iter().map(|directory| format!("Removed {}\n", apply_style(PLAIN, directory)));
        output::print_stdout(&String::from_iter(lines))?;
    }
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
