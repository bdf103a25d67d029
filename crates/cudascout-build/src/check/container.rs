//! Checks `docker build` and its equivalents by their Dockerfile, not by this machine's toolkit.

use anyhow::Result;
use cudascout_core::{
    Certainty, Diagnostic,
    host::{Cpu, Host},
    request::RuntimeTarget,
};
use cudascout_inspect::dockerfile::{BuildOptions, check_dockerfile};
use cudascout_python::project::{ProjectPath, SourceFile, report_unchecked_input};

use super::{BuildTool, CheckResult, CommandLine, shell_words::get_program_name};
use crate::rule_catalog::REMOTE_COMMAND_NOT_CHECKED;

const ENGINES: [&str; 5] = ["docker", "nvidia-docker", "podman", "buildah", "nerdctl"];

/// The options of the engines that take no value.
#[rustfmt::skip]
const SWITCHES: [&str; 22] = [
    "--no-cache", "--pull", "--pull-always", "--pull-never", "--push", "--load", "--quiet", "-q", "--rm",
    "--force-rm", "--squash", "--squash-all", "--layers", "--compress", "--check", "--debug", "-D",
    "--disable-content-trust", "--tls-verify", "--tls", "--remote", "--no-hosts",
];

/// The arguments of an engine, with each option's value.
#[derive(Debug, Default)]
struct EngineArguments<'a> {
    options: Vec<(&'a str, &'a str)>,
    operands: Vec<&'a str>,
}

impl<'a> EngineArguments<'a> {
    fn parse(words: &'a [String]) -> Self {
        let (mut arguments, mut words) = (Self::default(), words.iter().map(String::as_str));
        while let Some(word) = words.next() {
            let option = match word.split_at_checked(2) {
                _ if word == "-" || !word.starts_with('-') => {
                    arguments.operands.push(word);
                    continue;
                }
                _ if SWITCHES.contains(&word) => (word, ""),
                Some((name, value)) if name != "--" && !value.is_empty() => {
                    (name, value.trim_prefix("="))
                }
                _ => {
                    word.split_once('=').unwrap_or_else(|| (word, words.next().unwrap_or_default()))
                }
            };
            arguments.options.push(option);
        }
        arguments
    }

    fn iter_values(&self, names: &[&str]) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(|(name, _)| names.contains(name)).map(|(_, value)| *value)
    }
}

/// If `command_line` builds an image, replaces `result`, its check as a remote command, with that
/// of its Dockerfile. Fails if the Dockerfile is damaged.
pub fn check_image_build(command_line: &CommandLine, result: &mut CheckResult) -> Result<()> {
    let words = &command_line.words;
    let engine_index = words.iter().position(|word| ENGINES.contains(&&*get_program_name(word)));
    let is_local =
        command_line.find_own_remote_program().is_some_and(|program| ENGINES.contains(&&*program));
    let Some(index) = engine_index.filter(|_| is_local) else { return Ok(()) };
    let (engine, arguments) =
        (get_program_name(&words[index]), EngineArguments::parse(&words[index + 1..]));
    let context_text = match &arguments.operands[..] {
        ["build" | "bud", rest @ ..]
        | ["buildx" | "builder" | "image", "build" | "b", rest @ ..] => {
            rest.last().copied().unwrap_or(".")
        }
        _ => return Ok(()),
    };
    let machine = &result.machine;
    let local_host = machine.host.is_none().then(Host::for_local_machine);
    let Some(host) = machine.host.as_ref().or(local_host.as_ref()) else { return Ok(()) };
    let locate_path = |text: &str| ProjectPath {
        path: host.to_absolute_path(text),
        display_path: text.to_owned(),
    };
    let context = locate_path(context_text);
    let default_names = if matches!(&*engine, "podman" | "buildah") {
        ["Containerfile", "Dockerfile"]
    } else {
        ["Dockerfile", "dockerfile"]
    };
    let dockerfile = match arguments.iter_values(&["-f", "--file"]).last() {
        Some(text) => locate_path(text),
        None => (default_names.map(|name| context.join(name)).into_iter())
            .find(|file| host.is_file(&file.path))
            .unwrap_or_else(|| context.join("Dockerfile")),
    };
    result.diagnostics.retain(|diagnostic| !diagnostic.has_rule(&REMOTE_COMMAND_NOT_CHECKED));
    result.tool = Some(BuildTool::ContainerEngine);
    result.summary_rows = vec![("Dockerfile", dockerfile.display_path.clone())];
    if !host.is_file(&dockerfile.path) || !host.is_dir(&context.path) {
        let cause = match host.is_dir(&context.path) {
            true => format!("the file {} was not found", dockerfile.display_path),
            false => format!("its build context `{context_text}` is not a local directory"),
        };
        result.diagnostics.push(report_unchecked_input(
            format_args!("the image that {engine} builds"),
            None,
            cause,
        ));
        return Ok(());
    }

    // `--build-arg NAME` takes the value from the environment.
    let parse_argument = |text: &str| {
        let (name, value) =
            text.split_once('=').or_else(|| Some((text, machine.get_variable(text)?)))?;
        Some((name.to_owned(), value.to_owned()))
    };
    let options = BuildOptions {
        context: Some(context),
        arguments: arguments.iter_values(&["--build-arg"]).filter_map(parse_argument).collect(),
        target: arguments.iter_values(&["--target"]).last().map(str::to_owned),
        cpu: match arguments.iter_values(&["--platform"]).last() {
            Some(platforms) if platforms.contains("amd64") => Some(Cpu::X86_64),
            Some(platforms) if platforms.contains("arm64") => Some(Cpu::Aarch64),
            _ => machine.inventory.platform.cpu,
        },
        has_gpu: arguments.iter_values(&["--device"]).any(|device| device.contains("nvidia")),
    };
    let report = check_dockerfile(
        host,
        &SourceFile::read_file(host, &dockerfile)?,
        &options,
        &[RuntimeTarget::new(&machine.inventory, &machine.request)],
    )?;
    if !report.packages.is_empty() {
        result.summary_rows.push((
            "Packages",
            Vec::from_iter(report.packages.iter().map(ToString::to_string)).join(", "),
        ));
    }
    let unread_option = ["--build-context", "--build-arg-file"]
        .into_iter()
        .find(|name| arguments.iter_values(&[name]).next().is_some());
    result.diagnostics.extend(
        unread_option
            .map(|name| report_unchecked_input(name, None, "this option is not evaluated")),
    );
    let apply_limit = |diagnostic: Diagnostic| {
        diagnostic.limit_certainty(Certainty::certain_if(unread_option.is_none()))
    };
    result.diagnostics.extend(report.diagnostics.into_iter().map(apply_limit));
    Ok(())
}
