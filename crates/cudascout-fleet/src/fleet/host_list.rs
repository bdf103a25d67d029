//! Formats and expands host lists such as `gpu[01-04,07]`, in the syntax of Slurm, pdsh and clush.

use std::{cmp::Ordering, collections::BTreeMap};

/// The limit on expanded hosts, which exceeds the size of any cluster.
pub const MAX_HOSTS: usize = 1_000_000;

/// The maximum length of a DNS name.
const MAX_NAME_LENGTH: usize = 255;

/// The number of digits of `u32::MAX`.
const MAX_NUMBER_WIDTH: usize = 10;

/// A host name, split around the number that ranges are formed over.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HostNameParts<'a> {
    prefix: &'a str,
    suffix: &'a str,
    /// Compared before `digits`, so that 9 sorts before 10.
    width: usize,
    digits: &'a str,
}

impl<'a> HostNameParts<'a> {
    /// Splits `name` at the last number before its domain, or else at its last number.
    fn from_name(name: &'a str) -> Self {
        let is_digit = |character: char| character.is_ascii_digit();
        let is_address = name.chars().all(|character| is_digit(character) || character == '.');
        let short_name = name.split('.').next().filter(|_| !is_address).unwrap_or(name);
        let last_digit_index = short_name.rfind(is_digit).or(name.rfind(is_digit));
        let end = last_digit_index.map_or(name.len(), |index| index + 1);
        let prefix = name[..end].trim_end_matches(is_digit);
        let digits = &name[prefix.len()..end];
        Self { prefix, suffix: &name[end..], width: digits.len(), digits }
    }
}

/// Compares two host names in natural order, in which `n9` precedes `n10`.
pub fn compare_hosts(left: &str, right: &str) -> Ordering {
    HostNameParts::from_name(left).cmp(&HostNameParts::from_name(right))
}

/// Sorts `hosts` by [`compare_hosts`], and removes duplicates.
pub fn sort_and_dedup(hosts: &mut Vec<String>) {
    hosts.sort_by(|left, right| compare_hosts(left, right));
    hosts.dedup();
}

/// Formats the sorted `hosts` as a host list that `pdsh -w`, `clush -w` and `srun -w` accept.
pub fn format_ranges(hosts: &[String]) -> String {
    let mut ranges_by_pattern: BTreeMap<_, Vec<(&str, &str)>> = BTreeMap::new();
    for host in hosts {
        let HostNameParts { prefix, suffix, digits, .. } = HostNameParts::from_name(host);
        let ranges = ranges_by_pattern.entry((prefix, digits.is_empty(), suffix)).or_default();
        match ranges.last_mut() {
            Some((first, last))
                if increment_number(last, first.len()).as_deref() == Some(digits) =>
            {
                *last = digits;
            }
            _ => ranges.push((digits, digits)),
        }
    }
    let format_range = |&(first, last): &(&str, &str)| match first == last {
        true => first.to_owned(),
        false => format!("{first}-{last}"),
    };
    let items = ranges_by_pattern.into_iter().map(|((prefix, _, suffix), ranges)| {
        let numbers = Vec::from_iter(ranges.iter().map(format_range)).join(",");
        match ranges[..] {
            [(first, last)] if first == last => format!("{prefix}{numbers}{suffix}"),
            _ => format!("{prefix}[{numbers}]{suffix}"),
        }
    });
    Vec::from_iter(items).join(",")
}

/// Returns the number after `digits`, padded with zeros to `width`.
fn increment_number(digits: &str, width: usize) -> Option<String> {
    Some(format!("{:0width$}", digits.parse::<u64>().ok()?.checked_add(1)?))
}

/// Returns the names in `host_list`, or `None` if it is malformed or has more than `limit` names.
pub fn expand_ranges(host_list: &str, limit: usize) -> Option<Vec<String>> {
    let (mut hosts, mut prefixes, mut remainder) = (Vec::new(), vec![String::new()], host_list);
    loop {
        let literal_length = remainder.find([',', '[']).unwrap_or(remainder.len());
        let (literal, tail) = remainder.split_at(literal_length);
        if prefixes.first()?.len() + literal.len() > MAX_NAME_LENGTH {
            return None;
        }
        prefixes.iter_mut().for_each(|prefix| prefix.push_str(literal));
        if let Some(bracketed) = tail.strip_prefix('[') {
            let (ranges, tail) = bracketed.split_once(']')?;
            let numbers = expand_numbers(ranges, limit.checked_sub(hosts.len())? / prefixes.len())?;
            let append_numbers =
                |prefix| numbers.iter().map(move |number| format!("{prefix}{number}"));
            (prefixes, remainder) = (prefixes.iter().flat_map(append_numbers).collect(), tail);
            continue;
        }
        hosts.append(&mut prefixes);
        match tail.strip_prefix(',') {
            Some(tail) => (prefixes, remainder) = (vec![String::new()], tail),
            None => return (hosts.len() <= limit).then_some(hosts),
        }
    }
}

/// Expands `ranges` such as `01-04,07` to at most `limit` numbers, keeping their zero padding.
fn expand_numbers(ranges: &str, limit: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, range) = (first.len(), first.parse::<u32>().ok()?..=last.parse().ok()?);
        if width > MAX_NUMBER_WIDTH || numbers.len() + range.size_hint().0 > limit {
            return None;
        }
        numbers.extend(range.map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn format_names(names: &str) -> String {
        let mut hosts = names.split(' ').map(str::to_owned).collect();
        sort_and_dedup(&mut hosts);
        format_ranges(&hosts)
    }

    #[test]
    fn formats_ranges_in_slurm_syntax() {
        assert_eq!(format_names("gpu03 gpu01 gpu02 gpu07 login gpu02"), "gpu[01-03,07],login");
        assert_eq!(format_names("n10 n9 n8 n"), "n[8-10],n");
        assert_eq!(
            format_names("r1n1.hpc2.org r1n2.hpc2.org r2n1.hpc2.org"),
            "r1n[1-2].hpc2.org,r2n1.hpc2.org"
        );
        assert_eq!(format_names("10.0.0.9 10.0.0.10"), "10.0.0.[9-10]");
    }

    #[test]
    fn rejects_oversized_and_reversed_ranges() {
        assert_eq!(
            expand_ranges("r[1-2]n[08-09],x", 5).unwrap(),
            ["r1n08", "r1n09", "r2n08", "r2n09", "x"]
        );
        assert_eq!(expand_ranges("r[1-2000]n[1-2000]", MAX_HOSTS), None);
        assert_eq!(expand_ranges("n[2-1]", MAX_HOSTS), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn expands_formatted_ranges_to_same_hosts(mut hosts in prop::collection::vec("[ab][019]{0,3}(-ib|\\.x1)?", 1..60)) {
            sort_and_dedup(&mut hosts);
            let mut expanded = expand_ranges(&format_ranges(&hosts), MAX_HOSTS).unwrap();
            sort_and_dedup(&mut expanded);
            prop_assert_eq!(expanded, hosts);
        }
    }
}
