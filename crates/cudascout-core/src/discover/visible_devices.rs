//! Parses `CUDA_VISIBLE_DEVICES` as driver 580 was observed to parse it.

use super::gpu::GpuDevice;
use crate::host::Host;

const UUID_DIGIT_COUNT: usize = 32;

pub(super) fn apply_visible_devices(host: &Host, devices: &mut [GpuDevice]) {
    let Some(value) = host.get_raw_variable("CUDA_VISIBLE_DEVICES") else { return };
    let mut accessible: Vec<_> =
        devices.iter_mut().filter(|device| device.gpu.is_accessible()).collect();
    let uuids: Vec<_> = accessible.iter().map(|device| device.uuid.as_str()).collect();
    let Some(visible_indexes) = parse_visible_indexes(value, &uuids) else { return };
    // By default the fastest GPU is number 0, and only the driver knows which that is.
    let is_order_known = value.starts_with("GPU-")
        || host.get_variable("CUDA_DEVICE_ORDER") == Some("PCI_BUS_ID")
        || accessible.array_windows().all(|[left, right]| left.gpu.name == right.gpu.name);
    for (index, device) in accessible.iter_mut().enumerate() {
        device.gpu.is_hidden =
            visible_indexes.is_empty() || (is_order_known && !visible_indexes.contains(&index));
    }
}

/// Returns the indexes in `uuids` that `value` selects, or `None` if only the driver can determine
/// them. The first entry decides whether all are UUIDs or numbers, the list ends at an entry that
/// matches no GPU, and a duplicate hides every GPU.
fn parse_visible_indexes(value: &str, uuids: &[&str]) -> Option<Vec<usize>> {
    let is_by_uuid = value.starts_with("GPU-");
    let are_uuids_known =
        uuids.iter().all(|uuid| parse_uuid_digits(uuid).len() == UUID_DIGIT_COUNT);
    if value.starts_with("MIG-") || (is_by_uuid && !are_uuids_known) {
        return None;
    }
    let find_index = if is_by_uuid { find_by_uuid } else { find_by_number };
    let mut visible_indexes = Vec::new();
    for index in value.split(',').map_while(|entry| find_index(entry, uuids)) {
        if visible_indexes.contains(&index) {
            return Some(Vec::new());
        }
        visible_indexes.push(index);
    }
    Some(visible_indexes)
}

/// Parses `entry` as C's `strtol` does: skips leading spaces, and stops at the first non-digit.
fn find_by_number(entry: &str, uuids: &[&str]) -> Option<usize> {
    let entry = entry.trim_ascii_start();
    let rest = entry.strip_prefix(['+', '-']).unwrap_or(entry);
    let rest = rest.trim_start_matches(|character: char| character.is_ascii_digit());
    let number: isize = entry[..entry.len() - rest.len()].parse().ok()?;
    usize::try_from(number).ok().filter(|&index| index < uuids.len())
}

/// Finds the GPU whose UUID starts with `entry`, if that prefix is unique.
fn find_by_uuid(entry: &str, uuids: &[&str]) -> Option<usize> {
    let prefix = Some(parse_uuid_digits(entry)).filter(|prefix| !prefix.is_empty())?;
    let mut matches =
        (0..uuids.len()).filter(|&index| parse_uuid_digits(uuids[index]).starts_with(&prefix));
    matches.next().filter(|_| matches.next().is_none())
}

fn parse_uuid_digits(uuid: &str) -> Vec<u32> {
    let characters =
        uuid.strip_prefix("GPU-").unwrap_or_default().chars().filter(|&character| character != '-');
    characters.map_while(|character| character.to_digit(16)).take(UUID_DIGIT_COUNT).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_UUID: &str = "GPU-0a11bb22-3333-4444-5555-66666666cccc";
    const SECOND_UUID: &str = "GPU-0b11bb22-3333-4444-5555-66666666cccc";

    /// Each value was tested on a machine with one H100.
    #[test]
    fn matches_driver_behavior_for_one_gpu() {
        let count_visible = |value: &str| {
            parse_visible_indexes(&value.replace("UUID", FIRST_UUID), &[FIRST_UUID]).unwrap().len()
        };
        let visible_values = "0|0,1,1|0,5,0|0,| 0|0 |0 1|0;1|0.5|0abc|00|+0|-0|0x1|0-3|0,-1|0\r|UUID|GPU-0|GPU-0A11|\
                       GPU-0a11bb223333|UUID |UUIDx|0,UUID|UUID,0|UUID,GPU-ffff|0,MIG-ffff";
        let hidden_values = "|1|0,0|0,0,1|,0|\"0\"|[0]|cuda:0|all|NoDevFiles|-1,0|GPU-|GPU|gpu-0a11| UUID|\
                      UUID,UUID|GPU-ffff,UUID";
        visible_values.split('|').for_each(|value| assert_eq!(count_visible(value), 1, "{value}"));
        hidden_values.split('|').for_each(|value| assert_eq!(count_visible(value), 0, "{value}"));
    }

    #[test]
    fn handles_ambiguous_and_unknown_uuids() {
        assert_eq!(
            parse_visible_indexes("GPU-0b,GPU-0a", &[FIRST_UUID, SECOND_UUID]),
            Some(vec![1, 0])
        );
        assert_eq!(parse_visible_indexes("GPU-0", &[FIRST_UUID, SECOND_UUID]), Some(Vec::new()));
        assert_eq!(parse_visible_indexes("GPU-0a", &[FIRST_UUID, "GPU-????????-????"]), None);
        assert_eq!(parse_visible_indexes("MIG-0a", &[FIRST_UUID]), None);
    }
}
