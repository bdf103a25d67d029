//! The CMake options through which projects set their architectures, instead of
//! `CMAKE_CUDA_ARCHITECTURES`. The comment of each row names the source file that reads the option.

use crate::{ArchList, Syntax};

/// The value syntax of a [`ProjectArchOption`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ValueSyntax {
    List(Syntax),
    /// `75;86`
    Numbers,
    /// `sm_75`, for one architecture.
    SassTarget,
    /// One boolean option for each architecture, of which only one may be on.
    KokkosSwitch,
}

/// A CMake option that sets the architectures of a project.
#[derive(Debug, PartialEq, Eq)]
pub struct ProjectArchOption {
    /// The name of the cache entry. For Kokkos it is the prefix of the names.
    pub name: &'static str,
    /// The lowercase name in the `project()` call.
    pub project: &'static str,
    syntax: ValueSyntax,
}

const fn define_option(
    name: &'static str,
    project: &'static str,
    syntax: ValueSyntax,
) -> ProjectArchOption {
    ProjectArchOption { name, project, syntax }
}

/// Projects that others embed come last.
pub static ALL: &[ProjectArchOption] = &[
    // apache/mxnet: CMakeLists.txt
    define_option("MXNET_CUDA_ARCH", "mxnet", ValueSyntax::List(Syntax::Torch)),
    // OpenNMT/CTranslate2: CMakeLists.txt
    define_option("CUDA_ARCH_LIST", "ctranslate2", ValueSyntax::List(Syntax::Torch)),
    // hank-ai/darknet: CM_dependencies.cmake
    define_option("DARKNET_CUDA_ARCHITECTURES", "darknet", ValueSyntax::List(Syntax::Cmake)),
    // AlexeyAB/darknet: CMakeLists.txt
    define_option("CUDA_ARCHITECTURES", "darknet", ValueSyntax::List(Syntax::Torch)),
    // opencv/opencv: cmake/OpenCVDetectCUDAUtils.cmake; also Caffe and Paddle
    define_option("CUDA_ARCH_BIN", "opencv", ValueSyntax::Numbers),
    // pytorch/pytorch: cmake/public/utils.cmake
    define_option("TORCH_CUDA_ARCH_LIST", "torch", ValueSyntax::List(Syntax::Torch)),
    // kokkos/kokkos: cmake/kokkos_arch.cmake
    define_option("Kokkos_ARCH_", "kokkos", ValueSyntax::KokkosSwitch),
    // lammps/lammps: the GPU package
    define_option("GPU_ARCH", "lammps", ValueSyntax::SassTarget),
    // NVIDIA/cutlass: CMakeLists.txt
    define_option("CUTLASS_NVCC_ARCHS", "cutlass", ValueSyntax::Numbers),
];

/// The suffixes of `Kokkos_ARCH_`, each of which ends with its compute capability.
#[rustfmt::skip]
const KOKKOS_ARCHS: [(&str, &[u16]); 9] = [
    ("KEPLER", &[30, 32, 35, 37]), ("MAXWELL", &[50, 52, 53]), ("PASCAL", &[60, 61]),
    ("VOLTA", &[70, 72]), ("TURING", &[75]), ("AMPERE", &[80, 86, 87]), ("ADA", &[89]),
    ("HOPPER", &[90]), ("BLACKWELL", &[100, 120]),
];

/// Finds the option of the top-level project `project_name`, or else of a project that it embeds.
/// `has_entry` tells whether a cache entry of the given name exists.
pub fn find_option(
    project_name: &str,
    has_entry: impl Fn(&str) -> bool,
) -> Option<&'static ProjectArchOption> {
    let is_top_level =
        |option: &&ProjectArchOption| option.project.eq_ignore_ascii_case(project_name);
    let is_defined = |option: &&ProjectArchOption| match option.syntax {
        ValueSyntax::KokkosSwitch => {
            has_entry("Kokkos_ARCH_HOPPER90") || has_entry("Kokkos_ARCH_VOLTA70")
        }
        // Unrelated projects use these names with other syntaxes.
        _ if ["GPU_ARCH", "CUDA_ARCHITECTURES"].contains(&option.name) && !is_top_level(option) => {
            false
        }
        _ => has_entry(option.name),
    };
    (ALL.iter().filter(is_top_level).find(is_defined))
        .or_else(|| ALL.iter().find(is_top_level))
        .or_else(|| ALL.iter().find(is_defined))
}

impl ProjectArchOption {
    /// Returns the cache entries that make the project build `list`, or `None` if the option cannot
    /// express it. `get_entry` returns the current value of a cache entry.
    pub fn create_definitions<'a>(
        &self,
        list: &ArchList,
        get_entry: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Vec<(String, String)>> {
        let archs = list.get_archs();
        let oldest = archs.first()?;
        let value = match self.syntax {
            ValueSyntax::List(syntax) => list.spelt(syntax),
            ValueSyntax::Numbers => Vec::from_iter(archs.iter().map(ToString::to_string)).join(";"),
            ValueSyntax::SassTarget => format!("sm_{oldest}"),
            ValueSyntax::KokkosSwitch => {
                return create_kokkos_definitions(oldest.capability.to_number(), get_entry);
            }
        };
        let dependent_entry = match self.name {
            // The first configure step copies the option to this entry.
            "CUTLASS_NVCC_ARCHS" => Some(("CUTLASS_NVCC_ARCHS_ENABLED", value.clone())),
            "CUDA_ARCH_BIN" => Some(("CUDA_ARCH_NAME", "Manual".to_owned())),
            _ => None,
        };
        let dependent_entry = dependent_entry.filter(|(name, _)| get_entry(name).is_some());
        let definitions = [(self.name, value)].into_iter().chain(dependent_entry);
        Some(definitions.map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

/// Turns on the newest option whose SASS runs on `capability`, and turns off every other one.
fn create_kokkos_definitions<'a>(
    capability: u16,
    get_entry: impl Fn(&str) -> Option<&'a str>,
) -> Option<Vec<(String, String)>> {
    let options = Vec::from_iter(KOKKOS_ARCHS.iter().flat_map(|(family, numbers)| {
        numbers.iter().map(move |number| (*number, format!("Kokkos_ARCH_{family}{number}")))
    }));
    let (_, selected) = options
        .iter()
        .rfind(|(number, _)| number / 10 == capability / 10 && *number <= capability)?;
    let is_on = |name: &&String| {
        get_entry(name)
            .is_some_and(|value| ["ON", "1", "TRUE", "YES"].contains(&&*value.to_ascii_uppercase()))
    };
    let others =
        options.iter().map(|(_, name)| name).filter(|name| *name != selected).filter(is_on);
    let disabled = others.map(|name| (name.clone(), "OFF".to_owned()));
    Some(disabled.chain([(selected.clone(), "ON".to_owned())]).collect())
}
