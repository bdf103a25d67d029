//! Reads the limits, variables and tools that the installed CUDA software uses at run time.
//!
//! A variable is validated only if software that reads it is installed, and only as strictly as
//! that software does. Variables whose invalid values are ignored, such as `TRITON_PTXAS_PATH`, are
//! absent on purpose.

mod allocator;
mod context;
mod interpreter;
mod network;
mod triton;
pub mod variables;

use context::{Consumer, SettingContext};
use cudascout_core::{
    Diagnostic,
    diagnostic::Subject,
    host::{Host, Os},
    inventory::{InvalidVariable, Inventory, RuntimeSettings},
};
pub(crate) use interpreter::list_python_releases;
use variables::VARIABLES;

pub fn read_settings(host: &Host, inventory: &Inventory) -> RuntimeSettings {
    let context = SettingContext { host, inventory };
    let invalid_variables = VARIABLES.iter().filter_map(|spec| {
        let value = host.get_raw_variable(spec.name).filter(|value| !value.is_empty())?;
        let fault =
            context.has_consumer(spec.consumer).then(|| (spec.validate)(&context, value))??;
        Some(InvalidVariable { name: spec.name.to_owned(), ..fault })
    });
    let has_triton = context.has_consumer(Consumer::Triton);
    RuntimeSettings {
        address_space_limit: read_address_space_limit(host, inventory),
        invalid_variables: invalid_variables.collect(),
        is_c_compiler_missing: has_triton && !triton::has_default_compiler(host),
        missing_python_header: (inventory.python.as_ref().filter(|_| has_triton))
            .and_then(|python| triton::find_missing_header(host, &python.prefix)),
        interpreter_fault: (inventory.python.as_ref().filter(|_| inventory.packages.is_some()))
            .and_then(|python| interpreter::find_fault(host, python)),
    }
}

/// Whether `diagnostic` is about a variable that a failed program does not read. `uses_software`
/// tells whether the program uses a package or library, such as `torch` or `nccl`.
pub fn is_setting_of_other_software(
    diagnostic: &Diagnostic,
    uses_software: impl Fn(&str) -> bool,
) -> bool {
    let Subject::Variable(name) = &diagnostic.subject else { return false };
    VARIABLES.iter().find(|spec| spec.name == name).is_some_and(|spec| match spec.consumer {
        Consumer::Package(package) => !uses_software(package),
        Consumer::Xla => !uses_software("jax") && !uses_software("tensorflow"),
        Consumer::Triton => !uses_software("triton"),
        Consumer::Nccl => !uses_software("nccl"),
    })
}

fn read_address_space_limit(host: &Host, inventory: &Inventory) -> Option<u64> {
    let uses_cuda = inventory.packages.is_some() || !inventory.installations.is_empty();
    let path = (uses_cuda && host.get_os() == Os::Linux)
        .then(|| host.to_absolute_path("/proc/self/limits"))?;
    let limits = host.read_text(&path, 1 << 12).ok()?;
    let values = limits.lines().find_map(|line| line.strip_prefix("Max address space"))?;
    values.split_whitespace().next()?.parse().ok()
}
