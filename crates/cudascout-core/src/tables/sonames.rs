//! The library file names of each CUDA release.

use std::{cmp::Ordering, ops::RangeInclusive};

use crate::{Version, platform::Os};

const TABLE: &str = include_str!("../../data/sonames.tsv");

/// Returns the releases that have a library named `file_name`, such as `libcufft.so.11` or
/// `cublas64_12.dll`.
pub fn find_release_range(file_name: &str) -> Option<RangeInclusive<Version>> {
    let has_file_name = |[_, _, _, linux, windows]: &[&str; 5]| {
        *linux == file_name || windows.eq_ignore_ascii_case(file_name)
    };
    // DLL names ignore case, so only the other names can be searched for.
    let is_dll = file_name.rsplit('.').next().is_some_and(|end| end.eq_ignore_ascii_case("dll"));
    let text = if is_dll { ".dll" } else { file_name };
    let mut rows = super::find_rows_containing(TABLE, text).into_iter().filter(has_file_name);
    let first = rows.next()?;
    let last = rows.next_back().unwrap_or(first);
    Some(first[1].parse().ok()?..=last[2].parse().ok()?)
}

/// Returns the file name of the library `stem` in the release `cuda` on `os`. A major version alone
/// means its last release.
pub fn find_file_name(stem: &str, cuda: &Version, os: Os) -> Option<&'static str> {
    // A minor release that is newer than the table keeps the sonames of its major.
    let cuda = &cuda.truncated(if super::releases::is_newer_than_tables(cuda) { 1 } else { 2 });
    let is_match = |[library, first, last, ..]: &[&str; 5]| {
        let compare_with = |bound: &str| bound.parse().ok().map(|bound| cuda.cmp_shared(&bound));
        *library == stem
            && compare_with(first).is_some_and(Ordering::is_ge)
            && compare_with(last).is_some_and(Ordering::is_le)
    };
    let row = super::iter_rows(TABLE).rfind(is_match)?;
    Some(row[if os == Os::Windows { 4 } else { 3 }]).filter(|name| name.contains('.'))
}
