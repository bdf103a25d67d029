//! Writes minimal 64-bit Windows DLLs without a cross compiler.

const ALIGNMENT: usize = 0x1000;
const CODE: u32 = 0x1000;
const DATA: u32 = 0x2000;
const RESOURCES: u32 = 0x3000;

/// The contents of a synthetic DLL or executable.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dll<'a> {
    /// The names and return values of the exported functions, sorted by name.
    pub exports: &'a [(&'a str, u32)],
    pub imports: &'a [&'a str],
    /// A string in the read-only data section.
    pub embedded_string: &'a str,
    pub file_version: Option<[u16; 4]>,
    /// Written only if `file_version` is set.
    pub description: &'a str,
}

impl Dll<'_> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut data = Section { address: DATA, bytes: Vec::new() };
        data.append_string(self.embedded_string);
        let directories =
            [self.append_export_table(&mut data), self.append_import_table(&mut data)];
        let parts = [
            create_headers(directories),
            self.create_code(),
            data.bytes,
            self.create_version_resource(),
        ];
        let pad_to_page = |mut part: Vec<u8>| {
            assert!(part.len() <= ALIGNMENT, "each section has one page");
            part.resize(ALIGNMENT, 0);
            part
        };
        parts.map(pad_to_page).concat()
    }

    /// `mov eax, value; ret` for each export, too far apart to be read as one function.
    fn create_code(&self) -> Vec<u8> {
        let encode_function = |(_, value): &(_, u32)| {
            [&[0xb8][..], &value.to_le_bytes(), &[0xc3], &[0xcc; FUNCTION_SIZE as usize - 6]]
                .concat()
        };
        self.exports.iter().flat_map(encode_function).collect()
    }

    fn append_export_table(&self, data: &mut Section) -> [u32; 2] {
        const DIRECTORY_SIZE: u32 = 40;
        let (start, count) = (data.get_end_address(), self.exports.len() as u32);
        let addresses = start + DIRECTORY_SIZE;
        let (names, ordinals) = (addresses + 4 * count, addresses + 8 * count);
        data.append_words([0, 0, 0, DATA, 1, count, count, addresses, names, ordinals]);
        data.append_words((0..count).map(|index| CODE + index * FUNCTION_SIZE));
        let mut next = ordinals + 2 * count;
        for (name, _) in self.exports {
            data.append_words([next]);
            next += name.len() as u32 + 1;
        }
        data.bytes.extend((0..count as u16).flat_map(u16::to_le_bytes));
        for (name, _) in self.exports {
            data.bytes.extend(name.bytes().chain([0]));
        }
        [start, data.align() - start]
    }

    fn append_import_table(&self, data: &mut Section) -> [u32; 2] {
        let no_functions = data.get_end_address();
        data.append_words([0, 0]);
        let names: Vec<_> = self.imports.iter().map(|name| data.append_string(name)).collect();
        let start = data.get_end_address();
        data.append_words(
            names.into_iter().flat_map(|name| [no_functions, 0, 0, name, no_functions]),
        );
        data.append_words([0; 5]);
        [start, data.get_end_address() - start]
    }

    /// `VS_FIXEDFILEINFO` and the description, without the resource tree that leads to them.
    fn create_version_resource(&self) -> Vec<u8> {
        let Some([major, minor, build, revision]) = self.file_version else { return Vec::new() };
        let fixed = [0x04bd, 0xfeef, 0, 1, minor, major, revision, build];
        let words = fixed.into_iter().chain([0; 18]).chain(self.description.encode_utf16());
        words.flat_map(u16::to_le_bytes).collect()
    }
}

const FUNCTION_SIZE: u32 = 0x400;

struct Section {
    address: u32,
    bytes: Vec<u8>,
}

impl Section {
    fn get_end_address(&self) -> u32 {
        self.address + self.bytes.len() as u32
    }

    fn append_words(&mut self, words: impl IntoIterator<Item = u32>) {
        self.bytes.extend(words.into_iter().flat_map(u32::to_le_bytes));
    }

    fn align(&mut self) -> u32 {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.get_end_address()
    }

    /// Returns the string's address.
    fn append_string(&mut self, text: &str) -> u32 {
        let start = self.get_end_address();
        self.bytes.extend(text.bytes().chain([0]));
        self.align();
        start
    }
}

/// `directories` are the address and size of the export and import tables.
fn create_headers(directories: [[u32; 2]; 2]) -> Vec<u8> {
    const PAGE: u32 = ALIGNMENT as u32;
    let mut file = Section { address: 0, bytes: b"MZ".to_vec() };
    file.bytes.resize(0x3c, 0);
    file.append_words([0x40, u32::from_le_bytes(*b"PE\0\0")]);
    // x86-64 with three sections; an optional header of 240 bytes; an executable DLL.
    file.append_words([0x0003_8664, 0, 0, 0, 0x2022_00f0]);
    // PE32+, with sections at the same offsets in the file as in memory.
    file.append_words([0x20b, PAGE, 0, 0, 0, CODE, 0x8000_0000, 1, PAGE, PAGE, 6, 0, 6, 0]);
    file.append_words([4 * PAGE, PAGE, 0, 2]);
    file.append_words([0; 9].into_iter().chain([16]));
    file.append_words(directories.concat().into_iter().chain([0; 28]));
    for (name, address) in
        [(b".text\0\0\0", CODE), (b".rdata\0\0", DATA), (b".rsrc\0\0\0", RESOURCES)]
    {
        file.bytes.extend(name);
        file.append_words([PAGE, address, PAGE, address, 0, 0, 0, 0x6000_0040]);
    }
    file.bytes
}
