//! Finds the package managers that the execution policy allows, without running them.

use cudascout_core::host::{Host, HostPath, Os};

/// Variables that give uv another index than PyPI.
const UV_INDEX_VARIABLES: [&str; 5] =
    ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_FIND_LINKS", "UV_CONFIG_FILE"];

/// The package managers on `PATH`.
#[derive(Clone, Debug, Default)]
pub struct Installers {
    pub uv: Option<HostPath>,
    /// `pip3` or `pip`.
    pub pip: Option<HostPath>,
    pub python: Option<HostPath>,
    pub conda: Option<(CondaTool, HostPath)>,
}

/// A client of conda-forge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CondaTool {
    Micromamba,
    Mamba,
    Conda,
    Pixi,
}

impl CondaTool {
    /// In order of preference.
    pub const ALL: [Self; 4] = [Self::Micromamba, Self::Mamba, Self::Conda, Self::Pixi];

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Micromamba => "micromamba",
            Self::Mamba => "mamba",
            Self::Conda => "conda",
            Self::Pixi => "pixi",
        }
    }
}

impl Installers {
    pub fn find(host: &Host) -> Self {
        let find_program = |name: &str| {
            host.find_programs(name).find(|program| host.check_executable(program).is_ok())
        };
        // `micromamba shell init` and `conda init` define a shell function, and export the path.
        let find_exported_program = |name: &str| {
            let programs = ["MAMBA_EXE", "CONDA_EXE"].map(|variable| host.get_user_path(variable));
            let file_name = host.get_os().format_executable_name(name);
            let mut programs = programs.into_iter().flatten();
            (programs.find(|program| program.has_file_name(&file_name) && host.is_file(program)))
                .inspect(|program| host.trust_path(program))
        };
        let find_conda_tool = |tool: CondaTool| {
            let name = tool.get_name();
            Some((tool, find_program(name).or_else(|| find_exported_program(name))?))
        };
        let python_names =
            if host.get_os() == Os::Windows { ["py", "python"] } else { ["python3", "python"] };
        Self {
            uv: find_program("uv"),
            pip: ["pip3", "pip"].into_iter().find_map(find_program),
            python: python_names.into_iter().find_map(find_program),
            conda: CondaTool::ALL.into_iter().find_map(find_conda_tool),
        }
    }

    /// Whether there is certainly no package manager. An interpreter may have the pip module.
    pub fn is_empty(&self) -> bool {
        self.uv.is_none() && self.pip.is_none() && self.python.is_none() && self.conda.is_none()
    }

    /// Returns uv, unless wheels must come through pip to reach the user's mirror.
    pub fn select_uv(&self, host: &Host) -> Option<&HostPath> {
        self.uv.as_ref().filter(|_| self.pip.is_none() || !Self::is_only_pip_configured(host))
    }

    /// Whether pip is configured with a mirror and uv is not. uv does not read pip's settings.
    pub fn is_only_pip_configured(host: &Host) -> bool {
        let (user_directory, system_directory, pip_file) = match host.get_os() {
            Os::Windows => (
                host.get_variable_path("APPDATA"),
                host.get_variable_path("ProgramData"),
                "pip.ini",
            ),
            Os::Linux => (
                (host.get_variable_path("XDG_CONFIG_HOME"))
                    .or_else(|| Some(host.get_home_directory()?.join(".config"))),
                Some(HostPath::new("/etc")),
                "pip.conf",
            ),
        };
        let directories = Vec::from_iter(user_directory.into_iter().chain(system_directory));
        let names_index = |path: HostPath| {
            host.read_text(&path, 1 << 20).is_ok_and(|text| text.contains("index"))
        };
        let mut pip_files = (directories.iter())
            .flat_map(|directory| [directory.join("pip"), directory.clone()])
            .chain(host.get_home_directory().map(|home| home.join(".pip")))
            .chain(host.get_variable_path("VIRTUAL_ENV"))
            .map(|directory| directory.join(pip_file))
            .chain(host.get_variable_path("PIP_CONFIG_FILE"));
        let is_set = |name: &&str| host.get_variable(name).is_some();
        let is_uv_configured = UV_INDEX_VARIABLES.iter().any(is_set)
            || directories.iter().any(|directory| names_index(directory.join("uv/uv.toml")));
        !is_uv_configured
            && (["PIP_INDEX_URL", "PIP_NO_INDEX"].iter().any(is_set) || pip_files.any(names_index))
    }
}
