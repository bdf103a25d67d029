//! Reads the version resource of a PE file.

use memchr::memmem;

use super::Binary;
use crate::Version;

const FIXED_INFO_SIGNATURE: [u8; 4] = 0xfeef_04bd_u32.to_le_bytes();

impl Binary {
    /// Reads the numeric `FileVersion`. CUDA's own files have `6.14.11` there; see
    /// [`Self::read_description_version`].
    pub fn read_file_version(&self) -> Option<Version> {
        let resource = self.read_version_resource()?;
        let get_field = |index: usize| resource.get(4 + index).copied().map(u32::from);
        Some(Version::new(&[get_field(1)?, get_field(0)?, get_field(3)?, get_field(2)?]))
    }

    /// Reads the version in a description such as `NVIDIA CUDA Runtime, Version 13.5.76`.
    pub fn read_description_version(&self) -> Option<Version> {
        Version::leading(
            String::from_utf16_lossy(&self.read_version_resource()?).split_once(", Version ")?.1,
        )
    }

    /// Reads the 16-bit words of `VS_FIXEDFILEINFO` and of the strings that follow it.
    fn read_version_resource(&self) -> Option<Vec<u16>> {
        let resources = self.find_section(".rsrc")?.read(0, 1 << 20).ok()?;
        let start = memmem::find(&resources, &FIXED_INFO_SIGNATURE)?;
        Some(
            resources[start..]
                .as_chunks()
                .0
                .iter()
                .take(2048)
                .copied()
                .map(u16::from_le_bytes)
                .collect(),
        )
    }
}
