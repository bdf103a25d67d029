//! The PyPI names of NVIDIA's wheels for each CUDA major. A name is never composed from a suffix,
//! because anyone can register a name that NVIDIA has not.

use crate::Version;

fn find_row(family: &str) -> Option<[&'static str; 5]> {
    super::iter_named_rows(include_str!("../../data/wheels.tsv"), family).next()
}

/// Returns the wheel of `family` (see `ComponentSpec::wheel_name`) for `cuda_major`, if one is
/// published.
pub fn find_name(family: &str, cuda_major: u32) -> Option<&'static str> {
    let [_, _, cuda_11, cuda_12, cuda_13] = find_row(family)?;
    let name = match cuda_major {
        11 => cuda_11,
        12 => cuda_12,
        13 => cuda_13,
        // A name without a suffix is the same for every major.
        14.. if cuda_13 == family => cuda_13,
        _ => return None,
    };
    (name != "-").then_some(name)
}

/// Whether `cuda` predates the first package of `family` in every repository.
pub fn is_before_first_release(family: &str, cuda: &Version) -> bool {
    let first = find_row(family).and_then(|[_, first, ..]| first.parse().ok());
    first.is_some_and(|first| cuda.cmp_shared(&first).is_lt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn composes_no_name_for_unknown_major() {
        assert_eq!(find_name("nvidia-cudnn", 14), None);
        assert_eq!(find_name("nvidia-cublas", 14), Some("nvidia-cublas"));
    }
}
