//! Helpers for the fuzz targets that run the whole CLI.

use xtask::tree::Tree;

/// The byte between the files of one input: the ASCII record separator.
pub const FILE_SEPARATOR: u8 = 0x1e;

/// Runs the CLI in this process and ignores its result. Only a panic or a hang is a failure.
pub fn run_cli(arguments: &[&str]) {
    let _ = cudascout_cli::run_cli(["cudascout"].iter().chain(arguments).map(Into::into));
}

/// Creates a synthetic machine. cudascout executes no program under `--root`, for any input.
pub fn create_machine() -> Tree {
    let tree = Tree::for_linux();
    tree.add_toolkit("/usr/local/cuda", "12.4.131").add_toolkit("/opt/cuda-11.8", "11.8.89");
    tree.add_cudnn("/usr/local/cuda/lib64", "/usr/local/cuda/include", "9.1.0", "12.4");
    tree.add_driver("550.54.15").add_gpu(0, "Tesla T4", 0x1eb8);
    tree
}

/// Splits `bytes` at `separator` into files, each with its path on the first line. Files whose path
/// is absolute or contains `..` are omitted.
pub fn split_files(bytes: &[u8], separator: u8) -> impl Iterator<Item = (&str, &[u8])> {
    bytes.split(move |byte| *byte == separator).filter_map(|file| {
        let path_length = file.iter().position(|byte| *byte == b'\n')?;
        let (path, content) =
            (str::from_utf8(&file[..path_length]).ok()?, &file[path_length + 1..]);
        (!path.starts_with('/') && !path.contains("..")).then_some((path, content))
    })
}
