//! Decides the architecture options of one nvcc call. Nothing here does I/O.

use std::collections::BTreeSet;

use cudascout_core::{
    ArchList,
    arch::{
        Arch, ArchSetting, ArchVariant, Capability, CodeKind, CodeTarget, Compatibility,
        ToolkitSupport, find_best_target, split_gencode,
    },
    formats::device::EntryKind,
};
use serde::{Deserialize, Serialize};

use super::call::NvccCall;

/// nvcc rejects this suffix, which a project gets by passing the list of CMake's
/// `cuda_detect_installed_gpus` to `CMAKE_CUDA_ARCHITECTURES` on a machine without a GPU.
const TORCH_PTX_SUFFIX: &str = "+PTX";

/// Which changes the wrapper may make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ArchMode {
    /// `--keep-arch`: none.
    Keep,
    /// It completes a call with no architecture, and repairs a list that nvcc would reject.
    #[default]
    Repair,
    /// `--only-arch`: it also removes the code that no target GPU would use.
    Narrow,
}

/// The target GPUs, and what the wrapper does for them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchPolicy {
    pub mode: ArchMode,
    pub gpus: Vec<Capability>,
    /// `gpus` are this machine's, so `-arch=native` detects them.
    pub is_local: bool,
}

/// The result of [`rewrite_archs`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rewrite {
    /// The options that replace every architecture option, or `None` if the call is unchanged.
    pub flags: Option<Vec<String>>,
    /// The code that the call then generates, or `None` if that is unknown.
    pub code: Option<BTreeSet<EntryKind>>,
    /// The architectures that were removed because the toolkit cannot compile them.
    pub dropped_archs: BTreeSet<Arch>,
    /// The architectures that `--only-arch` would leave.
    pub needed_archs: BTreeSet<Arch>,
}

/// One output of nvcc: `code`, compiled from the virtual architecture `source`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    source: Arch,
    /// LTO IR is compatible with the same GPUs as the SASS that a device link makes of it.
    code: CodeTarget,
    is_lto: bool,
}

impl Entry {
    fn from_target(code: CodeTarget) -> Self {
        Self { source: code.arch, code, is_lto: false }
    }

    /// Parses `code`, such as `sm_90` or `lto_90`. `source` is the value of `arch`, if any.
    fn parse(source: Option<&str>, code: &str) -> Option<Self> {
        let parse_target = |text: &str| {
            let name = text.trim_matches(['[', ']', '"']).trim_suffix(TORCH_PTX_SUFFIX);
            name.replacen("lto_", "sm_", 1).parse::<CodeTarget>().ok()
        };
        let target = parse_target(code)?;
        let source = source.map_or(Some(target), parse_target)?.arch;
        Some(Self { source, code: target, is_lto: code.contains("lto_") })
    }

    fn format_flags(self) -> [String; 2] {
        let code =
            if self.is_lto { format!("lto_{}", self.code.arch) } else { self.code.to_string() };
        ["-gencode".to_owned(), format!("arch=compute_{},code={code}", self.source)]
    }

    fn to_kind(self) -> EntryKind {
        match self.code.kind {
            _ if self.is_lto => EntryKind::Lto(self.code.arch),
            CodeKind::Sass => EntryKind::Sass(self.code.arch),
            CodeKind::Ptx => EntryKind::Ptx { arch: self.code.arch, isa: [0, 0] },
        }
    }
}

type Entries = BTreeSet<Entry>;

fn convert_list(list: &ArchList) -> Entries {
    list.iter_targets().map(Entry::from_target).collect()
}

/// What the architecture options of a call request.
#[derive(Debug, Default)]
struct RequestedArchs {
    entries: Entries,
    has_native: bool,
    has_ptx_suffix: bool,
    /// The call has `-gencode` or `-code`.
    has_code_option: bool,
    /// Every named architecture has the suffix `a` or `f`, so the source needs its instructions.
    is_specific: bool,
}

impl RequestedArchs {
    /// Returns `None` if nvcc rejects the syntax. It then reports the error itself.
    fn parse(call: &NvccCall<'_>, support: ToolkitSupport<'_>) -> Option<Self> {
        let options = call.arguments.iter().filter(|argument| argument.is_arch_option());
        let words = options.map(|option| Some(format!("{}={}", option.name, option.value?)));
        let words = words.collect::<Option<Vec<_>>>()?;
        let valid_words =
            Vec::from_iter(words.iter().map(|word| word.replace(TORCH_PTX_SUFFIX, "")));
        let setting = ArchSetting::from_nvcc_arguments(&valid_words).ok()?;

        let mut requested = Self { has_ptx_suffix: valid_words != words, ..Self::default() };
        for value in call.iter_values(["gencode", "generate-code"]) {
            let (source, codes) = split_gencode(value)?;
            requested.add_codes(source, codes)?;
        }
        let arch = call.find_value(["arch", "gpu-architecture"]);
        let has_code = call.has_option(&["code", "gpu-code"]);
        for codes in call.iter_values(["code", "gpu-code"]) {
            requested.add_codes(arch?, codes)?;
        }
        requested.has_code_option = !requested.entries.is_empty();
        let mut implied_entries = Vec::new();
        match (arch.filter(|_| !has_code), &setting) {
            (None, _) => {}
            (_, ArchSetting::Native) => requested.has_native = true,
            (_, ArchSetting::All | ArchSetting::AllMajor) => {
                requested.entries.extend(convert_list(&setting.to_arch_list(Some(support))?));
            }
            (Some(arch), _) => {
                let entry = Entry::parse(None, arch)?;
                requested.entries.insert(entry);
                if !entry.is_lto {
                    let archs = [entry.source, entry.source.capability.into()];
                    implied_entries.extend(archs.map(CodeTarget::for_ptx).map(Entry::from_target));
                }
            }
        }
        requested.is_specific = !requested.entries.is_empty()
            && requested.entries.iter().all(|entry| entry.code.arch.variant != ArchVariant::Base);
        requested.entries.extend(implied_entries);
        Some(requested)
    }

    fn add_codes(&mut self, source: &str, codes: &str) -> Option<()> {
        for code in codes.split(',') {
            self.entries.insert(Entry::parse(Some(source), code)?);
        }
        Some(())
    }
}

/// Applies `policy` to `call`, for a toolkit with `support`.
pub fn rewrite_archs(
    call: &NvccCall<'_>,
    policy: &ArchPolicy,
    support: ToolkitSupport<'_>,
) -> Rewrite {
    let Some(requested) = RequestedArchs::parse(call, support) else { return Rewrite::default() };
    let capabilities =
        BTreeSet::from_iter(requested.entries.iter().map(|entry| entry.code.arch.capability));
    let is_for_one_gpu = requested.is_specific && capabilities.len() == 1;
    let may_change =
        policy.mode != ArchMode::Keep && !is_for_one_gpu && call.iter_inputs().next().is_some();
    // A device link accepts `-dlto` with several `-gencode` options, and a compilation with none.
    let is_single_arch = call.is_single_arch()
        && !(requested.has_code_option && call.has_option(&["dlto", "lto", "dlink-time-opt"]));
    let create_entries = |gpus: &[Capability]| {
        let mut entries = convert_list(&support.create_arch_list(gpus.iter().copied()));
        if let Some(oldest) = entries.first().filter(|_| is_single_arch) {
            entries = convert_list(&ArchList::covering([oldest.source.capability]));
        }
        entries
    };
    let target_entries = create_entries(&policy.gpus);

    let mut rewrite = Rewrite::default();
    let (mut entries, mut is_known) = (requested.entries.clone(), true);
    let mut is_changed = may_change && requested.has_ptx_suffix;
    if requested.has_native {
        is_changed = may_change && !policy.is_local && !target_entries.is_empty();
        is_known = is_changed || (policy.is_local && !target_entries.is_empty());
        let is_included = |entry: &&Entry| is_changed || entry.code.kind == CodeKind::Sass;
        entries.extend(target_entries.iter().filter(is_included));
    } else if entries.is_empty() {
        // CMake takes its default list from a probe with no architecture.
        is_changed = may_change
            && !target_entries.is_empty()
            && !call.is_probe
            && !call.has_device_code_input();
        entries = if is_changed { target_entries } else { create_default_entries(support) };
    }
    if may_change && let Some(mut supported) = remove_unsupported(&entries, support) {
        let has_lto = entries.iter().any(|entry| entry.is_lto);
        let archs = entries.iter().flat_map(|entry| [entry.source, entry.code.arch]);
        let dropped_archs = BTreeSet::from_iter(archs.filter(|arch| !support.can_build(*arch)));
        if !requested.is_specific && (supported.is_empty() || !is_single_arch) {
            let mut additions = create_entries(&list_uncovered_gpus(&supported, policy, support));
            if additions.is_empty() && supported.is_empty() {
                additions = create_entries(&find_nearest_capability(&dropped_archs, support));
            }
            supported.extend(additions.into_iter().map(|entry| Entry {
                is_lto: has_lto && entry.code.kind == CodeKind::Sass,
                ..entry
            }));
        }
        if !supported.is_empty() {
            (entries, is_changed, rewrite.dropped_archs) = (supported, true, dropped_archs);
        }
    }

    let needed = Some(select_needed(&entries, &policy.gpus))
        .filter(|needed| !needed.is_empty() && !is_for_one_gpu && !is_single_arch)
        // Removing only the PTX of a remaining architecture saves no compilation.
        .filter(|needed| collect_archs(needed) != collect_archs(&entries));
    rewrite.needed_archs = collect_archs(needed.as_ref().unwrap_or(&entries));
    if let Some(needed) = needed.filter(|_| may_change && policy.mode == ArchMode::Narrow) {
        (entries, is_changed) = (needed, true);
    }
    rewrite.flags = is_changed.then(|| format_flags(&entries, is_single_arch));
    rewrite.code = is_known.then(|| list_generated_code(call, &entries));
    rewrite
}

/// Returns what nvcc generates for a call that names no architecture.
fn create_default_entries(support: ToolkitSupport<'_>) -> Entries {
    convert_list(&ArchList::covering(match support.cuda.major() {
        ..=10 => Some(Capability::from_number(30)),
        11 | 12 => Some(Capability::from_number(52)),
        _ => support.list_capabilities().first().copied(),
    }))
}

/// Returns the `entries` that the toolkit can compile, or `None` if it can compile all. SASS whose
/// virtual architecture is unsupported is compiled from its own instead.
fn remove_unsupported(entries: &Entries, support: ToolkitSupport<'_>) -> Option<Entries> {
    let supported = entries.iter().filter(|entry| support.can_build(entry.code.arch));
    let supported = supported.map(|entry| match support.can_build(entry.source) {
        true => *entry,
        false => Entry { source: entry.code.arch, ..*entry },
    });
    Some(supported.collect()).filter(|supported| supported != entries)
}

fn get_compatibility(entries: &Entries, gpu: Capability) -> Option<Compatibility> {
    find_best_target(entries.iter().map(|entry| entry.code), gpu).map(|best| best.0)
}

/// Returns the GPUs for which the toolkit can generate more compatible code than `entries`.
fn list_uncovered_gpus(
    entries: &Entries,
    policy: &ArchPolicy,
    support: ToolkitSupport<'_>,
) -> Vec<Capability> {
    let is_uncovered = |gpu: &Capability| {
        let best_entries = convert_list(&support.create_arch_list([*gpu]));
        get_compatibility(entries, *gpu) < get_compatibility(&best_entries, *gpu)
    };
    policy.gpus.iter().copied().filter(is_uncovered).collect()
}

/// Returns the supported capability that replaces `dropped_archs` if no GPU is known.
fn find_nearest_capability(
    dropped_archs: &BTreeSet<Arch>,
    support: ToolkitSupport<'_>,
) -> Vec<Capability> {
    let nearest =
        dropped_archs.last().and_then(|arch| support.find_best_capability(arch.capability));
    Vec::from_iter(nearest.or_else(|| support.list_capabilities().first().copied()))
}

/// Returns the `entries` that the driver would select for `gpus`.
fn select_needed(entries: &Entries, gpus: &[Capability]) -> Entries {
    let mut needed = Entries::new();
    for &gpu in gpus {
        let codes = entries.iter().map(|entry| entry.code);
        let Some((compatibility, best)) = find_best_target(codes, gpu) else { continue };
        // A device link needs the SASS beside PTX, and the driver chooses between `90` and `90a`.
        needed.extend(entries.iter().filter(|entry| {
            entry.code.arch.capability == best.arch.capability
                && (compatibility == Compatibility::Jit || entry.code.kind == CodeKind::Sass)
        }));
    }
    needed
}

fn collect_archs(entries: &Entries) -> BTreeSet<Arch> {
    entries.iter().map(|entry| entry.code.arch).collect()
}

fn format_flags(entries: &Entries, is_single_arch: bool) -> Vec<String> {
    match entries.first() {
        Some(entry) if is_single_arch && !entry.is_lto => {
            vec![format!("-arch=sm_{}", entry.code.arch)]
        }
        _ => entries.iter().flat_map(|entry| entry.format_flags()).collect(),
    }
}

/// Returns the code in the output of `call`, whose phase may omit some of `entries`.
fn list_generated_code(call: &NvccCall<'_>, entries: &Entries) -> BTreeSet<EntryKind> {
    if call.has_option(&["ptx"]) {
        let source = entries.last().map(|entry| CodeTarget::for_ptx(entry.source));
        return source.map(|code| Entry::from_target(code).to_kind()).into_iter().collect();
    }
    let is_cubin = call.has_option(&["cubin"]);
    let has_lto_option = call.has_option(&["dlto", "lto", "dlink-time-opt"]);
    let entries = entries.iter().filter(|entry| !is_cubin || entry.code.kind == CodeKind::Sass);
    let convert = |entry: &Entry| {
        let is_lto = entry.is_lto || (has_lto_option && entry.code.kind == CodeKind::Sass);
        Entry { is_lto, ..*entry }.to_kind()
    };
    entries.map(convert).collect()
}

#[cfg(test)]
#[path = "rewrite_tests.rs"]
mod tests;
