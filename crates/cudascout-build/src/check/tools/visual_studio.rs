//! Reads the settings of CMake's Visual Studio generators, which take the toolkit from MSBuild's
//! files instead of `PATH`.

use cudascout_core::host::Os;

use crate::check::{command_line::SettingLocation, reader::CommandReader};

#[derive(Debug)]
pub struct VisualStudioConfig {
    /// The `cuda=` field of the toolset: a release or a path.
    pub cuda_toolset: Option<String>,
    /// Where to write `cuda_toolset`.
    pub toolset_location: SettingLocation,
}

impl VisualStudioConfig {
    /// Returns `None` unless `generator` is Visual Studio, which is the default on Windows.
    pub fn from_generator(
        reader: CommandReader<'_>,
        generator: Option<&str>,
        toolset: Option<&str>,
        toolset_location: SettingLocation,
    ) -> Option<Self> {
        let generator = generator.or(reader.query.get_variable("CMAKE_GENERATOR"));
        let cuda_toolset = toolset
            .and_then(|toolset| toolset.split(',').find_map(|field| field.strip_prefix("cuda=")))
            .map(str::to_owned);
        (reader.query.get_os() == Os::Windows
            && generator.is_none_or(|name| name.starts_with("Visual Studio")))
        .then_some(Self { cuda_toolset, toolset_location })
    }
}
