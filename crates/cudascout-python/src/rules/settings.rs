//! Reports the limits, variables and missing tools that make installed CUDA software fail.

use cudascout_core::{
    Certainty, Diagnostic, Fix,
    arch::{ArchList, ArchSetting, CodeKind, Syntax, ToolkitSupport},
    diagnostic::Subject,
    inventory::{
        BuildKind, InterpreterFault, InvalidVariable, SearchOutcome, SearchSource, VariableFault,
    },
    rules::{arch::BuildArchList, catalog::ARCH_LIST_PTX_ONLY, device_code::JitSettings},
    select::Selection,
};

use super::{FrameworkChecker, GpuIntent};
use crate::{rule_catalog as catalog, settings::variables::VARIABLES};

const GIB: u64 = 1 << 30;
/// With a limit of 7.6 GiB, `cuInit` fails on an H200.
const MIN_ADDRESS_SPACE: u64 = 8 * GIB;
/// On an H100, torch and JAX fail with a limit of 16 GiB, and start with this one.
const FRAMEWORK_ADDRESS_SPACE: u64 = 32 * GIB;
/// Allocated GPU memory takes addresses too, so a lower limit can cap it.
const SAFE_ADDRESS_SPACE: u64 = 256 * GIB;
const ARCH_LIST_VARIABLE: &str = "TORCH_CUDA_ARCH_LIST";

impl FrameworkChecker<'_> {
    pub(super) fn check_settings(&self, selection: &Selection<'_>) -> Vec<Diagnostic> {
        let variables = self.inventory.settings.invalid_variables.iter();
        (variables.filter_map(|variable| self.report_invalid_variable(variable)))
            .chain(self.check_address_space_limit())
            .chain(self.check_interpreter())
            .chain(self.check_active_environment())
            .chain(self.check_triton_tools())
            .chain(self.check_torch_arch_list(selection))
            .collect()
    }

    fn report_invalid_variable(&self, variable: &InvalidVariable) -> Option<Diagnostic> {
        let InvalidVariable { name, fault, token, correction } = variable;
        let spec = VARIABLES.iter().find(|spec| spec.name == name)?;
        let predicate = match fault {
            VariableFault::Syntax => format!("has `{token}`, which is not in the form `key:value`"),
            VariableFault::UnknownOption => format!("has the unknown option `{token}`"),
            VariableFault::InvalidValue => format!("has the invalid value `{token}`"),
            VariableFault::MissingProgram => format!("names `{token}`, which is not a program"),
            VariableFault::MissingFile => format!("names `{token}`, which is not a file"),
            VariableFault::NotDirectory => format!("needs {token} to be a directory"),
            VariableFault::MissingInterface => {
                format!("has `{token}`, which matches no network interface")
            }
        };
        // A login node has other interfaces than the compute nodes that inherit its variables.
        let is_for_other_machine = *fault == VariableFault::MissingInterface
            && (!self.target.is_local || self.gpu_intent == GpuIntent::NoGpu);
        let certainty = spec.certainty.max(Certainty::certain_if(!is_for_other_machine));
        Some(
            Diagnostic::new(
                &catalog::VARIABLE_INVALID,
                Subject::Variable(name.clone()),
                format!("{name} {predicate}"),
            )
            .limit_certainty(certainty)
            .with_evidence([spec.effect])
            .with_fixes(correction.iter().map(|value| Fix::set_variable(name, value)))
            .with_fixes([Fix::unset_variable(name)]),
        )
    }

    fn check_address_space_limit(&self) -> Option<Diagnostic> {
        let limit = self
            .inventory
            .settings
            .address_space_limit
            .filter(|limit| *limit < SAFE_ADDRESS_SPACE)?;
        let message = format!(
            "`ulimit -v` limits the address space to {:.1} GiB, and CUDA reserves far more than it uses",
            limit as f64 / GIB as f64
        );
        let certainty = match self.gpu_intent {
            GpuIntent::NoGpu => Certainty::Possible,
            _ if limit >= FRAMEWORK_ADDRESS_SPACE => Certainty::Possible,
            _ => Certainty::certain_if(limit <= MIN_ADDRESS_SPACE),
        };
        let subject = Subject::Variable("RLIMIT_AS".to_owned());
        let fix = Fix::run_command(["ulimit", "-v", "unlimited"])
            .with_comment("a job scheduler may set a hard limit instead");
        Some(
            Diagnostic::new(&catalog::ADDRESS_SPACE_LIMITED, subject, message)
                .limit_certainty(certainty)
                .with_evidence([
                    "CUDA fails with \"out of memory\" (error 2) although the GPU is empty",
                ])
                .with_fixes([fix]),
        )
    }

    /// Reports the enabled JIT variables that no diagnostic in `reported` is about.
    pub(super) fn report_other_jit_variables(&self, reported: &[Diagnostic]) -> Vec<Diagnostic> {
        let settings = JitSettings::from_variables(|name| self.inventory.get_variable(name));
        let diagnostics = settings.iter_exclusions().map(|(name, code)| {
            let message =
                format!("{name}=1 makes every program fail that has only {code} for the GPU");
            Diagnostic::new(&catalog::JIT_VARIABLE_SET, Subject::Variable(name.to_owned()), message)
                .limit_certainty(Certainty::Possible)
                .with_fixes([Fix::unset_variable(name)])
        });
        let is_new = |new: &Diagnostic| reported.iter().all(|other| other.subject != new.subject);
        diagnostics.filter(is_new).collect()
    }

    fn check_active_environment(&self) -> Option<Diagnostic> {
        const NAME: &str = "VIRTUAL_ENV";
        let step =
            self.inventory.search_trace.iter().find(
                |step| matches!(&step.source, SearchSource::Environment(name) if name == NAME),
            )?;
        (step.outcome == SearchOutcome::Absent).then(|| {
            let message = format!("{NAME} is {}, which does not exist", step.path);
            Diagnostic::new(&catalog::VENV_NOT_FOUND, Subject::Variable(NAME.to_owned()), message)
                .limit_certainty(Certainty::Likely)
                .with_fixes([
                    Fix::instruct("if the environment was moved, create it again: its scripts contain the old path"),
                    Fix::unset_variable(NAME),
                ])
        })
    }

    fn check_interpreter(&self) -> Option<Diagnostic> {
        let InterpreterFault { expected, actual } =
            self.inventory.settings.interpreter_fault.as_ref()?;
        let python = self.inventory.python.as_ref()?;
        let (prefix, path) = (&python.prefix, python.prefix.join("bin/python"));
        let message = match actual {
            Some(actual) => format!(
                "{path} is Python {actual}, but the environment's packages are installed for {expected}"
            ),
            None => format!("{path} is a symlink to a Python {expected} that no longer exists"),
        };
        // Both commands keep the packages. `venv` does not replace an existing symlink.
        let (release, program) = (expected.to_string(), format!("python{expected}"));
        let symlinks = ["python", "python3", &program].map(|name| format!("{prefix}/bin/{name}"));
        let with_venv =
            Fix::run_command(["rm", "-f"].into_iter().chain(symlinks.iter().map(String::as_str)))
                .and_then(Fix::run_command([&program, "-m", "venv", prefix.as_str()]))
                .with_comment(format!("needs {program} on PATH"));
        let with_uv = python.needs_uv.then(|| {
            Fix::run_command([
                "uv",
                "venv",
                "--allow-existing",
                "--python",
                &release,
                prefix.as_str(),
            ])
        });
        let subject = Subject::File(path.to_string());
        Some(
            Diagnostic::new(&catalog::VENV_INTERPRETER_CHANGED, subject, message)
                .with_fixes([with_uv.unwrap_or(with_venv)]),
        )
    }

    /// Every torch installs Triton, and a program that compiles no kernel does not run it.
    fn check_triton_tools(&self) -> Vec<Diagnostic> {
        let settings = &self.inventory.settings;
        let install = |debian_name: &str, fedora_name: &str, description: &str| {
            (self.fix_builder.install_system_package(debian_name, fedora_name))
                .unwrap_or_else(|| Fix::instruct(format!("install {description}")))
        };
        let compiler_diagnostic = settings.is_c_compiler_missing.then(|| {
            let message =
                "Triton and torch.compile need a C compiler, and there is no gcc or clang on PATH";
            Diagnostic::new(
                &catalog::TRITON_COMPILER_MISSING,
                Subject::Variable("CC".to_owned()),
                message,
            )
            .with_evidence(["they fail with \"Failed to find C compiler\""])
            .with_fixes([install("build-essential", "gcc", "gcc")])
        });
        let header_diagnostic = settings.missing_python_header.as_ref().map(|path| {
            let directory = path.get_parent_or_root();
            let release = directory.get_file_name();
            let message = format!("Triton and torch.compile need {path}, which does not exist");
            let description = format!("the headers of {release}");
            Diagnostic::new(
                &catalog::TRITON_HEADER_MISSING,
                Subject::File(path.to_string()),
                message,
            )
            .with_evidence(["they fail with \"fatal error: Python.h: No such file or directory\""])
            .with_fixes([install(
                &format!("{release}-dev"),
                &format!("{release}-devel"),
                &description,
            )])
        });
        let certainty = Certainty::likely_if(self.gpu_intent >= GpuIntent::Available);
        (compiler_diagnostic.into_iter().chain(header_diagnostic))
            .map(|diagnostic| diagnostic.limit_certainty(certainty))
            .collect()
    }

    /// Checks the list for which torch compiles extensions, at installation or on first use.
    fn check_torch_arch_list(&self, selection: &Selection<'_>) -> Option<Diagnostic> {
        self.packages
            .find_framework("torch")
            .filter(|torch| torch.build_kind == BuildKind::Cuda)?;
        let value =
            self.inventory.get_variable(ARCH_LIST_VARIABLE).filter(|value| !value.is_empty())?;
        let setting = format!("{ARCH_LIST_VARIABLE}={value}");
        let support = (selection.toolkit)
            .filter(|toolkit| toolkit.find_usable_component("nvcc").is_some())
            .and_then(|toolkit| toolkit.get_toolkit_support());
        let (message, evidence, list) = match ArchSetting::parse(value, Syntax::Torch) {
            Ok(ArchSetting::List(list)) => {
                let build = BuildArchList {
                    setting: &setting,
                    list: &list,
                    support,
                    uses_half_precision: false,
                };
                let mut diagnostics = build.check_targets(self.target).into_iter();
                let diagnostic =
                    diagnostics.find(|diagnostic| !diagnostic.has_rule(&ARCH_LIST_PTX_ONLY))?;
                (diagnostic.message, diagnostic.evidence, list)
            }
            Ok(_) => return None,
            Err(error) => {
                let evidence = "building an extension fails with \"Unknown CUDA arch\"".to_owned();
                (
                    format!("{setting} is invalid: {error}"),
                    vec![evidence],
                    error.suggestion.unwrap_or_default(),
                )
            }
        };
        let subject = Subject::Variable(ARCH_LIST_VARIABLE.to_owned());
        Some(
            Diagnostic::new(&catalog::TORCH_ARCH_LIST_INVALID, subject, message)
                .limit_certainty(Certainty::Likely)
                .with_evidence(evidence)
                .with_fixes(self.suggest_arch_list(&list, support))
                .with_fixes([Fix::unset_variable(ARCH_LIST_VARIABLE)]),
        )
    }

    /// Suggests the entries of `list` that the toolkit supports, and one for each GPU without any.
    fn suggest_arch_list(
        &self,
        list: &ArchList,
        support: Option<ToolkitSupport<'_>>,
    ) -> Option<Fix> {
        let supported = (list.iter_targets())
            .filter(|target| support.is_none_or(|support| support.can_build(target.arch)));
        let gpu_list = self.target.create_arch_list(support);
        let gpu_targets = gpu_list.iter_targets().filter(|target| target.kind == CodeKind::Sass);
        let list = ArchList::from_iter(supported.chain(gpu_targets));
        (!list.is_empty()).then(|| Fix::set_variable(ARCH_LIST_VARIABLE, list.spelt(Syntax::Torch)))
    }
}
