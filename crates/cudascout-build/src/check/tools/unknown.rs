//! Reads the settings of a command whose build tool is unknown.

use crate::check::setting::Setting;
use cudascout_core::Syntax;

use crate::check::{build_config::BuildConfig, command_line::SettingLocation};

/// Creates a configuration from the variables of every tool that the command may start.
pub fn create_config(get_variable: impl Fn(&'static str) -> Option<Setting>) -> BuildConfig {
    BuildConfig {
        arch_settings: [("CUDAARCHS", Syntax::Cmake), ("TORCH_CUDA_ARCH_LIST", Syntax::Torch)]
            .into_iter()
            .filter_map(|(name, syntax)| Some((get_variable(name)?, syntax)))
            .collect(),
        host_compiler: get_variable("CUDAHOSTCXX"),
        toolkit_location: Some(SettingLocation::Variable("CUDA_HOME")),
        ..BuildConfig::new(None)
    }
}
