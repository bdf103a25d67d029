//! Installs the Python frameworks of a plan into the active environment.

use cudascout_core::{
    Certainty, Diagnostic, Fix,
    diagnostic::Subject,
    inventory::{BuildKind, GpuPackage, Package},
    machine::Machine,
    rules::FixBuilder,
    solver::{Destination, Stack},
};

use super::{
    Frontend, Session,
    plan::{Examination, Plan, PlanOptions, Step, create_plan},
};
use crate::{InstallError, environment::TargetEnvironment, interrupt};

/// Returns the commands that install `stack` and then `extra_requirements` in the Python
/// environment of `machine`, if there are any.
pub fn create_framework_fix(
    machine: &Machine,
    stack: &Stack,
    extra_requirements: &[String],
) -> Option<Fix> {
    let builder = FixBuilder::for_inventory(&machine.inventory);
    let has_packages = stack.iter_packages(Destination::PythonEnvironment).next().is_some();
    let framework_fix = has_packages.then(|| builder.install_frameworks(stack));
    let extra_fix = (!extra_requirements.is_empty())
        .then(|| builder.install_with_pinned_frameworks(stack, extra_requirements));
    framework_fix.into_iter().chain(extra_fix).reduce(Fix::and_then)
}

/// Accepts every step that changes the Python environment, and none that changes the store.
struct RepairFrontend<'a> {
    /// The frameworks that the user requested. A step that replaces one is reverted.
    requested: Vec<Package>,
    examine_machine: &'a dyn Fn() -> Result<Examination, InstallError>,
    print_status: &'a dyn Fn(&str),
}

impl Frontend for RepairFrontend<'_> {
    fn examine_machine(&self) -> Result<Examination, InstallError> {
        let examination = (self.examine_machine)()?;
        let installed = list_frameworks(&examination, |_| true);
        match self.requested.iter().find(|package| !installed.contains(package)) {
            Some(package) => Err(InstallError::Invalid(format!("the repair replaced {package}"))),
            None => Ok(examination),
        }
    }

    fn confirm_step(&self, _: &Machine, step: &Step) -> bool {
        step.repair.changes_environment()
    }

    fn print_status(&self, text: &str) {
        (self.print_status)(text);
    }
}

/// Lists the frameworks of `examination` that `is_included` accepts.
fn list_frameworks(
    examination: &Examination,
    is_included: impl Fn(&GpuPackage) -> bool,
) -> Vec<Package> {
    let packages = examination.machine.inventory.packages.iter();
    (packages.flat_map(|packages| &packages.frameworks))
        .filter(|framework| is_included(framework))
        .map(|framework| framework.package.clone())
        .collect()
}

fn is_about_any(diagnostic: &Diagnostic, packages: &[Package]) -> bool {
    matches!(&diagnostic.subject, Subject::Package(name) if packages.iter().any(|package| package.name == *name))
}

/// Whether one of the frameworks `framework_names` of `examination` has an error or a warning.
pub fn has_framework_problem(examination: &Examination, framework_names: &[&str]) -> bool {
    let frameworks =
        list_frameworks(examination, |framework| framework_names.contains(&&*framework.name));
    let mut diagnostics = examination.diagnostics.iter();
    diagnostics.any(|diagnostic| {
        diagnostic.certainty != Certainty::Possible && is_about_any(diagnostic, &frameworks)
    })
}

/// Applies `fix` to the environment, applies the plan of `cudascout fix` with `options` for the new
/// diagnostics without replacing one of `framework_names`, and calls `finish`.
/// If `fix` or `finish` fails, the environment is restored.
///
/// Returns the value of `finish`, and the diagnostics that are new or about those frameworks.
pub fn install_frameworks<Value>(
    (fix, framework_names): (&Fix, &[&str]),
    mut options: PlanOptions<'_>,
    examine_machine: &dyn Fn() -> Result<Examination, InstallError>,
    print_status: &dyn Fn(&str),
    finish: impl FnOnce() -> Result<Value, InstallError>,
) -> Result<(Value, Vec<Diagnostic>), InstallError> {
    let before = examine_machine()?;
    let host = before
        .machine
        .require_host("install")
        .map_err(|error| InstallError::Invalid(error.to_string()))?;
    let environment = TargetEnvironment::select(host, &before.machine.inventory)
        .map_err(InstallError::Rejected)?;
    let lock = environment.acquire_lock(print_status)?;
    let mut transaction = lock.begin_transaction()?;
    // The problems of other packages are not part of this request.
    let is_requested = |framework: &GpuPackage| framework_names.contains(&&*framework.name);
    let earlier_frameworks = list_frameworks(&before, is_requested);
    let mut unrelated = before.diagnostics.clone();
    unrelated.retain(|diagnostic| !is_about_any(diagnostic, &earlier_frameworks));
    let is_new = |diagnostic: &Diagnostic| !unrelated.contains(diagnostic);
    let apply_change = || {
        transaction.try_step(|| environment.apply_fix(fix, print_status))??;
        let installed = examine_machine()?;
        let earlier_steps = create_plan(&before.machine, &unrelated, &options).steps;
        (options.excluded_repairs).extend(
            earlier_steps
                .into_iter()
                .flat_map(|step| [step.repair].into_iter().chain(step.fallbacks)),
        );
        // Another package can bring the CPU build of a requested framework, which must be replaced.
        let requested = list_frameworks(&installed, |framework| {
            is_requested(framework) && framework.build_kind != BuildKind::Cpu
        });
        let frontend = RepairFrontend { requested, examine_machine, print_status };
        let mut session = Session::new(host, Some(environment), &installed, options, &frontend);
        session.apply_steps(&Plan::default(), Some(&mut transaction))?;
        let mut after = examine_machine()?;
        after.diagnostics.retain(is_new);
        interrupt::check_interrupted()?;
        Ok((finish()?, after.diagnostics))
    };
    let result = apply_change();
    if result.is_ok() { transaction.commit() } else { transaction.roll_back() }?;
    result
}
