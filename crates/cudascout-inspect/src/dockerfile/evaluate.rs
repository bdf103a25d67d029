//! Evaluates the instructions of the stages that a target needs, as BuildKit does.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use cudascout_core::{Diagnostic, host::Cpu};
use parse_dockerfile::{
    Command as RunCommand, Dockerfile, Flag, Instruction, RunInstruction, Source, UnescapedString,
};

use super::{
    base_image::{BaseImage, ImageFamily, mentions_cuda},
    commands::CommandChecker,
    here_documents::MaskedText,
    inputs::BuildInputs,
    shell::{Interpreter, has_exit_flag, join_path},
    stage::Stage,
    words::{Expander, LogicalText, UNKNOWN, Value, Variables},
};

/// The cost of one variable, in bytes.
const ENTRY_COST: usize = 128;

pub struct Evaluator<'a, 't> {
    inputs: BuildInputs<'a>,
    dockerfile: &'a Dockerfile<'t>,
    text: &'a str,
    masked: &'a MaskedText,
    escape: char,
    /// The values of `--build-arg`.
    arguments: &'a [(String, String)],
    /// The variables of the `ARG` instructions before the first `FROM`.
    globals: Variables,
    /// The stages that were needed, by index. `None` while one is being evaluated.
    pub stages: BTreeMap<usize, Option<Rc<Stage>>>,
    /// The problems of the build itself.
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a, 't> Evaluator<'a, 't> {
    pub fn new(
        inputs: BuildInputs<'a>,
        dockerfile: &'a Dockerfile<'t>,
        text: &'a str,
        masked: &'a MaskedText,
        arguments: &'a [(String, String)],
    ) -> Self {
        let escape = dockerfile
            .parser_directives
            .escape
            .as_ref()
            .map_or('\\', |directive| directive.value.value);
        let architecture =
            if inputs.platform.cpu == Some(Cpu::Aarch64) { "arm64" } else { "amd64" };
        let mut globals = Variables::new();
        for prefix in ["TARGET", "BUILD"] {
            let platform = format!("linux/{architecture}");
            for (suffix, value) in
                [("PLATFORM", &*platform), ("OS", "linux"), ("ARCH", architecture), ("VARIANT", "")]
            {
                globals.insert(format!("{prefix}{suffix}"), Value::new(value, 1));
            }
        }
        let (stages, diagnostics) = Default::default();
        let mut evaluator = Self {
            inputs,
            dockerfile,
            text,
            masked,
            escape,
            arguments,
            globals: Variables::new(),
            stages,
            diagnostics,
        };
        for instruction in dockerfile.global_args() {
            evaluator.declare_arguments(instruction.arguments.span.clone(), &mut globals, true);
        }
        Self { globals, ..evaluator }
    }

    /// Finds the stage whose name or index is `name`.
    pub fn find_stage(&self, name: &str) -> Option<usize> {
        let has_name = |stage: parse_dockerfile::Stage<'_, '_>| {
            stage
                .from
                .as_
                .as_ref()
                .is_some_and(|(_, own_name)| own_name.value.eq_ignore_ascii_case(name))
        };
        let index = name.parse().ok().filter(|index| *index < self.dockerfile.stages().len());
        self.dockerfile.stages().position(has_name).or(index)
    }

    /// Returns the reference in the `FROM` instruction `image`, with its variables expanded.
    pub fn expand_reference(&self, image: &UnescapedString<'_>) -> String {
        self.create_expander(&self.globals).expand_word(&image.value)
    }

    /// Evaluates the stage at `index`, once. Returns `None` for a circular dependency.
    pub fn evaluate_stage(&mut self, index: usize) -> Option<Rc<Stage>> {
        if let Some(stage) = self.stages.get(&index) {
            return stage.clone();
        }
        self.stages.insert(index, None);
        let definition = self.dockerfile.stages().nth(index)?;
        let reference = self.expand_reference(&definition.from.image);
        let parent = self.find_stage(&reference).filter(|parent| *parent < index);
        let mut stage = match parent.and_then(|parent| self.evaluate_stage(parent)) {
            Some(parent) if self.inputs.budget.charge_bytes(parent.estimate_size()) => {
                Stage::clone(&parent)
            }
            _ => self.create_stage(
                &reference,
                self.inputs.source.get_line_number(definition.from.image.span.start),
            ),
        };
        for instruction in definition.instructions {
            if self.inputs.budget.charge_bytes(ENTRY_COST) {
                self.apply_instruction(&mut stage, instruction);
            }
        }
        self.stages.insert(index, Some(Rc::new(stage)));
        self.stages[&index].clone()
    }

    fn create_stage(&mut self, reference: &str, line: usize) -> Stage {
        let base = BaseImage::from_reference(reference, line);
        let mut stage = Stage::default();
        if base.family == ImageFamily::Unknown {
            let is_incomplete = reference.contains(UNKNOWN)
                || reference.is_empty()
                || reference.contains(":-")
                || reference.ends_with(':');
            let (description, cause) = match is_incomplete {
                true => (
                    "the base image".to_owned(),
                    "its name needs an ARG that has no default; pass it with `cudascout check -- docker build --build-arg`",
                ),
                false => (
                    format!("the base image {reference}"),
                    "its contents are unknown; `docker save` it, and inspect the archive",
                ),
            };
            if mentions_cuda(reference) || (is_incomplete && mentions_cuda(self.text)) {
                self.diagnostics.push(self.inputs.source.report_unchecked(
                    line,
                    description,
                    cause,
                ));
            }
        }
        let cuda_variable = base
            .cuda
            .as_ref()
            .filter(|_| base.has_cuda_constraint)
            .map(|cuda| ("CUDA_VERSION", cuda.to_string()));
        let constraint =
            base.format_constraint().map(|constraint| ("NVIDIA_REQUIRE_CUDA", constraint));
        for (name, value) in cuda_variable.into_iter().chain(constraint) {
            stage.environment.insert(name.to_owned(), Value::new(&value, line));
        }
        stage.variables.clone_from(&stage.environment);
        (stage.nvcc, stage.python, stage.directory) =
            (base.nvcc.clone(), base.python.clone(), "/".to_owned());
        stage.base = base;
        CommandChecker {
            inputs: self.inputs,
            stage: &mut stage,
            diagnostics: &mut self.diagnostics,
        }
        .add_base_framework();
        stage
    }

    fn apply_instruction(&mut self, stage: &mut Stage, instruction: &Instruction<'_>) {
        match instruction {
            Instruction::Arg(arg) => {
                self.declare_arguments(arg.arguments.span.clone(), &mut stage.variables, false)
            }
            Instruction::Env(env) => {
                let assignments =
                    self.list_assignments(env.arguments.span.clone(), &stage.variables);
                stage.environment.extend(assignments.clone());
                stage.variables.extend(assignments);
            }
            Instruction::Workdir(workdir) => {
                let path = self
                    .create_expander(&stage.variables)
                    .expand_word(workdir.arguments.value.trim());
                stage.directory = join_path(&stage.directory, &path);
            }
            Instruction::Shell(shell) => {
                stage.exits_on_error =
                    has_exit_flag(shell.arguments.iter().map(|word| &*word.value))
            }
            Instruction::Copy(copy) => self.apply_copy(stage, &copy.options, &copy.src, &copy.dest),
            Instruction::Add(add) => self.apply_copy(stage, &add.options, &add.src, &add.dest),
            Instruction::Run(run) => self.apply_run(stage, run),
            _ => {}
        }
    }

    fn create_expander<'v>(&'v self, variables: &'v Variables) -> Expander<'v> {
        Expander { variables, budget: self.inputs.budget, escape: self.escape }
    }

    fn read_span(&self, span: Range<usize>, is_here_document: bool) -> LogicalText {
        let line = self.inputs.source.get_line_number(span.start);
        let escape = if is_here_document { '\\' } else { self.escape };
        LogicalText::new(self.text.get(span).unwrap_or_default(), line, escape, !is_here_document)
    }

    /// Adds the `NAME[=DEFAULT]` words in `span` to `variables`. One without a value is empty.
    fn declare_arguments(
        &mut self,
        span: Range<usize>,
        variables: &mut Variables,
        is_global: bool,
    ) {
        let text = self.read_span(span, false);
        for (offset, word) in text.iter_words(self.escape) {
            let (name, default) =
                word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
            let line = text.get_line(offset);
            let argument = self.arguments.iter().rfind(|(other, _)| other == name);
            let value = match (argument, default) {
                (Some((_, value)), _) => Value::new(value, line),
                (_, Some(default)) => {
                    Value::new(&self.create_expander(variables).expand_word(default), line)
                }
                _ => {
                    let inherited =
                        self.globals.get(name).filter(|_| !is_global).or(variables.get(name));
                    inherited.cloned().unwrap_or_else(|| Value::new("", line))
                }
            };
            self.inputs.budget.charge_bytes(ENTRY_COST);
            variables.insert(name.to_owned(), value);
        }
    }

    /// Expands the arguments of `ENV` in `span`: `NAME=VALUE…` or `NAME VALUE`.
    fn list_assignments(&self, span: Range<usize>, variables: &Variables) -> Vec<(String, Value)> {
        let (text, expander) = (self.read_span(span, false), self.create_expander(variables));
        let create_assignment = |offset, name: &str, value: &str| {
            self.inputs.budget.charge_bytes(ENTRY_COST);
            (
                expander.expand_word(name),
                Value::new(&expander.expand_word(value), text.get_line(offset)),
            )
        };
        let mut words = text.iter_words(self.escape).peekable();
        match words.next_if(|(_, word)| !word.contains('=')) {
            Some((offset, name)) => {
                vec![create_assignment(offset, name, text.text[offset + name.len()..].trim())]
            }
            None => Vec::from_iter(words.filter_map(|(offset, word)| {
                word.split_once('=').map(|(name, value)| create_assignment(offset, name, value))
            })),
        }
    }

    fn apply_copy(
        &mut self,
        stage: &mut Stage,
        options: &[Flag<'_>],
        sources: &[Source<'_>],
        destination: &UnescapedString<'_>,
    ) {
        let expand_word = |word: &UnescapedString<'_>| {
            self.create_expander(&stage.variables).expand_word(&word.value)
        };
        let origin = iter_flag_values(options, "from").next().map(expand_word);
        let sources = sources.iter().filter_map(|source| match source {
            Source::Path(path) => Some(expand_word(path)),
            _ => None,
        });
        let (sources, destination) = (Vec::from_iter(sources), expand_word(destination));
        for source in &sources {
            self.copy_path(stage, origin.as_deref(), source, &destination);
        }
    }

    /// Copies `source` from the stage or image `origin`, or else from the build context.
    fn copy_path(
        &mut self,
        stage: &mut Stage,
        origin: Option<&str>,
        source: &str,
        destination: &str,
    ) {
        let BuildInputs { host, context, budget, .. } = self.inputs;
        let path = join_path(&stage.directory, destination);
        if !budget.charge_bytes(ENTRY_COST * 8) {
            return;
        }
        match origin.map(|origin| {
            (
                origin,
                self.find_stage(origin)
                    .and_then(|index| Some((index, self.evaluate_stage(index)?))),
            )
        }) {
            Some((_, Some((index, other)))) => {
                stage.copy_from_stage(index, &other, &join_path("/", source))
            }
            Some((image, None)) if mentions_cuda(image) => stage.add_unknown_cuda(),
            Some(_) => {}
            None if path.starts_with("/usr/local/cuda") => stage.add_unknown_cuda(),
            None => stage.files.add_copy(
                host,
                context,
                source,
                &path,
                destination.ends_with(['/', '.']),
            ),
        }
    }

    fn apply_run(&mut self, stage: &mut Stage, run: &RunInstruction<'_>) {
        let copy_count = stage.files.get_copy_count();
        for mount in iter_flag_values(&run.options, "mount") {
            let mount = self.create_expander(&stage.variables).expand_word(&mount.value);
            let get_field = |keys: &[&str]| {
                mount.split(',').find_map(|field| {
                    field
                        .split_once('=')
                        .filter(|(key, _)| keys.contains(key))
                        .map(|(_, value)| value)
                })
            };
            if let Some(target) = get_field(&["target", "dst", "destination"])
                .filter(|_| get_field(&["type"]).is_none_or(|kind| kind == "bind"))
            {
                self.copy_path(
                    stage,
                    get_field(&["from"]),
                    get_field(&["source", "src"]).unwrap_or("."),
                    target,
                );
            }
        }
        let mut exits_on_error = stage.exits_on_error;
        let script = match (&run.arguments, self.masked.bodies.get(&run.run.span.start)) {
            (RunCommand::Shell(command), Some(body))
                if is_shell_script(command.value, &self.text[body.clone()]) =>
            {
                exits_on_error |= has_exit_flag(command.value.split_whitespace());
                self.read_span(body.clone(), true)
            }
            (RunCommand::Shell(command), _) => self.read_span(command.span.clone(), false),
            (RunCommand::Exec(words), _) => {
                let quoted = words
                    .value
                    .iter()
                    .map(|word| format!("'{}' ", word.value.replace('\'', r"'\''")));
                LogicalText::new(
                    &String::from_iter(quoted),
                    self.inputs.source.get_line_number(words.span.start),
                    '\\',
                    false,
                )
            }
            _ => return,
        };
        let has_gpu =
            self.inputs.has_gpu || iter_flag_values(&run.options, "device").next().is_some();
        let inputs = BuildInputs { has_gpu, ..self.inputs };
        if inputs.budget.charge_bytes(stage.variables.len() * 16) {
            let (variables, directory) = (stage.variables.clone(), stage.directory.clone());
            let interpreter =
                Interpreter { variables, directory, budget: inputs.budget, exits_on_error };
            let mut checker = CommandChecker { inputs, stage, diagnostics: &mut self.diagnostics };
            interpreter.run_script(&script, &mut |command| checker.check_command(command, 0));
        }
        stage.files.truncate_copies(copy_count);
    }
}

fn iter_flag_values<'f, 't>(
    flags: &'f [Flag<'t>],
    name: &'f str,
) -> impl Iterator<Item = &'f UnescapedString<'t>> {
    flags.iter().filter(move |flag| flag.name.value == name).filter_map(|flag| flag.value.as_ref())
}

/// Whether a shell executes the here-document `body` of the masked `RUN` instruction `command`.
fn is_shell_script(command: &str, body: &str) -> bool {
    let interpreter = body.lines().next().filter(|line| line.starts_with("#!"));
    let is_shell = |path: &str| {
        matches!(path.rsplit('/').next(), Some("sh" | "ash" | "bash" | "dash" | "zsh"))
    };
    let command = command.replace("__ ", "__").replace("__- ", "__");
    let mut words = command.split_whitespace().filter(|word| !word.starts_with(['_', '-']));
    words.next().is_none_or(is_shell) && interpreter.is_none_or(|line| line.contains("sh"))
}
