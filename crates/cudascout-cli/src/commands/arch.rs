//! `arch`: prints the architecture list for the target GPUs.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};
use cudascout_core::{
    Syntax, diagnostic::Purpose, inventory::Gpu, query, request::RequirementKind,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{options::Options, output::Report};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The syntax of the architecture list
    #[arg(long, value_enum, default_value_t = Format::Cmake, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    /// For CMAKE_CUDA_ARCHITECTURES: 75-real;86
    Cmake,
    /// For nvcc: -gencode arch=compute_75,code=sm_75 …
    Nvcc,
    /// For TORCH_CUDA_ARCH_LIST: 7.5;8.6+PTX
    Torch,
}

/// The architectures to build for.
#[derive(Serialize, JsonSchema)]
pub struct ArchReport<'a> {
    /// In the syntax of `--format`. Null if no list can be computed.
    architectures: Option<&'a str>,
    gpus: &'a [Gpu],
}

pub fn run_command(options: &Options, arguments: &Arguments) -> Result<ExitCode> {
    let mut query = options.create_query(Purpose::Lookup)?;
    query.request.requirements.push(RequirementKind::Toolkit.into());
    let is_local = query.request.gpus.is_empty();
    let machine = query.discover_machine(|scope| {
        scope.includes_hardware |= is_local;
        scope.allows_early_stop = true;
    });
    let selection = machine.create_selection();
    let result = query::compute_arch_list(&selection);
    let syntax = match arguments.format {
        Format::Cmake => Syntax::Cmake,
        Format::Nvcc => Syntax::Nvcc,
        Format::Torch => Syntax::Torch,
    };
    let list = result.value.map(|list| list.spelt(syntax));
    Report::for_machine(options, &machine, result.diagnostics).print_value(list.clone(), || {
        ArchReport { architectures: list.as_deref(), gpus: &selection.runtime_target.gpus }
    })
}
