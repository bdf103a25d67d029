//! Describes the steps of a plan in the form that `install` reports.

use cudascout_core::{
    catalog::PackageSource,
    diagnostic::{Action, PackageChange, PackageManager, PackageOperation},
    inventory::parse_requirement_name,
    machine::Machine,
};

use super::plan::Step;
use crate::{PackageSummary, PlanSummary};

/// Lists the packages that `steps` request on `machine`. Where the package manager selects the
/// version, `version` is the requested range, and the size is unknown.
pub fn summarize_steps(machine: &Machine, steps: &[Step]) -> PlanSummary {
    let stack = steps.iter().find_map(|step| step.repair.stack.as_ref());
    let mut summary =
        stack.map_or_else(|| summarize_current_state(machine), PlanSummary::from_stack);
    let repairs = steps.iter().map(|step| &step.repair).filter(|repair| repair.stack.is_none());
    for action in repairs.flat_map(|repair| &repair.fix.actions) {
        if let Action::ChangePackages(change) = action
            && change.operation == PackageOperation::Install
        {
            summary
                .packages
                .extend(change.packages.iter().map(|item| summarize_requirement(item, change)));
        }
    }
    summary
}

fn summarize_current_state(machine: &Machine) -> PlanSummary {
    let mut packages =
        machine.inventory.packages.iter().flat_map(|packages| packages.iter_packages());
    let cuda = (packages.find_map(|package| package.cuda.clone()))
        .or_else(|| machine.create_selection().toolkit?.cuda.clone());
    PlanSummary {
        cuda: cuda.map_or_default(|cuda| cuda.release().to_string()),
        packages: Vec::new(),
        download_size: 0,
        licenses: Vec::new(),
    }
}

fn summarize_requirement(requirement: &str, change: &PackageChange) -> PackageSummary {
    let specifier =
        requirement.find(['=', '<', '>', '~', '!']).map_or("*", |start| &requirement[start..]);
    let source = match change.manager {
        PackageManager::Conda { .. } => PackageSource::CondaForge,
        _ if change.options.iter().any(|option| option.starts_with("--index")) => {
            PackageSource::Pytorch
        }
        _ => PackageSource::Pypi,
    };
    PackageSummary {
        name: parse_requirement_name(requirement),
        version: specifier.trim_start_matches('=').to_owned(),
        source,
        download_size: 0,
        build: None,
        is_verified: false,
    }
}
