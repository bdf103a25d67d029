//! Checks a Dockerfile without building it.
//!
//! `evaluate` applies the instructions to each `stage` that the target needs, with `shell` and
//! `commands` for the scripts of `RUN`. `build_rules` checks each compilation, and `runtime_rules`
//! and `library_rules` check the final stage.

mod base_fixes;
mod base_image;
mod build_rules;
mod commands;
mod compilation;
mod compose;
mod context;
mod evaluate;
mod here_documents;
mod inputs;
mod library_rules;
mod rule_catalog;
mod runtime_rules;
mod shell;
mod source;
mod stage;
mod words;

use cudascout_core::{
    Certainty, Diagnostic, Fix,
    diagnostic::SourceLocation,
    host::{Cpu, Host, Os, Platform},
    request::RuntimeTarget,
};
use cudascout_python::project::{PackageReport, ProjectPath, ReadError, SourceFile, merge_targets};
use parse_dockerfile::{Dockerfile, Instruction, Source};

use self::{
    base_image::{ImageFamily, mentions_cuda},
    evaluate::Evaluator,
    here_documents::mask_here_documents,
    inputs::BuildInputs,
    source::SourceText,
    words::Budget,
};
pub use self::{
    compose::{check_compose_file, is_compose_name},
    rule_catalog::RULES,
};

const MAX_FILE_MIB: usize = 1;
const MAX_STAGE_COUNT: usize = 256;
/// The limit on expanded text and evaluated commands, which allows about 1000 install commands.
const MAX_WORK_MIB: usize = 64;

/// The options of `docker build` that affect the result.
#[derive(Clone, Debug, Default)]
pub struct BuildOptions {
    /// `None` infers it from the `COPY` instructions.
    pub context: Option<ProjectPath>,
    /// The values of `--build-arg`.
    pub arguments: Vec<(String, String)>,
    /// The stage to build. `None` is the last.
    pub target: Option<String>,
    pub cpu: Option<Cpu>,
    /// `RUN` instructions have access to a GPU.
    pub has_gpu: bool,
}

/// Whether `name` is a usual name of a Dockerfile, such as `Dockerfile.gpu` or `cuda.Dockerfile`.
pub fn is_dockerfile_name(name: &str) -> bool {
    #[rustfmt::skip]
    const OTHER_EXTENSIONS: [&str; 18] = [
        "dockerignore", "j2", "jinja", "in", "template", "tmpl", "md", "txt", "py", "sh", "bak", "orig",
        "yml", "yaml", "js", "json", "ts", "html",
    ];
    let name = name.to_ascii_lowercase();
    let mut parts = name.split(['.', '-', '_']);
    let is_keyword = |part: Option<&str>| matches!(part, Some("dockerfile" | "containerfile"));
    let (first, last) = (parts.next(), parts.next_back());
    is_keyword(last)
        || (is_keyword(first) && !last.is_some_and(|last| OTHER_EXTENSIONS.contains(&last)))
}

/// Whether `text` starts like a Dockerfile: with `FROM`, after any comments and `ARG` instructions.
pub fn is_dockerfile_text(text: &str) -> bool {
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace().take(5)));
    let mut lines = lines.filter(|words| {
        words
            .first()
            .is_some_and(|first| !first.starts_with('#') && !first.eq_ignore_ascii_case("ARG"))
    });
    lines.next().is_some_and(|words| {
        words[0].eq_ignore_ascii_case("FROM")
            && !words.contains(&"import")
            && (words[0] == "FROM" || words.len() == 2)
    })
}

/// Checks that the Dockerfile `file` on `host` builds, and that its image runs on each of `targets`.
pub fn check_dockerfile(
    host: &Host,
    file: &SourceFile,
    options: &BuildOptions,
    targets: &[RuntimeTarget],
) -> Result<PackageReport, ReadError> {
    let (path, text) = (&file.path, &file.text);
    let create_error = |line, cause| ReadError {
        location: SourceLocation { path: path.display_path.clone(), line },
        cause,
    };
    if text.len() > MAX_FILE_MIB << 20 {
        return Err(create_error(None, format!("it exceeds the limit of {MAX_FILE_MIB} MiB")));
    }
    let source = &SourceText::new(&path.display_path, text);
    let masked = &mask_here_documents(text).map_err(|error| {
        create_error(
            Some(source.get_line_number(error.offset)),
            format!("it is not a valid Dockerfile: no line has only `{}`, the delimiter of the here-document", error.delimiter),
        )
    })?;
    let dockerfile = &parse_dockerfile::parse(&masked.text).map_err(|error| {
        create_error(
            Some(error.line()).filter(|line| *line > 0),
            format!("it is not a valid Dockerfile: {error:#}"),
        )
    })?;
    let stage_count = dockerfile.stages().len();
    if stage_count > MAX_STAGE_COUNT {
        return Err(create_error(
            None,
            format!("it exceeds the limit of {MAX_STAGE_COUNT} stages"),
        ));
    }
    let inputs = BuildInputs {
        host,
        source,
        context: &options
            .context
            .clone()
            .unwrap_or_else(|| context::infer_context(host, path, &list_copy_sources(dockerfile))),
        platform: Platform { os: Os::Linux, cpu: options.cpu.or(Some(Cpu::X86_64)) },
        target: &merge_targets(targets, Os::Linux),
        has_gpu: options.has_gpu,
        budget: &Budget::new(MAX_WORK_MIB << 20),
    };
    let mut evaluator = Evaluator::new(inputs, dockerfile, text, masked, &options.arguments);
    let index = match &options.target {
        Some(name) => evaluator.find_stage(name).ok_or_else(|| {
            create_error(None, format!("it has no stage {name}, which --target names"))
        })?,
        None => stage_count - 1,
    };
    let stage = evaluator.evaluate_stage(index).filter(|_| inputs.budget.charge_bytes(0));
    let stage = stage.ok_or_else(|| {
        create_error(
            None,
            format!(
                "its variables and commands expand to more than the limit of {MAX_WORK_MIB} MiB"
            ),
        )
    })?;
    let mut report = PackageReport::default();
    if stage.base.family == ImageFamily::OtherAccelerator {
        evaluator.diagnostics.clear();
    } else {
        report = runtime_rules::check_final_stage(inputs, &stage, targets);
    }
    let skipped_stage = options
        .target
        .is_none()
        .then(|| note_skipped_stage(inputs.source, dockerfile, &evaluator))
        .flatten();
    let diagnostics =
        evaluator.diagnostics.into_iter().chain(report.diagnostics).chain(skipped_stage);
    report.diagnostics = Diagnostic::sort_and_deduplicate(diagnostics);
    Ok(report)
}

/// Lists the paths that `COPY` instructions take from the build context.
fn list_copy_sources<'a>(dockerfile: &'a Dockerfile<'_>) -> Vec<&'a str> {
    const MAX_SOURCE_COUNT: usize = 64;
    let sources = dockerfile.instructions.iter().flat_map(|instruction| match instruction {
        Instruction::Copy(copy) if copy.options.iter().all(|flag| flag.name.value != "from") => {
            &copy.src[..]
        }
        Instruction::Add(add) => &add.src[..],
        _ => &[],
    });
    let paths = sources.filter_map(|source| match source {
        Source::Path(path) => Some(&*path.value),
        _ => None,
    });
    paths.take(MAX_SOURCE_COUNT).collect()
}

/// Notes the last named stage that may use CUDA, and that the last stage does not need.
fn note_skipped_stage(
    source: &SourceText<'_>,
    dockerfile: &Dockerfile<'_>,
    evaluator: &Evaluator<'_, '_>,
) -> Option<Diagnostic> {
    let skipped =
        dockerfile.stages().enumerate().filter(|(index, _)| !evaluator.stages.contains_key(index));
    let (from, name) = skipped
        .filter_map(|(_, stage)| Some((stage.from, &stage.from.as_.as_ref()?.1.value)))
        .filter(|(from, name)| {
            mentions_cuda(name) || mentions_cuda(&evaluator.expand_reference(&from.image))
        })
        .last()?;
    let line = source.get_line_number(from.image.span.start);
    let location = source.locate_line(line);
    let fix = Fix::run_command([
        "cudascout",
        "check",
        "--",
        "docker",
        "build",
        "-f",
        &location.path,
        "--target",
        name,
        ".",
    ]);
    let diagnostic = source.report_unchecked(
        line,
        format_args!("the stage {name}"),
        "the last stage does not need it",
    );
    Some(diagnostic.limit_certainty(Certainty::Possible).with_fixes([fix]))
}
