//! Validates the options of torch's caching allocator: `key:value` pairs, separated by commas.

use cudascout_core::{
    Version,
    inventory::{InvalidVariable, VariableFault},
};

use super::context::{SettingContext, create_fault};

#[derive(Clone, Copy)]
enum ValueKind {
    Boolean,
    /// An integer with this minimum. torch ignores any text after its digits.
    Integer(u64),
    /// A number above 0 and below 1.
    Fraction,
    Backend,
    Any,
}

const OPTIONS: [(&str, ValueKind); 13] = [
    ("backend", ValueKind::Backend),
    ("expandable_segments", ValueKind::Boolean),
    ("garbage_collection_threshold", ValueKind::Fraction),
    ("graph_capture_record_stream_reuse", ValueKind::Boolean),
    ("max_non_split_rounding_mb", ValueKind::Integer(20)),
    ("max_split_size_mb", ValueKind::Integer(20)),
    ("per_process_memory_fraction", ValueKind::Any),
    ("pinned_num_register_threads", ValueKind::Integer(1)),
    ("pinned_use_background_threads", ValueKind::Boolean),
    ("pinned_use_cuda_host_register", ValueKind::Boolean),
    ("release_lock_on_cudamalloc", ValueKind::Boolean),
    ("roundup_bypass_threshold_mb", ValueKind::Integer(0)),
    ("roundup_power2_divisions", ValueKind::Any),
];

/// Validates `PYTORCH_CUDA_ALLOC_CONF`. The syntax is that of torch 2.0 and later.
pub(super) fn validate_cuda_options(
    context: &SettingContext<'_>,
    value: &str,
) -> Option<InvalidVariable> {
    let torch = context.find_package("torch")?;
    (torch.package.parse_version()?.major() >= 2).then_some(())?;
    // A release that is newer than `OPTIONS` has the names of its options in these libraries.
    let is_in_library = |key: &str| {
        ["libc10.so", "libc10_cuda.so", "c10.dll", "c10_cuda.dll"].iter().any(|name| {
            let binary =
                context.host.open_binary(&torch.site_packages.join("torch/lib").join(name));
            let marker = format!("\0{key}\0");
            binary
                .and_then(|binary| binary.get_constant_data().find_after(&marker, |_| Some(())))
                .is_some()
        })
    };
    let fault = find_fault(value, &is_in_library)?;
    let corrected = value.trim_matches(['"', '\'', ',']).replace('=', ":").replace(';', ",");
    let corrected = corrected.replace(":true", ":True").replace(":false", ":False");
    let correction = find_fault(&corrected, &is_in_library).is_none().then_some(corrected);
    Some(InvalidVariable { correction, ..fault })
}

/// Validates `PYTORCH_ALLOC_CONF`, which torch reads from 2.9 on if the other variable is unset.
pub(super) fn validate_generic_options(
    context: &SettingContext<'_>,
    value: &str,
) -> Option<InvalidVariable> {
    let is_read = context.find_package("torch")?.package.parse_version()? >= Version::new(&[2, 9])
        && context.host.get_raw_variable("PYTORCH_CUDA_ALLOC_CONF").is_none();
    is_read.then(|| validate_cuda_options(context, value))?
}

/// Finds the first fault in `value`. `is_other_option` accepts the keys that `OPTIONS` is missing.
fn find_fault(value: &str, is_other_option: &dyn Fn(&str) -> bool) -> Option<InvalidVariable> {
    let options = value.replace(char::is_whitespace, "");
    // The value of `roundup_power2_divisions` can be a list, such as `[256:1,>:4]`.
    let mut is_in_list = false;
    let entries = options.split_terminator(|character| {
        is_in_list = character == '[' || (is_in_list && character != ']');
        character == ',' && !is_in_list
    });
    let has_smaller_segments = options.contains("large_segment_size_mb");
    entries.into_iter().find_map(|entry| {
        let pair = entry
            .split_once(':')
            .filter(|(_, value)| value.starts_with('[') || !value.contains(':'));
        let Some((key, value)) = pair.filter(|(_, value)| !value.is_empty()) else {
            return Some(create_fault(VariableFault::Syntax, entry));
        };
        let Some((_, kind)) = OPTIONS.iter().find(|(name, _)| *name == key) else {
            return (!is_other_option(key))
                .then(|| create_fault(VariableFault::UnknownOption, key));
        };
        let parse_prefix = |is_allowed: fn(char) -> bool| {
            value.split(|character| !is_allowed(character)).next()?.parse::<f64>().ok()
        };
        let is_valid = match *kind {
            ValueKind::Boolean => matches!(value, "True" | "False"),
            ValueKind::Integer(minimum) => parse_prefix(|character| character.is_ascii_digit())
                .is_some_and(|number| number >= minimum as f64 || has_smaller_segments),
            ValueKind::Fraction => parse_prefix(|character| "0123456789.e-".contains(character))
                .is_some_and(|number| number > 0.0 && number < 1.0),
            ValueKind::Backend => matches!(value, "native" | "cudaMallocAsync"),
            ValueKind::Any => true,
        };
        (!is_valid).then(|| create_fault(VariableFault::InvalidValue, entry))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_first_fault_in_options() {
        use VariableFault::{InvalidValue, Syntax, UnknownOption};
        for (value, expected) in [
            ("max_split_size_mb:128", None),
            ("expandable_segments: True , max_split_size_mb:64mb,", None),
            ("roundup_power2_divisions:[256:1,>:4],backend:native", None),
            ("newer_option:1", None),
            ("max_split_size_mb=128", Some(Syntax)),
            ("garbage_collection_threshold:0.6;max_split_size_mb:64", Some(Syntax)),
            ("expandable_segments", Some(Syntax)),
            ("expandable_segment:True", Some(UnknownOption)),
            ("expandable_segments:true", Some(InvalidValue)),
            ("max_split_size_mb:19", Some(InvalidValue)),
            ("garbage_collection_threshold:1.0", Some(InvalidValue)),
        ] {
            let fault = find_fault(value, &|key| key == "newer_option");
            assert_eq!(fault.map(|fault| fault.fault), expected, "{value}");
        }
    }
}
