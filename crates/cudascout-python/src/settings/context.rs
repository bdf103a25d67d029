//! What a validator reads besides the value: the machine, and the software that is installed.

use cudascout_core::{
    host::{Host, Os},
    inventory::{BuildKind, GpuPackage, InvalidVariable, Inventory, VariableFault},
    metadata::wheel::parse_dist_info_names,
};

/// The software that reads a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumer {
    /// A GPU package, by its import name.
    Package(&'static str),
    Xla,
    Triton,
    Nccl,
}

pub(super) struct SettingContext<'a> {
    pub host: &'a Host,
    pub inventory: &'a Inventory,
}

impl SettingContext<'_> {
    /// Finds the CUDA build of the package whose import name is `name`.
    pub fn find_package(&self, name: &str) -> Option<&GpuPackage> {
        let mut packages = self.inventory.packages.as_ref()?.iter_packages();
        packages.find(|package| package.name == name && package.build_kind == BuildKind::Cuda)
    }

    pub fn has_consumer(&self, consumer: Consumer) -> bool {
        let has_package = |name| self.find_package(name).is_some();
        match consumer {
            Consumer::Package(name) => has_package(name),
            Consumer::Xla => has_package("jax") || has_package("tensorflow"),
            Consumer::Nccl => {
                self.host.get_os() == Os::Linux
                    && (has_package("torch") || self.inventory.iter_copies("nccl").next().is_some())
            }
            Consumer::Triton => {
                self.host.get_os() == Os::Linux
                    && self.find_package("torch").is_some_and(|torch| {
                        let listing =
                            self.host.list_directory(&torch.site_packages).unwrap_or_default();
                        parse_dist_info_names(&listing)
                            .any(|(name, _)| matches!(name, "triton" | "pytorch_triton"))
                    })
            }
        }
    }
}

/// Creates the result of a validator for `token`, a part of the value.
pub(super) fn create_fault(fault: VariableFault, token: &str) -> InvalidVariable {
    InvalidVariable { name: String::new(), fault, token: token.to_owned(), correction: None }
}
