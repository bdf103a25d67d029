//! The wrapper process, which edits its call, runs the real nvcc, and records the result.

#![expect(clippy::disallowed_methods, reason = "runs as nvcc, outside any `Host`")]

use std::{
    convert::Infallible,
    env, fs,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use cudascout_core::{
    Version,
    arch::{CodeTarget, ToolkitSupport},
    store::HOST_COMPILER_DIRECTORY,
    text,
};

use super::{
    call::NvccCall,
    compiler_cache, flag_sources, format_dropped_archs,
    rewrite::{ArchPolicy, rewrite_archs},
    state::{self, CallRecord, StateDirectory, WrapperSettings},
};
use crate::nvcc_options::{FLAG_VARIABLES, SYSTEM_INCLUDE_VARIABLES};

/// Returns the path of this program if it was started as the wrapper, also through a symlink.
pub fn get_invoked_path() -> Option<PathBuf> {
    let invoked = PathBuf::from(env::args_os().next()?);
    let executable = env::current_exe().unwrap_or_else(|_| invoked.clone());
    (invoked.ends_with("nvcc") || executable.ends_with("nvcc")).then_some(executable)
}

/// Runs the real nvcc of the wrapper at `path` with this process's arguments.
pub fn run_wrapper(path: &Path) -> Result<ExitCode> {
    let root = path.ancestors().nth(2).unwrap_or(path);
    let settings = read_settings(root)?;
    let arguments = Vec::from_iter(env::args_os().skip(1).map(text::from_os));
    if arguments == ["--version"]
        && let Some(release) = find_cudarc_release(&settings.cuda)
    {
        let banner = query_nvcc(&settings, "--version")?;
        let actual = format!("release {},", settings.cuda.release());
        io::stdout()
            .write_all(banner.replace(&actual, &format!("release {release},")).as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    match exec_nvcc(root, &settings, arguments)? {}
}

fn read_settings(root: &Path) -> Result<WrapperSettings> {
    let path = root.join(state::SETTINGS_FILE);
    let read_file = || -> Result<WrapperSettings> {
        let settings: WrapperSettings = serde_json::from_str(&text::from_bytes(&fs::read(&path)?))?;
        ensure!(settings.format == state::SETTINGS_FORMAT, "it has format {}", settings.format);
        Ok(settings)
    };
    let mut settings = read_file().with_context(|| {
        format!("cannot read {}; `cudascout run` creates it again", path.display())
    })?;
    // The toolkit was upgraded since the last `run`.
    let fingerprint = state::read_fingerprint(text::to_os(&settings.nvcc).as_ref());
    if fingerprint != settings.fingerprint {
        let banner = query_nvcc(&settings, "--version")?;
        let release = banner.split_once("release ").and_then(|(_, rest)| Version::leading(rest));
        let codes = query_nvcc(&settings, "--list-gpu-code")?;
        let targets = codes.split_whitespace().filter_map(|word| word.parse::<CodeTarget>().ok());
        settings.capabilities = targets.map(|target| target.arch.capability).collect();
        settings.cuda = release.unwrap_or(settings.cuda);
        settings.fingerprint = fingerprint;
    }
    Ok(settings)
}

fn query_nvcc(settings: &WrapperSettings, option: &str) -> Result<String> {
    let output = create_command(settings).arg(option).output();
    Ok(text::from_bytes(&output.with_context(|| format!("cannot start {}", settings.nvcc))?.stdout))
}

/// Creates the command for the real nvcc. That may be a script that starts the next nvcc on `PATH`,
/// so the wrappers are removed from that variable.
fn create_command(settings: &WrapperSettings) -> Command {
    let mut command = Command::new(text::to_os(&settings.nvcc));
    restore_include_order(&mut command);
    if let Some(path) = env::var_os("PATH") {
        let directories = env::split_paths(&path).filter(|directory| {
            !(directory.parent().and_then(Path::file_name))
                .is_some_and(|name| text::from_os(name).starts_with(super::ROOT_NAME_PREFIX))
        });
        // nvcc reads the version of a compiler such as `-ccbin g++` before it applies its profile,
        // which puts a set's own compiler first. Both steps must find the same program.
        let nvcc = PathBuf::from(text::to_os(&settings.nvcc));
        let own_compiler = nvcc.ancestors().nth(2).map(|root| root.join(HOST_COMPILER_DIRECTORY));
        let directories = own_compiler.filter(|path| path.is_dir()).into_iter().chain(directories);
        command.env("PATH", env::join_paths(directories).unwrap_or(path.clone()));
    }
    command
}

/// Returns the newest release up to `cuda` that the calling cudarc crate has a feature for. With
/// `cuda-version-from-build-system`, its build script panics on any other.
fn find_cudarc_release(cuda: &Version) -> Option<Version> {
    env::var_os("CARGO_PKG_NAME").filter(|name| name == "cudarc")?;
    let path = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR")?).join("Cargo.toml");
    let (manifest, major) = (fs::read_to_string(path).ok()?, cuda.major());
    let has_feature = |minor: &u32| {
        manifest.lines().any(|line| line.starts_with(&format!("cuda-{major}0{minor}0 ")))
    };
    (0..=cuda.minor()).rev().find(has_feature).map(|minor| Version::new(&[major, minor]))
}

/// Returns the policy of the current `run`, or else of the last one in `directory` or its nearest
/// ancestor. If the current `run` knows no GPU, a CMake tree keeps its own.
fn read_policy(state: &StateDirectory, directory: &Path) -> ArchPolicy {
    let current = env::var(state::POLICY_VARIABLE).ok();
    let read_saved = |ancestor: &Path| state.read_tree(ancestor)?.policy;
    match current.and_then(|json| serde_json::from_str::<ArchPolicy>(&json).ok()) {
        Some(current) if current.gpus.is_empty() => {
            let tree = directory.ancestors().find(|path| path.join("CMakeCache.txt").exists());
            ArchPolicy { mode: current.mode, ..tree.and_then(read_saved).unwrap_or_default() }
        }
        Some(current) => current,
        None => directory.ancestors().find_map(read_saved).unwrap_or_default(),
    }
}

fn exec_nvcc(
    root: &Path,
    settings: &WrapperSettings,
    mut arguments: Vec<String>,
) -> Result<Infallible> {
    let (state, mut command) = (StateDirectory::for_root(root), create_command(settings));
    let variables = FLAG_VARIABLES.map(|name| env::var_os(name).map_or_default(text::from_os));
    let [prepended, appended] = variables.each_ref().map(|flags| flag_sources::split_words(flags));
    let words = [prepended, arguments.clone(), appended].concat();
    // nvcc reports an unreadable options file itself.
    if let Ok(words) = flag_sources::expand_options_files(&words) {
        let working_directory = env::current_dir().unwrap_or_default();
        let directory = text::from_os(&working_directory);
        let call = NvccCall::parse(&words, &directory);
        let policy = read_policy(&state, &working_directory);
        let support =
            ToolkitSupport { cuda: &settings.cuda, nvcc_capabilities: &settings.capabilities };
        let mut rewrite = rewrite_archs(&call, &policy, support);
        let cannot_write = || format!("cannot write to {}", root.display());
        if let Some(flags) = rewrite.flags.take() {
            let kept = flag_sources::remove_from_arguments(&arguments, &state);
            arguments = [flags, kept.with_context(cannot_write)?].concat();
            for (name, flags) in FLAG_VARIABLES.iter().zip(&variables) {
                if !flags.is_empty() {
                    let kept = flag_sources::remove_from_text(flags, &state);
                    command.env(name, text::to_os(&kept.with_context(cannot_write)?));
                }
            }
        }
        let is_cached = !call.list_sources().is_empty() && compiler_cache::is_called_by_cache();
        if is_cached {
            let header = compiler_cache::create_key_header(&state, settings, &policy);
            command.arg("-include").arg(header.with_context(cannot_write)?);
        }

        // After a cache hit, the lookup is the only call.
        let is_cache_lookup = is_cached && call.has_option(&["E"]);
        let call = if is_cache_lookup { call.to_compilation() } else { call };
        if is_cache_lookup {
            rewrite = rewrite_archs(&call, &policy, support);
        }
        let sources = if call.builds_device_code() { call.list_sources() } else { Vec::new() };
        let to_file = |source: &str| (source.to_owned(), call.get_output(source));
        let mut record = CallRecord {
            directory,
            files: sources.into_iter().map(to_file).collect(),
            is_cache_lookup,
            code: rewrite.code,
            dropped_archs: if call.is_probe { Default::default() } else { rewrite.dropped_archs },
            needed_archs: rewrite.needed_archs,
        };
        if let Some(log) = env::var_os(state::LOG_VARIABLE) {
            command.args(arguments.iter().map(|argument| text::to_os(argument)));
            let status = run_child(command.env(state::RECORDED_VARIABLE, "1"))
                .with_context(|| format!("cannot start {}", settings.nvcc))?;
            if !status.success() {
                record.files.clear();
            }
            // A build does not fail because its log cannot be written.
            let _ = state::append_record(log.as_ref(), &record);
            crate::signals::exit_with_status(status);
        } else if !record.dropped_archs.is_empty() && !is_cached {
            warn_once(&state, &working_directory, &record);
        }
    }
    let error = command.args(arguments.iter().map(|argument| text::to_os(argument))).exec();
    Err(error).with_context(|| format!("cannot start {}", settings.nvcc))
}

/// Runs `command` to its end. It is terminated if this process is killed first.
fn run_child(command: &mut Command) -> io::Result<std::process::ExitStatus> {
    let set_death_signal =
        || Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGTERM)?);
    // SAFETY: `prctl` is async-signal-safe, and the closure does not allocate.
    unsafe { command.pre_exec(set_death_signal) }.status()
}

/// Removes the directories of `CPATH` from the system include variables of `command`. As a system
/// directory, the toolkit's own would lose to the headers of another toolkit in `-isystem`.
fn restore_include_order(command: &mut Command) {
    let directories = Vec::from_iter(env::split_paths(&env::var_os("CPATH").unwrap_or_default()));
    for name in SYSTEM_INCLUDE_VARIABLES {
        let Some(list) = env::var_os(name) else { continue };
        let kept = env::split_paths(&list).filter(|directory| !directories.contains(directory));
        match env::join_paths(kept).ok().filter(|list| !list.is_empty()) {
            Some(list) => command.env(name, list),
            None => command.env_remove(name),
        };
    }
}

/// Reports the dropped architectures of `record`, once for the tree that contains `directory`.
fn warn_once(state: &StateDirectory, directory: &Path, record: &CallRecord) {
    let tree = directory.ancestors().find(|ancestor| state.read_tree(ancestor).is_some());
    let message = format_dropped_archs(&record.dropped_archs);
    let marker = format!("{}\n{message}", tree.unwrap_or(directory).display());
    if state.store_content(marker.as_bytes(), "warned").map_or(true, |(_, is_new)| is_new) {
        let _ = writeln!(io::stderr(), "cudascout: warning: {message}");
    }
}
