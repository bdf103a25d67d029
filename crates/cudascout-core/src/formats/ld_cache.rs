//! Parses glibc's `/etc/ld.so.cache` in the format that it has written since 2.2, alone or after
//! the older format.

use std::ffi::CStr;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;

/// Iterates over the file name and path of each library in `cache`, in the loader's search order.
/// `has_prefix` selects entries by the bytes at which their name starts, which extend past its end.
pub fn parse_entries(
    cache: &[u8],
    has_prefix: impl Fn(&[u8]) -> bool,
) -> impl Iterator<Item = (&[u8], &[u8])> {
    let table = find_table(cache);
    let read_u32 = |bytes: &[u8], offset: usize| {
        Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
    };
    let get_bytes = move |record: &[u8], offset: usize| table.get(read_u32(record, offset)?..);
    fn read_string(bytes: &[u8]) -> Option<&[u8]> {
        Some(CStr::from_bytes_until_nul(&bytes[..bytes.len().min(4096)]).ok()?.to_bytes())
    }
    let records = table.get(HEADER_SIZE..).unwrap_or_default().as_chunks::<ENTRY_SIZE>().0.iter();
    records.take(read_u32(table, MAGIC.len()).unwrap_or(0)).filter_map(move |record| {
        let name = get_bytes(record, 4).filter(|bytes| has_prefix(bytes))?;
        Some((read_string(name)?, read_string(get_bytes(record, 8)?)?))
    })
}

/// Returns `cache` from its magic number on, or an empty slice if it has none.
fn find_table(cache: &[u8]) -> &[u8] {
    memchr::memmem::find(cache, MAGIC).map_or_default(|offset| &cache[offset..])
}

/// Whether `cache` has the header, and all the entries and strings that the header counts.
pub fn is_complete(cache: &[u8]) -> bool {
    let table = find_table(cache);
    let Some(header) = table.get(MAGIC.len()..HEADER_SIZE) else { return false };
    let read_field = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]) as usize;
    table.len() >= HEADER_SIZE + read_field(0) * ENTRY_SIZE + read_field(1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn limits_entry_count_to_table_size(tail in prop::collection::vec(prop_oneof![Just(0_u8), any::<u8>()], 0..400)) {
            prop_assert!(parse_entries(&[MAGIC, &tail].concat(), |_| true).count() <= tail.len() / ENTRY_SIZE);
        }
    }
}
