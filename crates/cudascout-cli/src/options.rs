//! The global options, which every command accepts.

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use clap::{
    ArgAction, Args,
    builder::{OsStringValueParser, TypedValueParser},
};
use cudascout_build::check::{self, CommandLine};
use cudascout_core::{
    Code,
    diagnostic::Purpose,
    host::ContainerImage,
    inventory::{Driver, Gpu},
    machine::{ProjectSearch, Query, QueryOptions},
    project::PROJECT_VARIABLE,
    request::{Request, Requirement},
    tables::gpus,
    text,
};
use cudascout_fleet::snapshot;

const SELECTION: &str = "Selection options";
const MACHINE: &str = "Machine options";
const OUTPUT: &str = "Output options";

#[derive(Clone, Debug, Default, Args)]
pub struct Options {
    /// Use the CUDA toolkit at this path, or with this version
    #[arg(long, global = true, value_name = "PATH|VERSION", value_parser = create_text_parser(), help_heading = SELECTION)]
    pub cuda: Option<String>,
    /// Report an error if this is missing: cudnn, cudnn@9, 'cudnn>=8.9,<10', nvcc, gpu… [repeatable]
    #[arg(long, global = true, value_name = "NAME[@VERSION]", help_heading = SELECTION)]
    pub require: Vec<Requirement>,
    /// Target this GPU instead of the local ones: 2080ti, 7.5, sm_75, g4dn.xlarge… [repeatable]
    #[arg(long, global = true, value_parser = gpus::resolve_name, help_heading = SELECTION)]
    pub gpu: Vec<Gpu>,
    /// Target this NVIDIA driver version instead of the local one
    #[arg(long, global = true, value_name = "VERSION", help_heading = SELECTION)]
    pub driver: Option<Driver>,
    /// Target the GPUs and driver in this snapshot instead of the local ones [repeatable]
    #[arg(long, global = true, value_name = "FILE", help_heading = SELECTION)]
    pub target: Vec<PathBuf>,
    /// Where the search for the project file starts.
    #[arg(skip)]
    pub project_search: ProjectSearch,

    /// Examine the system at this path: a saved or unpacked container image, a sysroot or a Windows drive
    #[arg(long, global = true, value_name = "PATH", help_heading = MACHINE)]
    pub root: Option<PathBuf>,
    /// The content of `root`, if that is a saved image.
    #[arg(skip)]
    pub root_image: Option<Arc<dyn ContainerImage>>,
    /// Examine the machine that `cudascout snapshot` recorded in this file
    #[arg(long, global = true, value_name = "FILE", help_heading = MACHINE)]
    pub snapshot: Option<PathBuf>,
    /// Set this environment variable. With --root, the only others are those of a saved image [repeatable]
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = create_text_parser().try_map(parse_assignment), help_heading = MACHINE)]
    pub env: Vec<(String, String)>,
    /// Use this Python interpreter or environment instead of the active one
    #[arg(long, global = true, value_name = "PATH", value_parser = create_text_parser(), help_heading = MACHINE)]
    pub python: Option<String>,

    /// Print the result as one JSON object
    #[arg(long, global = true, help_heading = OUTPUT)]
    pub json: bool,
    /// Exit with 1 for warnings as well as errors
    #[arg(long, global = true, help_heading = OUTPUT)]
    pub strict: bool,
    /// Report findings with this code as notes, which do not affect the exit code [repeatable]
    #[arg(long, global = true, value_name = "CODE", help_heading = OUTPUT)]
    pub allow: Vec<Code>,
    /// Print a debug log to standard error. For `inspect`, -v describes every file and -vv adds the log
    #[arg(short = 'v', long = "verbose", global = true, action = ArgAction::Count, help_heading = OUTPUT)]
    pub verbosity: u8,
}

impl Options {
    /// Reads the layers of `--root` if it is a saved image, once for all queries.
    pub fn load_root_image(&mut self) -> anyhow::Result<()> {
        if let Some(root) = &self.root {
            self.root_image = cudascout_inspect::open_root_image(root)?;
        }
        Ok(())
    }

    /// Returns the request of the selection options, except `--cuda` and `--target`.
    pub fn create_request(&self) -> Request {
        Request {
            requirements: self.require.clone(),
            gpus: self.gpu.clone(),
            driver: self.driver.clone(),
            allowed_codes: self.allow.clone(),
            ..Request::default()
        }
    }

    /// Returns the options without the content of the `--snapshot` file.
    pub fn to_query_options(&self) -> QueryOptions {
        QueryOptions {
            root_directory: self.root.clone(),
            root_image: self.root_image.clone(),
            snapshot: None,
            variables: self.env.clone(),
            python: self.python.clone(),
            toolkit: self.cuda.clone(),
            request: self.create_request(),
            driver_query_program: std::env::current_exe().ok(),
            package_plugin: Some(&cudascout_python::PythonPlugin),
            project_search: self.project_search.clone(),
        }
    }

    /// Returns the options for `command_line`. A project file in or above its source directory takes
    /// precedence over that of the working directory.
    pub fn for_build_command(&self, command_line: &CommandLine) -> anyhow::Result<Self> {
        if self.root.is_some() || self.snapshot.is_some() {
            return Ok(self.clone());
        }
        let with_search = |project_search| Self { project_search, ..self.clone() };
        let options = with_search(ProjectSearch::Disabled).to_query_options();
        let query = Query::open(&options, Purpose::Build)?;
        let is_named = query.get_variable(PROJECT_VARIABLE).is_some();
        let working_directory = query.resolve_path(".");
        let source_directory = check::find_source_directory(query, command_line);
        let options = with_search(ProjectSearch::Directory(source_directory.to_string()));
        let has_own_project = !is_named
            && source_directory != working_directory
            && options.to_query_options().read_project(None)?.is_some();
        Ok(if has_own_project { options } else { self.clone() })
    }

    /// Creates the query for `purpose`, and reads the snapshot files that the options name.
    pub fn create_query(&self, purpose: Purpose) -> anyhow::Result<Query> {
        let snapshot = self.snapshot.as_deref().map(snapshot::load_inventory).transpose()?;
        let mut options = QueryOptions { snapshot, ..self.to_query_options() };
        snapshot::apply_targets(&mut options.request, &self.target)?;
        Ok(Query::open(&options, purpose)?)
    }
}

/// Returns this program's arguments without the last `command_length`, which are a build command.
pub fn get_leading_arguments(command_length: usize) -> Vec<String> {
    let mut arguments = Vec::from_iter(std::env::args_os().skip(1).map(text::from_os));
    arguments.truncate(arguments.len().saturating_sub(command_length));
    arguments
}

/// Returns the options in `arguments` that affect the selection, with their values, unchanged.
pub fn filter_selection_options(arguments: &[String]) -> Vec<String> {
    const NAMES: [&str; 7] =
        ["--cuda", "--require", "--gpu", "--driver", "--target", "--python", "--allow"];
    let is_option_or_value = |index: &usize| {
        arguments[*index].split('=').next().is_some_and(|name| NAMES.contains(&name))
            || (*index > 0 && NAMES.contains(&&*arguments[index - 1]))
    };
    (0..arguments.len()).filter(is_option_or_value).map(|index| arguments[index].clone()).collect()
}

/// Creates a parser for an argument that may not be valid UTF-8.
pub fn create_text_parser() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().map(text::from_os::<OsString>)
}

fn parse_assignment(text: String) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
