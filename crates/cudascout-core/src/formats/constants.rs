//! Reads the constant that an exported function returns, without executing it.
//!
//! This is a byte search, not a disassembler: it yields every value that might be moved into the
//! return register, and the caller selects the first plausible one.

use super::Binary;
use crate::platform::Cpu;

/// The version functions of cuDNN are under 500 bytes long.
const MAX_FUNCTION_SIZE: usize = 1024;

impl Binary {
    /// Returns the candidate return values of each function in `names`, or `None` for a function
    /// that is not exported.
    pub fn find_returned_constants<const N: usize>(
        &self,
        names: [&str; N],
    ) -> [Option<Vec<u32>>; N] {
        self.find_exports(names).unwrap_or([None; N]).map(|export| {
            let (address, size) = export?;
            let limit = if size == 0 {
                MAX_FUNCTION_SIZE
            } else {
                size.min(MAX_FUNCTION_SIZE as u64) as usize
            };
            let code = self.read_at_address(address, limit)?;
            Some(match self.get_platform().cpu {
                Some(Cpu::X86_64) => find_x86_constants(&code),
                Some(Cpu::Aarch64) => find_arm_constants(&code),
                _ => Vec::new(),
            })
        })
    }
}

/// Finds the immediates that `code` moves into `eax`.
fn find_x86_constants(code: &[u8]) -> Vec<u32> {
    const MOV_EAX: u8 = 0xb8;
    let moves = code.array_windows::<5>().filter(|[opcode, ..]| *opcode == MOV_EAX);
    moves.map(|&[_, immediate @ ..]| u32::from_le_bytes(immediate)).collect()
}

/// Finds the immediates that `code` moves into `w0` or `x0`. A value above 16 bits requires a
/// `movz` and a later `movk`.
fn find_arm_constants(code: &[u8]) -> Vec<u32> {
    const OPCODE_MASK: u32 = 0x7fe0_001f;
    const MOVZ: u32 = 0x5280_0000;
    const MOVK_HIGH: u32 = 0x72a0_0000;
    let mut values = Vec::new();
    for &bytes in code.as_chunks::<4>().0 {
        let instruction = u32::from_le_bytes(bytes);
        let immediate = (instruction >> 5) & 0xffff;
        match (instruction & OPCODE_MASK, values.last_mut()) {
            (MOVZ, _) => values.push(immediate),
            (MOVK_HIGH, Some(low)) => *low |= immediate << 16,
            _ => {}
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_constants_in_x86_and_arm_code() {
        assert_eq!(find_x86_constants(&[0x55, 0xb8, 0xfa, 0x32, 0, 0, 0xc3]), [13050]);
        let movz_movk_ret = [0xd28d_5c80_u32, 0xf2a0_0020, 0xd65f_03c0];
        assert_eq!(find_arm_constants(&movz_movk_ret.map(u32::to_le_bytes).concat()), [92900]);
    }
}
