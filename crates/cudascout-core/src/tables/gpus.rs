//! Looks up GPUs by PCI ID, cloud instance type or user-typed name. An ambiguous name is an error.

use std::collections::BTreeMap;

use super::architectures;
use crate::{
    gpu::{Capability, Gpu},
    text::format_list,
};

/// Why a name identifies no single GPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GpuNameError {
    #[error("unknown PCI ID `{0}`; specify the compute capability instead, such as 8.6")]
    UnknownPciId(String),
    /// `candidates` has one GPU for each compute capability that matches `name`.
    #[error(
        "the GPU name `{name}` matches {}; specify one of them, or its compute capability",
        format_list(.candidates.iter().map(Gpu::format_label))
    )]
    Ambiguous { name: String, candidates: Vec<Gpu> },
    #[error(
        "unknown GPU `{name}`{}; you can also specify its compute capability, such as 8.6",
        format_hint(.name, .similar_names)
    )]
    Unknown { name: String, similar_names: Vec<&'static str> },
}

/// Words that do not distinguish between GPUs.
const BRAND_WORDS: [&str; 7] =
    ["nvidia", "geforce", "tesla", "gpu", "generation", "graphics", "card"];

/// Suffixes that describe how a chip is packaged or partitioned.
const PACKAGING_WORDS: [&str; 17] = [
    "laptop",
    "mobile",
    "notebook",
    "pcie",
    "sxm",
    "nvl",
    "hbm",
    "oc",
    "founders",
    "lhr",
    "mig",
    "devkit",
    "developer",
    "with",
    "max",
    "gaming",
    "edition",
];

/// The units of a memory size in the name of a product or a virtual GPU.
const MEMORY_UNITS: [&str; 6] = ["gb", "gib", "g", "gi", "c", "q"];

/// Words that start NVIDIA's product name within a board vendor's name for a card.
const SERIES_WORDS: [&str; 2] = ["rtx", "gtx"];

fn iter_products() -> impl Iterator<Item = [&'static str; 3]> {
    super::iter_rows(PRODUCT_TABLE)
}

const PRODUCT_TABLE: &str = include_str!("../../data/gpus.tsv");

/// Returns the GPU whose NVIDIA PCI device ID is `device`.
pub fn find_by_pci_id(device: u16) -> Option<Gpu> {
    let id = format!("{device:04x}");
    let matching = super::find_rows_containing(PRODUCT_TABLE, &id)
        .into_iter()
        .filter(|[_, _, ids]| ids.contains(&id));
    // A row with several capabilities does not record which one this ID has.
    let known = matching.filter_map(|[name, capability, _]| Some((name, capability.parse().ok()?)));
    known.min_by_key(|(name, _)| name.len()).map(|(name, capability)| Gpu::new(name, capability))
}

/// Resolves `query`: a product name, `7.5`, `sm_75`, `10de:1e07` or a cloud instance type.
pub fn resolve_name(query: &str) -> Result<Gpu, GpuNameError> {
    find_unique_gpu(query.trim())?.ok_or_else(|| create_unknown_name_error(query.trim()))
}

/// Like [`resolve_name`], without the error, whose search for similar names is far slower than the
/// lookup.
pub fn find_by_name(query: &str) -> Option<Gpu> {
    find_unique_gpu(query.trim()).ok()?
}

/// Returns the GPU that matches `query`, or `None` if none does. Fails if `query` is ambiguous or
/// an unknown PCI ID.
fn find_unique_gpu(query: &str) -> Result<Option<Gpu>, GpuNameError> {
    let lowercase = strip_slurm_syntax(&query.to_ascii_lowercase()).to_owned();
    if let Some(capability) = parse_capability(lowercase.trim_end_matches("+ptx")) {
        return Ok(Some(Gpu::new(&format!("sm_{}", capability.to_number()), capability)));
    }
    if let Some(id) = lowercase.strip_prefix("10de:").or(lowercase.strip_prefix("0x")) {
        let gpu = u16::from_str_radix(id, 16).ok().and_then(find_by_pci_id);
        return gpu.map(Some).ok_or_else(|| GpuNameError::UnknownPciId(query.to_owned()));
    }
    // `lspci` prints the product name in brackets after the chip name.
    let product = lowercase.split(['[', ']']).nth(1).unwrap_or(&lowercase);
    let candidates = match_name(&split_words(product));
    let mut gpus_by_capability = BTreeMap::new();
    for gpu in
        find_by_instance_type(&lowercase, candidates.is_empty()).map_or(candidates, |gpu| vec![gpu])
    {
        gpus_by_capability.entry(gpu.capability).or_insert(gpu);
    }
    if gpus_by_capability.len() > 1 {
        let candidates = gpus_by_capability.into_values().collect();
        return Err(GpuNameError::Ambiguous { name: query.to_owned(), candidates });
    }
    Ok(gpus_by_capability.into_values().next())
}

/// Extracts the GPU type from a Slurm GRES string: `a100` from `gpu:a100:4(S:0-1)`. Any other
/// `query` is returned unchanged.
fn strip_slurm_syntax(query: &str) -> &str {
    query.strip_prefix("gpu:").and_then(|rest| rest.split([':', '(']).next()).unwrap_or(query)
}

/// Parses `query` as a known or plausible future compute capability.
fn parse_capability(query: &str) -> Option<Capability> {
    let without_prefix =
        ["sm_", "sm", "compute_"].iter().find_map(|prefix| query.strip_prefix(prefix));
    let capability: Capability =
        without_prefix.unwrap_or(query).trim_end_matches(['a', 'f']).parse().ok()?;
    let is_future = architectures::list_all().last().is_some_and(|newest| {
        capability > newest.arch.capability
            && capability.get_major() < 2 * newest.arch.capability.get_major()
    });
    // Without a prefix or dot, `750` or `4090` is a product name, not a future capability.
    let is_explicit = without_prefix.is_some() || query.contains('.');
    (architectures::find_by_arch(capability).is_some() || (is_future && is_explicit))
        .then_some(capability)
}

/// Splits `lowercase` into sequences of letters and of digits, and removes brand words. For
/// example, `geforce rtx2080ti` gives `rtx`, `2080`, `ti`.
fn split_words(lowercase: &str) -> Vec<&str> {
    let is_same_class = |left: &u8, right: &u8| {
        left.is_ascii_digit() == right.is_ascii_digit()
            && left.is_ascii_alphabetic() == right.is_ascii_alphabetic()
    };
    let runs =
        lowercase.as_bytes().chunk_by(is_same_class).filter(|run| run[0].is_ascii_alphanumeric());
    runs.filter_map(|run| str::from_utf8(run).ok())
        .filter(|word| !BRAND_WORDS.contains(word))
        .collect()
}

/// Returns the architecture family or the products that match the words in `query`.
fn match_name(query: &[&str]) -> Vec<Gpu> {
    let joined = query.concat();
    let is_family = |row: &&architectures::Architecture| {
        !row.is_tegra && row.family.eq_ignore_ascii_case(&joined)
    };
    let family = architectures::list_all().iter().filter(is_family);
    let mut matches: Vec<_> = family.map(|row| Gpu::new(row.family, row.arch.capability)).collect();
    if matches.is_empty() && !query.is_empty() {
        matches = match_products(query);
    }
    match simplify_name(query).filter(|_| matches.is_empty()) {
        Some(simplified) => match_name(&simplified),
        None => matches,
    }
}

/// Returns the products whose name equals `query`, or else those whose name contains it.
fn match_products(query: &[&str]) -> Vec<Gpu> {
    let is_number = |word: &&&str| word.starts_with(|c: char| c.is_ascii_digit());
    let number = query.iter().filter(is_number).max_by_key(|word| word.len());
    let (mut exact, mut partial, mut unordered) = (Vec::new(), Vec::new(), Vec::new());
    let rows = number.map_or_else(
        || iter_products().collect(),
        |number| super::find_rows_containing(PRODUCT_TABLE, number),
    );
    for [name, capabilities, _] in rows {
        if number.is_some_and(|number| !name.contains(number)) {
            continue;
        }
        let lowercase = name.to_ascii_lowercase();
        let name_words = split_words(&lowercase);
        let group = match () {
            () if name_words.concat() == query.concat() => &mut exact,
            () if name_words.windows(query.len()).any(|window| window == query) => &mut partial,
            () if query.iter().all(|word| name_words.contains(word)) => &mut unordered,
            () => continue,
        };
        let create_gpu = |capability: &str| Some(Gpu::new(name, capability.parse().ok()?));
        group.extend(capabilities.split(',').filter_map(create_gpu));
    }
    if exact.first().is_some_and(|first| exact.iter().all(|gpu| gpu.capability == first.capability))
    {
        return exact;
    }
    // For an ambiguous name, the longer names are the suggestions.
    unordered.retain(|gpu| {
        exact.iter().any(|exact_match| exact_match.capability == gpu.capability)
            || query.contains(&"pro")
    });
    partial.extend(unordered);
    partial.sort_by_key(|gpu| gpu.name.len());
    [partial, exact].concat()
}

/// Removes one vendor prefix or one memory or packaging suffix from `query`, or expands a final `s`
/// to `super`. Returns `None` if none applies.
fn simplify_name<'a>(query: &[&'a str]) -> Option<Vec<&'a str>> {
    let is_memory =
        |[size, unit]: &[&str; 2]| MEMORY_UNITS.contains(unit) && size.parse::<u8>().is_ok();
    let memory_index = query.array_windows().skip(2).position(is_memory).map(|index| index + 2);
    let memory_index =
        memory_index.or(query.array_windows().position(|pair| is_memory(pair) && pair[1] == "gb"));
    let packaging_index = query.iter().position(|word| PACKAGING_WORDS.contains(word));
    let series_index =
        query.iter().position(|word| SERIES_WORDS.contains(word)).filter(|&start| start > 0);
    match (memory_index.into_iter().chain(packaging_index).min(), series_index, query) {
        (_, Some(start), _) if query[start - 1] != "quadro" => Some(query[start..].to_vec()),
        (Some(end), ..) => Some(query[..end].to_vec()),
        (.., [name @ .., "s"]) => Some([name, &["super"]].concat()),
        _ => None,
    }
}

/// Returns the GPU of the cloud instance type `query`. A family without a size matches only if
/// `allow_bare_family` is true, because `a2` is also the name of a GPU.
fn find_by_instance_type(query: &str, allow_bare_family: bool) -> Option<Gpu> {
    let query = query.strip_prefix("ml.").or(query.strip_prefix("standard_")).unwrap_or(query);
    // Azure embeds the size in the family name: `NC24ads_A100_v4` is an `NCads_A100_v4`.
    let azure_family = query.split_at_checked(2).map(|(series, rest)| {
        series.to_owned() + rest.trim_start_matches(|c: char| c.is_ascii_digit())
    });
    let matches_family = |cloud: &str, family: &str| match (cloud, query.strip_prefix(family)) {
        ("azure", _) => azure_family.as_deref() == Some(family),
        (_, Some("")) => allow_bare_family,
        ("aws", Some(size)) => size.starts_with('.'),
        (_, Some(size)) => {
            ["-highgpu", "-megagpu", "-ultragpu", "-standard"]
                .iter()
                .any(|kind| size.starts_with(kind))
                || family.contains('-')
        }
        _ => false,
    };
    let mut instances = super::iter_rows(include_str!("../../data/cloud.tsv"));
    let [_, _, name, capability] = instances.find(|[cloud, families, ..]: &[&str; 4]| {
        families.split(',').any(|family| matches_family(cloud, &family.to_ascii_lowercase()))
    })?;
    Some(Gpu::new(name, capability.parse().ok()?))
}

/// Creates the error for the unknown name `query`, with up to three similar names.
fn create_unknown_name_error(query: &str) -> GpuNameError {
    let normalize_name = |name: &str| split_words(&name.to_ascii_lowercase()).concat();
    let normalized_query: String = normalize_name(query).chars().take(64).collect();
    let compute_distance = |name: &str| {
        let name = normalize_name(name);
        let without_series = name.trim_start_matches("rtx").trim_start_matches("gtx");
        strsim::damerau_levenshtein(&normalized_query, &name)
            .min(strsim::damerau_levenshtein(&normalized_query, without_series))
    };
    let mut similar: Vec<_> =
        iter_products().map(|[name, ..]| (compute_distance(name), name)).collect();
    similar.retain(|&(distance, _)| distance <= normalized_query.len().div_ceil(3));
    similar.sort_by_key(|&(distance, _)| distance);
    let similar_names = similar.into_iter().take(3).map(|(_, name)| name).collect();
    GpuNameError::Unknown { name: query.to_owned(), similar_names }
}

/// Formats the parenthesized hint in the message for the unknown GPU `name`.
fn format_hint(name: &str, similar_names: &[&str]) -> String {
    match format_list(similar_names.iter().map(|name| format!("`{name}`"))) {
        _ if name.contains([',', ';']) => " (pass --gpu once for each GPU)".to_owned(),
        names if names.is_empty() => String::new(),
        names => format!(" (similar names: {names})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_user_typed_names() {
        for (query, capability) in [
            ("2080ti", "7.5"),
            ("NVIDIA GeForce RTX 4090 24GB", "8.9"),
            ("rtx 2000 ada", "8.9"),
            ("Quadro RTX 4000", "7.5"),
            ("a6000", "8.6"),
            ("Tesla V100-SXM2-16GB", "7.0"),
            ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "8.0"),
            ("a10", "8.6"),
            ("a2", "8.6"),
            ("a2-highgpu-1g", "8.0"),
            ("a3-ultragpu-8g", "9.0"),
            ("ml.g4dn.xlarge", "7.5"),
            ("p6-b300.48xlarge", "10.3"),
            ("Standard_NC24ads_A100_v4", "8.0"),
            ("Jetson Orin", "8.7"),
            ("10de:2335", "9.0"),
            ("sm_90a", "9.0"),
            ("120", "12.0"),
            ("750 ti", "5.0"),
            ("13.0", "13.0"),
            ("hopper", "9.0"),
            ("1660s", "7.5"),
            ("A100-80G", "8.0"),
            ("A100-40C", "8.0"),
            ("rtx 6000 pro", "12.0"),
            ("8.6+PTX", "8.6"),
            ("ASUS ROG Strix RTX 3080 OC", "8.6"),
            ("NVIDIA Corporation GA102 [GeForce RTX 3090]", "8.6"),
            ("NVIDIA Jetson Orin Nano Developer Kit", "8.7"),
        ] {
            assert_eq!(
                resolve_name(query).map(|gpu| gpu.capability.unwrap().to_string()).as_deref(),
                Ok(capability),
                "{query}"
            );
        }
    }

    #[test]
    fn resolves_every_listed_name() {
        for [name, capability, _] in iter_products() {
            let resolved = resolve_name(name).ok().and_then(|gpu| gpu.capability);
            assert_eq!(resolved, capability.parse().ok(), "{name}");
        }
    }

    #[test]
    fn rejects_ambiguous_and_unknown_names() {
        let ambiguous = resolve_name("RTX 4000").unwrap_err().to_string();
        assert!(
            ambiguous.contains("Quadro RTX 4000 (7.5)") && ambiguous.contains("Ada"),
            "{ambiguous}"
        );
        assert!(resolve_name("RTX 4095").unwrap_err().to_string().contains("RTX 4090"));
        for query in
            ["", "nvidia", "7.4", "g4ad.xlarge", "Radeon RX 470", "pascal", "blackwell", "sm_999"]
        {
            assert!(resolve_name(query).is_err(), "{query}");
        }
    }
}
