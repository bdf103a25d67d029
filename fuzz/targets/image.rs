//! Fuzzes saved images, for `inspect` and `--root`.
//!
//! A mutation rarely keeps the checksum of a tar header valid, so an input that starts with
//! `FILE_SEPARATOR` is a list for `split_files`, and is packed into an archive. A member that contains
//! the byte 0x1f is a layer with that separator. The content `->TARGET` is a symlink, and `=>TARGET` a
//! hard link.

#![no_main]

use std::sync::LazyLock;

use cudascout_fuzz::{FILE_SEPARATOR, run_cli, split_files};
use tar::{Builder, EntryType, Header};
use xtask::tree::Tree;

const LAYER_FILE_SEPARATOR: u8 = 0x1f;

static DIRECTORY: LazyLock<Tree> = LazyLock::new(Tree::new_empty);

fn create_archive(bytes: &[u8], separator: u8) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for (path, content) in split_files(bytes, separator) {
        let is_layer = content.contains(&LAYER_FILE_SEPARATOR);
        let layer = is_layer.then(|| create_archive(content, LAYER_FILE_SEPARATOR));
        let mut header = Header::new_gnu();
        header.set_size(0);
        // The builder rejects some paths, such as an empty one.
        let _ = match layer.as_deref().unwrap_or(content) {
            [kind @ (b'-' | b'='), b'>', target @ ..] => {
                let is_symlink = *kind == b'-';
                header.set_entry_type(if is_symlink {
                    EntryType::Symlink
                } else {
                    EntryType::Link
                });
                builder.append_link(&mut header, path, &*String::from_utf8_lossy(target))
            }
            content => {
                header.set_size(content.len() as u64);
                builder.append_data(&mut header, path, content)
            }
        };
    }
    builder.into_inner().unwrap()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let is_file_list = bytes.starts_with(&[FILE_SEPARATOR]);
    let archive = if is_file_list { &create_archive(bytes, FILE_SEPARATOR) } else { bytes };
    let path = DIRECTORY.add_file("image.tar", archive).resolve_path("image.tar");
    let command: &[&str] =
        if bytes.len().is_multiple_of(4) { &["doctor", "--root"] } else { &["inspect"] };
    run_cli(&[command, &[path.to_str().unwrap(), "--gpu", "T4", "--driver", "550"]].concat());
});
