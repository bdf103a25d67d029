//! Writes a change of requirements as the edits and commands for the file or command that has them.

use cudascout_core::{
    Fix, Shell,
    catalog::format_torch_index_url,
    diagnostic::{CommandEdit, SourceLocation},
    text::format_list,
};

use super::{
    package_set::{Declaration, Interpreter, PackageSet, Source, Syntax, TorchIndex},
    resolve::ResolvedPackage,
};

/// A requirement on one exact version.
#[derive(Clone, Debug)]
pub struct Pin {
    pub name: String,
    pub extras: Vec<String>,
    /// Without a local label.
    pub version: String,
    /// The label of the PyTorch index that it comes from.
    pub index_label: Option<String>,
    /// The package whose requirement it replaces.
    pub replaced_name: String,
}

impl Pin {
    fn format_requirement(&self, has_label: bool) -> String {
        let extras = if self.extras.is_empty() {
            String::new()
        } else {
            format!("[{}]", self.extras.join(","))
        };
        let label = self
            .index_label
            .as_ref()
            .filter(|_| has_label)
            .map_or_default(|label| format!("+{label}"));
        format!("{}{extras}=={}{label}", self.name, self.version)
    }
}

pub struct Editor<'a> {
    pub set: &'a PackageSet,
    pub packages: &'a [ResolvedPackage],
    pub interpreter: &'a Interpreter,
}

impl Editor<'_> {
    /// Lists the requirements on `name` that the user wrote. For a lock file, they are in its manifest.
    pub fn list_declarations(&self, name: &str) -> Vec<&Declaration> {
        let steps = self.set.steps.iter();
        let specs = steps
            .flat_map(|step| step.specs.iter().chain(&step.constraints).chain(&step.overrides));
        let specs = specs.chain(&self.set.manifest_specs).filter(|spec| spec.name == name);
        specs
            .map(|spec| &spec.declaration)
            .filter(|declaration| !declaration.syntax.lists_dependencies())
            .collect()
    }

    /// Returns the index that the project configures for torch.
    pub fn find_torch_index(&self) -> Option<&TorchIndex> {
        let specs =
            self.set.manifest_specs.iter().chain(self.packages.iter().map(|package| &package.spec));
        let sources = specs.filter(|spec| spec.name == "torch").map(|spec| &spec.source);
        let indexes = sources
            .chain(self.set.steps.iter().map(|step| &step.default_source))
            .filter_map(|source| match source {
                Source::TorchIndex(index) => Some(index),
                _ => None,
            });
        indexes.min_by_key(|index| index.declaration.is_none())
    }

    /// Returns the fix that applies `pins`, in the syntax that declares `subject`.
    pub fn create_fix(&self, pins: &[Pin], subject: &ResolvedPackage) -> Option<Fix> {
        let declaration = &subject.spec.declaration;
        let label = pins.iter().find_map(|pin| pin.index_label.as_deref());
        // The index is new unless the project already has one whose label can be replaced.
        let old_index = self
            .find_torch_index()
            .and_then(|index| Some((index.label.as_str(), index.declaration.as_ref()?)));
        let new_index = label.filter(|_| old_index.is_none());
        let index_change =
            old_index.zip(label).filter(|((old_label, _), label)| old_label != label);
        let index_change =
            index_change.map(|((old_label, declaration), label)| (declaration, old_label, label));
        let requirements =
            |has_label| pins.iter().map(move |pin| pin.format_requirement(has_label));
        let mut changes = Changes::default();
        match declaration.syntax {
            Syntax::Pyproject | Syntax::UvLock | Syntax::Poetry | Syntax::PoetryLock => {
                let is_poetry = matches!(declaration.syntax, Syntax::Poetry | Syntax::PoetryLock);
                changes.replace_index(index_change);
                return Some(self.edit_manifest(
                    changes,
                    pins,
                    new_index,
                    is_poetry,
                    declaration.syntax.lists_dependencies(),
                ));
            }
            Syntax::RequirementsFile | Syntax::PipCommand | Syntax::UvAddCommand => {}
            Syntax::PixiLock if label.is_none() => {
                return Some(Fix::run_command(
                    ["pixi", "add", "--pypi"]
                        .map(String::from)
                        .into_iter()
                        .chain(requirements(false)),
                ));
            }
            Syntax::PixiLock | Syntax::Pylock => {
                let index = label
                    .map_or_default(|label| format!(" from {}", format_torch_index_url(label)));
                let path = &declaration.location.as_ref()?.path;
                return Some(Fix::instruct(format!(
                    "require {}{index}, and generate {path} again",
                    format_list(requirements(true))
                )));
            }
            Syntax::Conda | Syntax::Variable(_) | Syntax::Listing | Syntax::Installed => {
                return None;
            }
        }

        let mut additions = Vec::new();
        for pin in pins {
            let mut declarations = self.list_declarations(&pin.replaced_name);
            // `uv add` itself replaces the manifest's requirement on the same package.
            let is_replaced =
                declaration.syntax == Syntax::UvAddCommand && pin.name == pin.replaced_name;
            declarations.retain(|old| !is_replaced || old.syntax != Syntax::Pyproject);
            // Without the label, an installed build of the same version would satisfy it.
            let requirement = pin.format_requirement(true);
            declarations.iter().for_each(|old| changes.replace_text(old, &old.text, &requirement));
            additions.extend(declarations.is_empty().then_some(requirement));
        }
        changes.replace_index(index_change);
        let command = &self.set.steps[subject.step_index].command;
        if let Some(label) = new_index {
            let url = format_torch_index_url(label);
            additions.insert(
                0,
                match declaration.syntax {
                    Syntax::UvAddCommand => format!("--index=pytorch-{label}={url}"),
                    _ => format!("--extra-index-url={url}"),
                },
            );
        }
        changes.insert_arguments(declaration, command, additions);
        Some(
            changes
                .into_fix(command, self.interpreter)
                .and_then(self.remove_dependency_pins(pins, subject)),
        )
    }

    /// Edits the requirements that `pyproject.toml` has, and adds the others with its tool.
    fn edit_manifest(
        &self,
        mut changes: Changes,
        pins: &[Pin],
        new_index: Option<&str>,
        is_poetry: bool,
        is_locked: bool,
    ) -> Fix {
        let mut additions = Vec::new();
        for pin in pins {
            let declarations = self.list_declarations(&pin.replaced_name);
            let is_editable = |old: &&Declaration| {
                old.syntax != Syntax::Poetry
                    || (pin.name == pin.replaced_name && pin.extras.is_empty())
            };
            if declarations.is_empty()
                || new_index.is_some()
                || !declarations.iter().all(is_editable)
            {
                additions.push(pin);
                continue;
            }
            for old in declarations {
                let new_text = if old.syntax == Syntax::Poetry {
                    pin.version.clone()
                } else {
                    pin.format_requirement(false)
                };
                changes.replace_text(old, &old.text, &new_text);
            }
        }
        let (tool, mut fix) =
            (if is_poetry { "poetry" } else { "uv" }, changes.into_fix(&[], self.interpreter));
        let replaced = additions.iter().filter(|pin| {
            pin.name != pin.replaced_name && !self.list_declarations(&pin.replaced_name).is_empty()
        });
        fix = replaced.fold(fix, |fix, pin| {
            fix.and_then(Fix::run_command([tool, "remove", &pin.replaced_name]))
        });
        if additions.is_empty() {
            return if is_locked { fix.and_then(Fix::run_command([tool, "lock"])) } else { fix };
        }
        let mut arguments = vec![tool.to_owned(), "add".to_owned()];
        arguments.extend(additions.iter().map(|pin| pin.format_requirement(false)));
        if let Some(label) = new_index {
            let (name, url) = (format!("pytorch-{label}"), format_torch_index_url(label));
            if is_poetry {
                fix = fix.and_then(Fix::run_command([
                    "poetry",
                    "source",
                    "add",
                    "--priority=explicit",
                    &name,
                    &url,
                ]));
            }
            arguments.push(if is_poetry {
                format!("--source={name}")
            } else {
                format!("--index={name}={url}")
            });
        }
        fix.and_then(Fix::run_command(arguments))
    }

    /// A frozen requirements file also pins the dependencies of the old build.
    fn remove_dependency_pins(&self, pins: &[Pin], subject: &ResolvedPackage) -> Fix {
        let is_dependency = |name: &str| {
            ["nvidia-cu", "nvidia-nccl", "nvidia-nv", "cuda-", "triton", "jax-cuda"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
        };
        let has_pins = pins.iter().any(|pin| !pin.name.starts_with("nvidia-"))
            && self.set.iter_specs().any(|spec| {
                is_dependency(&spec.name)
                    && spec.declaration.syntax == Syntax::RequirementsFile
                    && spec.find_pinned_version().is_some()
            });
        let instruction = format!(
            "update the pinned dependencies of {}, such as nvidia-*, by generating the file again",
            subject.spec.name
        );
        Fix::from_iter(has_pins.then(|| Fix::instruct(instruction)))
    }
}

/// The edits of files, and of a command that is in no file.
#[derive(Default)]
pub struct Changes {
    fix: Fix,
    /// Each old word of the command, with its replacement.
    word_replacements: Vec<(String, String)>,
    new_words: Vec<String>,
}

impl Changes {
    pub fn replace_text(&mut self, declaration: &Declaration, old_text: &str, new_text: &str) {
        let new_value = declaration.text.replace(old_text, new_text);
        let edit = match (&declaration.location, declaration.syntax) {
            _ if old_text == new_text => return,
            (_, Syntax::Variable(name)) if !declaration.text.contains('@') => {
                Fix::set_variable(name, new_value)
            }
            (_, Syntax::Variable(name)) => {
                Fix::instruct(format!("in {name}, replace `{old_text}` with `{new_text}`"))
            }
            (Some(location), _) => Fix::edit_file(location, old_text, new_text),
            (None, _) => return self.word_replacements.push((declaration.text.clone(), new_value)),
        };
        self.fix.actions.extend(edit.actions);
    }

    /// Replaces the label in the URL of an index. The rest of the URL may have credentials.
    fn replace_index(&mut self, change: Option<(&Declaration, &str, &str)>) {
        if let Some((declaration, old_label, new_label)) = change {
            let separator = if declaration.text == old_label { "" } else { "/" };
            self.replace_text(
                declaration,
                &format!("{separator}{old_label}"),
                &format!("{separator}{new_label}"),
            );
        }
    }

    /// Adds the options and requirements `arguments` beside `declaration`.
    fn insert_arguments(
        &mut self,
        declaration: &Declaration,
        command: &[String],
        arguments: Vec<String>,
    ) {
        let edits = match (&declaration.location, declaration.syntax) {
            _ if arguments.is_empty() => return,
            (None, _) => return self.new_words.extend(arguments),
            (Some(location), Syntax::RequirementsFile)
                if location.path.ends_with(".yml") || location.path.ends_with(".yaml") =>
            {
                Fix::instruct(format!(
                    "add {} to the pip list in {}",
                    format_list(arguments),
                    location.path
                ))
            }
            (Some(location), Syntax::RequirementsFile) => {
                let end = SourceLocation::for_file(&location.path);
                arguments
                    .iter()
                    .map(|argument| {
                        Fix::edit_file(&end, "", argument.replacen("-url=", "-url ", 1))
                    })
                    .collect()
            }
            (Some(location), _) => {
                let subcommand = command
                    .iter()
                    .find(|word| matches!(word.as_str(), "install" | "add"))
                    .map_or("install", String::as_str);
                Fix::edit_file(
                    location,
                    subcommand,
                    format!("{subcommand} {}", Shell::Posix.format_arguments(arguments)),
                )
            }
        };
        self.fix.actions.extend(edits.actions);
    }

    pub fn into_fix(self, command: &[String], interpreter: &Interpreter) -> Fix {
        if self.word_replacements.is_empty() && self.new_words.is_empty() {
            return self.fix;
        }
        let replace_word = |word: &String| {
            let replacement = self.word_replacements.iter().find_map(|(old, new)| {
                let is_match = word.split(';').next().map(str::trim) == Some(old)
                    || word
                        .strip_suffix(old)
                        .is_some_and(|option| option.starts_with('-') && option.ends_with('='));
                is_match.then(|| word.replacen(old, new, 1))
            });
            replacement.unwrap_or_else(|| word.clone())
        };
        let words =
            Vec::from_iter(command.iter().map(replace_word).chain(self.new_words.iter().cloned()));
        let command = Shell::from(interpreter.platform.os).format_command(words);
        self.fix.and_then(CommandEdit::Replace { command }.into())
    }
}
