//! `cmake`: writes the CMake modules into a project.

#![expect(clippy::disallowed_methods, reason = "writes the CMake modules")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use cudascout_core::text;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    options::Options,
    output::{self, Report},
};

/// The start of every module, which distinguishes it from a project's file of the same name.
const GENERATED_MARKER: &str = "# Written by `cudascout cmake`";

const MODULES: [(&str, &str); 5] = [
    ("CudaScout.cmake", include_str!("../../cmake/CudaScout.cmake")),
    ("CudaScoutFind.cmake", include_str!("../../cmake/CudaScoutFind.cmake")),
    ("FindCUDNN.cmake", include_str!("../../cmake/FindCUDNN.cmake")),
    ("FindNCCL.cmake", include_str!("../../cmake/FindNCCL.cmake")),
    ("FindTensorRT.cmake", include_str!("../../cmake/FindTensorRT.cmake")),
];

#[derive(Debug, Args)]
pub struct Arguments {
    /// A directory in the project's CMAKE_MODULE_PATH
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

/// The CMake modules that were written.
#[derive(Serialize, JsonSchema)]
pub struct CmakeReport<'a> {
    files: &'a [String],
}

pub fn run_command(options: &Options, Arguments { directory }: &Arguments) -> Result<ExitCode> {
    let paths = MODULES.map(|(file_name, _)| directory.join(file_name));
    for path in paths.iter().filter(|path| path.symlink_metadata().is_ok()) {
        ensure!(
            is_generated_module(path),
            "{} was not written by cudascout; move it, or use another directory",
            path.display()
        );
    }
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    for (path, (_, source)) in paths.iter().zip(MODULES) {
        let contents = format!(
            "{GENERATED_MARKER}, which replaces it when run again. License: MIT OR Apache-2.0.\n{source}"
        );
        output::write_atomically(path, &contents)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let files = paths.map(text::from_os);
    Report::create_empty(options)
        .print_value(Some(files.join("\n")), || CmakeReport { files: &files })
}

fn is_generated_module(path: &Path) -> bool {
    path.is_file()
        && fs::read(path).is_ok_and(|bytes| {
            text::from_bytes(&bytes).trim_start_matches('\u{feff}').starts_with(GENERATED_MARKER)
        })
}
