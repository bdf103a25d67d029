//! Validates the variables of NCCL and Gloo.

use cudascout_core::{
    host::DirectoryListing,
    inventory::{InvalidVariable, VariableFault},
};

use super::context::{SettingContext, create_fault};

const NCCL_ALGORITHMS: [&str; 7] =
    ["Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"];
const NCCL_PROTOCOLS: [&str; 3] = ["LL", "LL128", "Simple"];

/// Lists the network interfaces. Returns `None` if they are unknown, as in an image.
fn list_interfaces(context: &SettingContext<'_>) -> Option<DirectoryListing> {
    let directory = context.host.to_absolute_path("/sys/class/net");
    context.host.list_directory(&directory).ok().filter(|names| !names.is_empty())
}

pub(super) fn validate_nccl_interfaces(
    context: &SettingContext<'_>,
    value: &str,
) -> Option<InvalidVariable> {
    // NCCL ignores a value of one character.
    let interfaces = list_interfaces(context).filter(|_| value.len() > 1)?;
    (!interfaces.iter().any(|interface| matches_nccl_filter(value, interface)))
        .then(|| create_fault(VariableFault::MissingInterface, value))
}

/// `filter` lists name prefixes. A leading `^` inverts it, and `=` makes them whole names.
fn matches_nccl_filter(filter: &str, interface: &str) -> bool {
    let (is_inverted, filter) = (filter.starts_with('^'), filter.trim_prefix('^'));
    let (is_exact, filter) = (filter.starts_with('='), filter.trim_prefix('='));
    // A name can have a `:PORT` suffix.
    let mut names = filter.split(',').filter_map(|entry| entry.split(':').next());
    let is_listed = names.any(|name| {
        !name.is_empty() && if is_exact { interface == name } else { interface.starts_with(name) }
    });
    is_listed != is_inverted
}

/// Gloo needs every name in `value`, and accepts no prefix.
pub(super) fn validate_gloo_interfaces(
    context: &SettingContext<'_>,
    value: &str,
) -> Option<InvalidVariable> {
    let interfaces = list_interfaces(context).filter(|_| value.len() > 1)?;
    let is_missing = |name: &&str| {
        // `eth0:1` is an address label of `eth0`.
        !interfaces.iter().any(|interface| Some(interface.as_str()) == name.split(':').next())
    };
    Some(create_fault(
        VariableFault::MissingInterface,
        value.split_terminator(',').find(is_missing)?,
    ))
}

pub(super) fn validate_nccl_algorithms(
    _: &SettingContext<'_>,
    value: &str,
) -> Option<InvalidVariable> {
    find_unknown_element(value, &NCCL_ALGORITHMS)
}

pub(super) fn validate_nccl_protocols(
    _: &SettingContext<'_>,
    value: &str,
) -> Option<InvalidVariable> {
    find_unknown_element(value, &NCCL_PROTOCOLS)
}

/// `value` has lists of `elements`, as in `Ring,Tree;allreduce:^Tree`.
fn find_unknown_element(value: &str, elements: &[&str]) -> Option<InvalidVariable> {
    let lists = value.split(';').filter_map(|entry| entry.rsplit(':').next());
    let token = lists.flat_map(|list| list.trim_prefix('^').split(',')).find(|token| {
        !token.is_empty() && !elements.iter().any(|element| element.eq_ignore_ascii_case(token))
    })?;
    Some(create_fault(VariableFault::InvalidValue, token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_interface_as_nccl_does() {
        for (filter, expected) in [
            ("eth", true),
            ("ib,eth0:1", true),
            ("=eth0", true),
            ("=eth", false),
            ("^docker,lo", true),
            ("^eth", false),
            ("^=eth", true),
            ("ib0,", false),
        ] {
            assert_eq!(matches_nccl_filter(filter, "eth0"), expected, "{filter}");
        }
    }

    #[test]
    fn finds_unknown_nccl_element() {
        assert_eq!(find_unknown_element("ring,TREE;allreduce:^Tree", &NCCL_ALGORITHMS), None);
        assert_eq!(find_unknown_element("^LL,LL64", &NCCL_PROTOCOLS).unwrap().token, "LL64");
    }
}
