//! Parses architecture settings in the syntax of each build tool.

use super::{
    Arch, ArchList, ArchVariant, Capability, CodeKind, CodeTarget, Syntax, ToolkitSupport,
};
use crate::tables::gpus;

/// The architecture names that torch expands. A name precedes any name that is its prefix.
const TORCH_NAMES: [(&str, &str); 15] = [
    ("Kepler+Tesla", "3.7"),
    ("Kepler", "3.5+PTX"),
    ("Maxwell+Tegra", "5.3"),
    ("Maxwell", "5.0;5.2+PTX"),
    ("Pascal", "6.0;6.1+PTX"),
    ("Volta+Tegra", "7.2"),
    ("Volta", "7.0+PTX"),
    ("Turing", "7.5+PTX"),
    ("Ampere+Tegra", "8.7"),
    ("Ampere", "8.0;8.6+PTX"),
    ("Ada", "8.9+PTX"),
    ("Hopper", "9.0+PTX"),
    ("Blackwell+Tegra", "11.0"),
    ("Blackwell", "10.0;10.3;12.0;12.1+PTX"),
    ("Rubin", "10.7+PTX"),
];

/// The value of an architecture setting, such as `CMAKE_CUDA_ARCHITECTURES`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArchSetting {
    List(ArchList),
    /// The GPUs of the build machine.
    Native,
    All,
    AllMajor,
    /// The project or the compiler decides.
    Unspecified,
}

/// A setting that its build tool rejects.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct ArchSyntaxError {
    pub reason: String,
    /// The list that was probably intended: the setting parsed in any tool's syntax.
    pub suggestion: Option<ArchList>,
}

impl ArchSetting {
    /// Parses `text` in `syntax`, as strictly as the build tool does.
    pub fn parse(text: &str, syntax: Syntax) -> Result<Self, ArchSyntaxError> {
        match (syntax, text) {
            (Syntax::Nvcc, _) => {
                Self::from_nvcc_arguments(&Vec::from_iter(text.split_whitespace()))
            }
            (Syntax::Cmake | Syntax::Torch, "native") => Ok(Self::Native),
            (Syntax::Cmake, "all") => Ok(Self::All),
            (Syntax::Cmake, "all-major") => Ok(Self::AllMajor),
            (Syntax::Cmake, _)
                if ["0", "off", "no", "false", "n", "ignore"]
                    .contains(&&*text.to_ascii_lowercase()) =>
            {
                Ok(Self::Unspecified)
            }
            (Syntax::Cmake, _) => parse_entries(
                text,
                text.split(';'),
                parse_cmake_entry,
                "CMake expects numbers such as 75 or 86-real, separated by `;`",
            ),
            // The CMake build of torch itself accepts these values.
            (Syntax::Torch, "All" | "Common" | "Auto") => Ok(Self::Unspecified),
            (Syntax::Torch, _) => {
                let expanded = TORCH_NAMES
                    .iter()
                    .fold(text.to_owned(), |text, (name, list)| text.replace(name, list));
                parse_entries(
                    text,
                    expanded.split([';', ' ']),
                    parse_torch_entry,
                    "torch expects values such as 7.5 or 8.6+PTX, separated by `;` or spaces",
                )
            }
            (Syntax::Xla, _) => parse_entries(
                text,
                text.split(','),
                parse_lenient_entry,
                "XLA expects targets such as sm_75 or compute_86, separated by `,`",
            ),
        }
    }

    /// Parses the `-arch`, `-code` and `-gencode` options in nvcc's `arguments`.
    pub fn from_nvcc_arguments(arguments: &[impl AsRef<str>]) -> Result<Self, ArchSyntaxError> {
        let find_values = |names: [&'static str; 2]| find_nvcc_option_values(arguments, names);
        let mut targets = Vec::new();
        for value in find_values(["-gencode", "--generate-code"]) {
            targets.extend(parse_gencode(value)?);
        }
        let codes = Vec::from_iter(find_values(["-code", "--gpu-code"])).join(",");
        match find_values(["-arch", "--gpu-architecture"]).last() {
            Some("native") => return Ok(Self::Native),
            Some("all") => return Ok(Self::All),
            Some("all-major") => return Ok(Self::AllMajor),
            Some(value) if codes.is_empty() => {
                // `-arch=sm_90a` also generates PTX for the base architecture, `compute_90`.
                let target = parse_nvcc_target(value)?;
                targets.extend([
                    target,
                    CodeTarget::for_ptx(target.arch),
                    CodeTarget::for_ptx(Arch::from(target.arch.capability)),
                ]);
            }
            Some(value) => targets.extend(parse_code_list(value, &codes)?),
            None if codes.is_empty() => {}
            None => return Err(create_nvcc_error(&codes, "`-code` requires `-arch`")),
        }
        Ok(if targets.is_empty() {
            Self::Unspecified
        } else {
            Self::List(targets.into_iter().collect())
        })
    }

    /// Returns the targets that this setting generates with the toolkit `support`, or `None` if
    /// they depend on anything else.
    pub fn to_arch_list(&self, support: Option<ToolkitSupport<'_>>) -> Option<ArchList> {
        let mut capabilities = match self {
            Self::List(list) => return Some(list.clone()),
            Self::All | Self::AllMajor => support?.list_capabilities(),
            Self::Native | Self::Unspecified => return None,
        };
        let newest_major =
            capabilities.iter().rfind(|capability| capability.to_number() % 10 == 0).copied();
        if *self == Self::AllMajor {
            capabilities.dedup_by_key(|capability| capability.get_major());
        }
        Some(
            capabilities
                .into_iter()
                .map(CodeTarget::for_sass)
                .chain(newest_major.map(CodeTarget::for_ptx))
                .collect(),
        )
    }
}

/// Creates the error for the option `value`, which nvcc rejects for `reason`.
fn create_nvcc_error(value: &str, reason: &str) -> ArchSyntaxError {
    ArchSyntaxError {
        reason: format!("nvcc does not accept `{value}`: {reason}"),
        suggestion: infer_arch_list(value),
    }
}

fn parse_nvcc_target(word: &str) -> Result<CodeTarget, ArchSyntaxError> {
    let word = word.trim_matches(['[', ']', '"', '\'', '\\']);
    let target = word.replacen("lto_", "sm_", 1).parse();
    target.map_err(|_| create_nvcc_error(word, "it expects a target such as sm_75 or compute_75"))
}

/// Splits `value`, the argument of one `-gencode`, into the values of `arch` and `code`. They may be
/// in either order, and the second keyword may follow spaces or an opening quote.
pub fn split_gencode(value: &str) -> Option<(&str, &str)> {
    let text = value.trim_matches(['"', '\'']);
    let split_keywords = |first: &str, second: &str| {
        let (first_value, second_value) = text.strip_prefix(first)?.split_once(second)?;
        Some((first_value.trim_end_matches([' ', '"']).strip_suffix(',')?, second_value))
    };
    split_keywords("arch=", "code=")
        .or_else(|| split_keywords("code=", "arch=").map(|(codes, arch)| (arch, codes)))
}

/// Parses `value`, the argument of one `-gencode`.
fn parse_gencode(value: &str) -> Result<Vec<CodeTarget>, ArchSyntaxError> {
    let (arch, codes) = split_gencode(value)
        .ok_or_else(|| create_nvcc_error(value, "it expects arch=compute_75,code=sm_75"))?;
    if codes.contains(',') && codes.starts_with(char::is_alphabetic) && !value.contains("\"code=") {
        return Err(create_nvcc_error(codes, "after `code=` it expects a list in square brackets"));
    }
    parse_code_list(arch, codes)
}

/// Parses the targets in `codes`. Fails unless nvcc can generate each from the PTX of `arch`.
fn parse_code_list(arch: &str, codes: &str) -> Result<Vec<CodeTarget>, ArchSyntaxError> {
    let source = parse_nvcc_target(arch)?;
    if source != CodeTarget::for_ptx(source.arch) && !arch.starts_with("lto_") {
        return Err(create_nvcc_error(arch, "with `code` it expects an `arch` such as compute_75"));
    }
    let parse_code = |word: &str| {
        let code = parse_nvcc_target(word)?;
        let (source_arch, output_arch) = (source.arch, code.arch);
        let can_generate = match code.kind {
            CodeKind::Ptx => output_arch.capability == source_arch.capability,
            CodeKind::Sass if source_arch.variant == ArchVariant::Specific => {
                output_arch == source_arch
            }
            CodeKind::Sass => output_arch.capability >= source_arch.capability,
        };
        can_generate
            .then_some(code)
            .ok_or_else(|| create_nvcc_error(word, &format!("it cannot be generated from {arch}")))
    };
    codes.split(',').map(parse_code).collect()
}

/// Finds in `arguments` the values of the nvcc option whose short and long forms are `names`. A
/// value follows `=` or is the next argument.
pub fn find_nvcc_option_values<'a>(
    arguments: &'a [impl AsRef<str>],
    names: [&'static str; 2],
) -> impl Iterator<Item = &'a str> {
    arguments.iter().enumerate().filter_map(move |(index, argument)| {
        match names.iter().find_map(|name| argument.as_ref().strip_prefix(name))? {
            "" => arguments.get(index + 1).map(AsRef::as_ref),
            rest => rest.strip_prefix('='),
        }
    })
}

/// Parses `words`, the entries of the setting `text`, with `parse_entry`. `expectation` describes
/// the valid syntax in the error.
fn parse_entries<'a>(
    text: &str,
    words: impl Iterator<Item = &'a str>,
    parse_entry: fn(&str) -> Option<Vec<CodeTarget>>,
    expectation: &str,
) -> Result<ArchSetting, ArchSyntaxError> {
    let create_error = |actual: &str| ArchSyntaxError {
        reason: format!("{expectation}, not {actual}"),
        suggestion: infer_arch_list(text),
    };
    let lists = words
        .filter(|word| !word.is_empty())
        .map(|word| parse_entry(word).ok_or_else(|| create_error(&format!("`{word}`"))));
    let list: ArchList = lists.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
    if list.is_empty() { Err(create_error("an empty list")) } else { Ok(ArchSetting::List(list)) }
}

/// Parses `word`, such as `86`, `86-real` or `86-virtual`.
fn parse_cmake_entry(word: &str) -> Option<Vec<CodeTarget>> {
    let (number, kind) = word.split_once('-').unwrap_or((word, ""));
    let arch: Arch = number.parse().ok().filter(|_| !word.contains('.') && !word.ends_with('-'))?;
    match kind {
        "" => Some(vec![CodeTarget::for_sass(arch), CodeTarget::for_ptx(arch)]),
        "real" => Some(vec![CodeTarget::for_sass(arch)]),
        "virtual" => Some(vec![CodeTarget::for_ptx(arch)]),
        _ => None,
    }
}

/// Parses `word`, such as `8.6` or `8.6+PTX`.
fn parse_torch_entry(word: &str) -> Option<Vec<CodeTarget>> {
    let number = word.strip_suffix("+PTX").unwrap_or(word);
    let arch = number
        .parse::<Arch>()
        .ok()
        .filter(|arch| number.contains('.') && arch.variant != ArchVariant::Family)?;
    Some(
        [CodeTarget::for_sass(arch)]
            .into_iter()
            .chain((number != word).then(|| CodeTarget::for_ptx(arch)))
            .collect(),
    )
}

/// Parses `word` in the syntax of any build tool.
fn parse_lenient_entry(word: &str) -> Option<Vec<CodeTarget>> {
    let word = word.to_ascii_lowercase().replace('.', "");
    let number =
        word.trim_start_matches("compute").trim_start_matches("sm").trim_start_matches(['_', '-']);
    parse_cmake_entry(number.trim_end_matches("+ptx"))
}

/// Infers the intended list from `text`, which is in any tool's syntax or is a GPU name.
fn infer_arch_list(text: &str) -> Option<ArchList> {
    let words = text.split([';', ',', ' ', '"', '\'', '\\']).filter(|word| !word.is_empty());
    let from_entries = words
        .map(parse_lenient_entry)
        .collect::<Option<Vec<_>>>()
        .map(|lists| lists.into_iter().flatten().collect::<ArchList>());
    let find_capability = || -> Option<Capability> { gpus::find_by_name(text)?.capability };
    from_entries
        .or_else(|| Some(ArchList::covering([find_capability()?])))
        .filter(|list| !list.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn convert_to_cmake(text: &str, syntax: Syntax) -> String {
        match ArchSetting::parse(text, syntax) {
            Ok(setting) => setting
                .to_arch_list(Some(ToolkitSupport::for_release(&"13.0".parse().unwrap())))
                .unwrap()
                .spelt(Syntax::Cmake),
            Err(error) => {
                format!("suggests {}", error.suggestion.unwrap_or_default().spelt(Syntax::Cmake))
            }
        }
    }

    #[test]
    fn accepts_only_syntax_of_tool() {
        for (text, syntax, expected) in [
            ("75-real;86;90a-virtual", Syntax::Cmake, "75-real;86;90a-virtual"),
            ("all-major", Syntax::Cmake, "75-real;80-real;90-real;100-real;110-real;120"),
            ("7.5", Syntax::Cmake, "suggests 75"),
            ("sm_75, 86", Syntax::Cmake, "suggests 75;86"),
            ("RTX 4090", Syntax::Cmake, "suggests 89"),
            ("7.5 Ampere", Syntax::Torch, "75-real;80-real;86"),
            ("75", Syntax::Torch, "suggests 75"),
            ("-arch sm_80", Syntax::Nvcc, "80"),
            ("-arch=compute_80 -code=sm_86", Syntax::Nvcc, "86-real"),
            ("--generate-code=arch=compute_75,code=[compute_75,sm_75]", Syntax::Nvcc, "75"),
            ("-arch=8.6", Syntax::Nvcc, "suggests 86"),
            ("-arch=sm_90a", Syntax::Nvcc, "90-virtual;90a"),
            ("-gencode code=sm_75,arch=compute_75", Syntax::Nvcc, "75-real"),
            ("-gencode arch=compute_86,code=sm_75", Syntax::Nvcc, "suggests 75"),
            ("-gencode arch=compute_75,code=sm_75,compute_75", Syntax::Nvcc, "suggests 75"),
            ("-arch=sm_80 -code=sm_80", Syntax::Nvcc, "suggests 80"),
            ("-code=sm_80", Syntax::Nvcc, "suggests 80"),
        ] {
            assert_eq!(convert_to_cmake(text, syntax), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn round_trips_list_in_every_syntax(numbers in prop::collection::vec(30u16..130, 1..6)) {
            let list = ArchList::covering(numbers.into_iter().map(Capability::from_number));
            for syntax in [Syntax::Cmake, Syntax::Nvcc, Syntax::Torch] {
                prop_assert_eq!(ArchSetting::parse(&list.spelt(syntax), syntax), Ok(ArchSetting::List(list.clone())));
            }
        }

        #[test]
        fn reports_reason_for_every_error(text in "[-0-9.;, _+a-zé=\\[]{0,24}") {
            for syntax in [Syntax::Cmake, Syntax::Nvcc, Syntax::Torch, Syntax::Xla] {
                prop_assert!(ArchSetting::parse(&text, syntax).err().is_none_or(|error| !error.reason.is_empty()));
            }
        }
    }

    #[test]
    fn accepts_space_or_quote_before_second_gencode_keyword() {
        let parse = |value: &str| ArchSetting::from_nvcc_arguments(&["-gencode", value]).ok();
        let expected = parse("arch=compute_80,code=[sm_80,compute_80]");
        assert!(expected.is_some());
        assert_eq!(parse("arch=compute_80, code=[sm_80,compute_80]"), expected);
        assert_eq!(parse("arch=compute_80,\"code=sm_80,compute_80\""), expected);
        assert_eq!(parse("arch=compute_80 code=sm_80"), None);
    }
}
