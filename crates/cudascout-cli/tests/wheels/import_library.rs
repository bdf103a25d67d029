//! The import library that is generated for the Windows wheel of cuDNN.

use std::fs::{self, File};

use cudascout_core::formats::{Binary, import_library::create_import_library};
use xtask::packages::WINDOWS_CUDA_13;

use crate::support::{CommandOutput, Shell, builds::create_lld_link_command};

#[test]
fn links_cudnn_with_generated_import_library() {
    let shell = Shell::for_root(&WINDOWS_CUDA_13.get_path()).without_replay();
    let find_import_library = |name: &str| {
        let arguments = ["find", name, r"--python=C:\Python311", "--import-library=generated.lib"];
        shell.run_json(&arguments).assert_exit_code(0).parse_json()["link_library"].take()
    };
    let path = shell.home.path().join("generated.lib");
    assert!(find_import_library("cudart").as_str().unwrap().ends_with(r"lib\x64\cudart.lib"));
    assert!(!path.exists());
    assert_eq!(find_import_library("cudnn"), path.to_str().unwrap());

    let link_symbol = |symbol: &str| {
        let mut linker = create_lld_link_command();
        linker.current_dir(&shell.home).args(["/dll", "/noentry", "/out:app.dll", "generated.lib"]);
        CommandOutput::from_command(linker.arg(format!("/include:{symbol}")))
    };
    link_symbol("cudnnUnknown").assert_exit_code(1);
    link_symbol("__imp_cudnnBackendExecute").assert_exit_code(0);
    link_symbol("cudnnGetVersion").assert_exit_code(0);
    let program = Binary::parse(File::open(shell.home.path().join("app.dll")).unwrap()).unwrap();
    assert_eq!(program.read_linkage().needed, ["cudnn64_9.dll"]);
}

#[test]
fn rejects_damaged_export_table() {
    let dll_path = "Python311/Lib/site-packages/nvidia/cudnn/bin/cudnn64_9.dll";
    let original = fs::read(WINDOWS_CUDA_13.get_path().join(dll_path)).unwrap();
    let header_offset = u32::from_le_bytes(*original[0x3c..].first_chunk().unwrap()) as usize;
    let size_offset = header_offset + 140;
    for table_size in [0u32, 39, 400, 4000] {
        let (mut bytes, file) = (original.clone(), tempfile::NamedTempFile::new().unwrap());
        bytes[size_offset..][..4].copy_from_slice(&table_size.to_le_bytes());
        fs::write(&file, bytes).unwrap();
        let error = create_import_library(file.reopen().unwrap(), "cudnn64_9.dll").unwrap_err();
        assert_eq!(error.to_string(), "its export table is missing or damaged");
    }
}
