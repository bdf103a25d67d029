//! Checks the packages that the install commands of a command line would put into an environment.

use cudascout_core::{
    Version, host::Host, inventory::Package, machine::Machine,
    metadata::wheel::parse_dist_info_names, request::RuntimeTarget,
};
use cudascout_python::project::{self, PackageSet, ProjectPath, ReadContext};

use super::{CheckResult, CommandLine, shell_words::get_program_name};

/// Returns what `command_line` installs. `result` is that of its build check, which is
/// discarded if the command compiles nothing.
pub fn read_install_step(
    command_line: &CommandLine,
    result: &mut CheckResult,
) -> Option<PackageSet> {
    let machine = &result.machine;
    let local_host = machine.host.is_none().then(Host::for_local_machine);
    let host = machine.host.as_ref().or(local_host.as_ref())?;
    let words = &command_line.words[command_line.get_program_index()..];
    let is_pip = words.iter().take(3).any(|word| get_program_name(word).starts_with("pip"));
    let python = find_python_version(machine).filter(|_| is_pip);
    let context = ReadContext {
        host,
        platform: machine.inventory.platform,
        python: python.as_ref(),
        locate_path: &|path| {
            Some(ProjectPath { path: host.to_absolute_path(path), display_path: path.to_owned() })
        },
        get_variable: &|name| machine.get_variable(name).map(str::to_owned),
    };
    let set = project::read_install_command(words, None, &context)?;
    if result.tool.is_none() && !set.has_source_build() {
        result.diagnostics.clear();
        result.summary_rows.clear();
    }
    Some(set)
}

/// Checks `set`, and adds the packages and the diagnostics to `result`.
pub fn check_installed_set(mut set: PackageSet, result: &mut CheckResult) {
    let machine = &result.machine;
    set.set_installed_packages(list_installed_packages(machine));
    let report =
        project::check_packages(&set, &[RuntimeTarget::new(&machine.inventory, &machine.request)]);
    let packages = Vec::from_iter(report.packages.iter().map(ToString::to_string));
    if (result.tool.is_none() && !set.has_source_build()) || !packages.is_empty() {
        result.summary_rows.push((
            "Packages",
            if packages.is_empty() { "no GPU packages".to_owned() } else { packages.join(", ") },
        ));
    }
    result.corrected_command =
        result.corrected_command.take().or_else(|| report.find_corrected_command());
    result.diagnostics.extend(report.diagnostics);
    result.installs_packages = !set.has_source_build();
}

/// Returns the version in the path of the environment's `lib/python3.N/site-packages`.
fn find_python_version(machine: &Machine) -> Option<Version> {
    let mut directories = machine.inventory.python.as_ref()?.site_directories.iter();
    directories.find_map(|directory| {
        Version::leading(directory.parent()?.get_file_name().strip_prefix("python")?)
    })
}

fn list_installed_packages(machine: &Machine) -> Vec<Package> {
    let Some((host, python)) = machine.host.as_ref().zip(machine.inventory.python.as_ref()) else {
        return Vec::new();
    };
    let mut packages = Vec::new();
    for listing in
        python.site_directories.iter().filter_map(|directory| host.list_directory(directory).ok())
    {
        packages.extend(
            parse_dist_info_names(&listing).map(|(name, version)| Package {
                name: name.to_owned(),
                version: version.to_owned(),
            }),
        );
    }
    packages
}
