//! Helpers for the tests of `inspect`: JSON accessors, wheel creation, cuobjdump and recorded GPU
//! runs.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use xtask::{packages::CUDA_13, tree::Tree};

use super::{CommandOutput, Shell};

pub const GPU_SOURCE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/gpu");

impl CommandOutput {
    /// The entry of the file whose path ends with `name`.
    #[track_caller]
    pub fn get_file_entry(&self, name: &str) -> Value {
        let files = self.parse_json()["files"].as_array().unwrap().clone();
        let file = files.into_iter().find(|file| file["path"].as_str().unwrap().ends_with(name));
        file.unwrap_or_else(|| panic!("no {name} in {}", self.stdout))
    }

    /// Returns the verdicts of the file `name`, one for each GPU, separated by spaces.
    #[track_caller]
    pub fn get_verdicts(&self, name: &str) -> String {
        let file = self.get_file_entry(name);
        let verdicts = file["verdicts"].as_array().unwrap().iter();
        Vec::from_iter(verdicts.map(|entry| entry["verdict"].as_str().unwrap())).join(" ")
    }
}

/// Creates a deflate-compressed zip archive of `members`.
pub fn create_wheel(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in members {
        let file = archive.new_file(*name).compression_method(rawzip::CompressionMethod::DEFLATE);
        let mode = if name.contains("/bin/") { 0o100_755 } else { 0o100_644 };
        let (mut entry, config) = file.unix_permissions(mode).start().unwrap();
        let level = flate2::Compression::fast();
        let mut writer = config.wrap(flate2::write::DeflateEncoder::new(&mut entry, level));
        writer.write_all(bytes).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

/// The toolkit in the wheels of CUDA 13.
pub fn get_cuda_13_root() -> PathBuf {
    CUDA_13.get_site_packages().join("nvidia/cu13")
}

/// The entries of each target in the output of plain `cuobjdump FILE`.
pub fn read_cuobjdump_targets(file: &Path) -> Value {
    if file.extension().is_some_and(|extension| extension == "dll") {
        // Linux's cuobjdump reads no DLL, so binutils moves the section into an ELF object.
        let directory = Tree::new_empty();
        let run_objcopy = |flags: &str, from: &Path, to: &str| {
            CommandOutput::from_command(
                Command::new("objcopy")
                    .args(flags.split(' '))
                    .arg(from)
                    .arg(directory.resolve_path(to)),
            )
            .assert_exit_code(0);
        };
        run_objcopy("-O binary --only-section=.nv_fatb", file, "section");
        if directory.resolve_path("section").metadata().unwrap().len() == 0 {
            return json!({});
        }
        run_objcopy(
            "-I binary -O elf64-x86-64 --rename-section=.data=.nv_fatbin",
            &directory.resolve_path("section"),
            "k.o",
        );
        return read_cuobjdump_targets(&directory.resolve_path("k.o"));
    }
    let dump = CommandOutput::from_command(
        Command::new(get_cuda_13_root().join("bin/cuobjdump")).arg(file),
    );
    assert!(
        dump.exit_code == 0 || dump.stderr.contains("does not contain device code"),
        "{dump:?}"
    );
    let (mut counts, mut prefix) = (BTreeMap::<String, u64>::new(), "");
    for line in dump.stdout.lines().map(str::trim) {
        match (line, line.strip_prefix("arch = sm_")) {
            ("Fatbin elf code:", _) => prefix = "sm",
            ("Fatbin ptx code:", _) => prefix = "compute",
            ("Fatbin nvvm code:", _) => prefix = "lto",
            (_, Some(arch)) => *counts.entry(format!("{prefix}_{arch}")).or_default() += 1,
            _ => {}
        }
    }
    json!(counts)
}

/// Compares every library under `directory` with cuobjdump, and returns the number that contain
/// device code.
pub fn compare_with_cuobjdump(directory: &Path) -> usize {
    let files = walkdir::WalkDir::new(directory).into_iter().map(Result::unwrap);
    let is_library =
        |name: &str| name.contains(".so") || name.ends_with(".a") || name.ends_with(".dll");
    let libraries = files.filter(|file| {
        file.file_type().is_file() && is_library(file.file_name().to_str().unwrap())
    });
    let compare = |file: &walkdir::DirEntry| {
        let path = file.path().to_str().unwrap();
        let targets = Shell::for_live_host()
            .run_json(&["inspect", path, "--gpu", "H100"])
            .get_file_entry(path)["targets"]
            .clone();
        assert_eq!(targets, read_cuobjdump_targets(file.path()), "{path}");
        targets != json!({})
    };
    libraries.filter(compare).count()
}

/// Builds each program of `runs.tsv` for the release `cuda`, and compares its verdict with the
/// result recorded on a GPU. Returns the number of programs.
pub fn verify_recorded_gpu_runs(cuda: &str, nvcc: impl Fn() -> Command) -> usize {
    let machine = Tree::for_linux();
    machine.add_gpu(0, "NVIDIA H200", 0x2335).add_driver("580.178.04");
    let rows =
        include_str!("../data/gpu/runs.tsv").lines().map(|line| Vec::from_iter(line.split('\t')));
    let rows = Vec::from_iter(rows.filter(|row| row[0] == cuda));
    for row in &rows {
        let [_, first, second, variable, verdict, expected_problem, gpu_result, runtime_error] =
            row[..]
        else {
            panic!("{row:?}")
        };
        let build = |flags: &str, rest: &[&str]| {
            CommandOutput::from_command(
                nvcc().current_dir(machine.get_root()).args(flags.split(' ')).args(rest),
            )
            .assert_exit_code(0);
        };
        let source = format!("{GPU_SOURCE_DIRECTORY}/first.cu");
        let mut inputs = vec![&*source, "-o", "app"];
        if second != "-" {
            build(second, &["-c", &format!("{GPU_SOURCE_DIRECTORY}/second.cu")]);
            inputs.push("second.o");
        }
        build(first, &inputs);

        let (name, value) = variable.split_once('=').unwrap_or(("UNUSED", ""));
        let report =
            Shell::for_tree(&machine).with_variable(name, value).run_json(&["inspect", "/app"]);
        assert_eq!(report.get_verdicts("app"), verdict, "{row:?}");
        assert_eq!(
            report.list_problems(),
            Vec::from_iter([expected_problem].into_iter().filter(|entry| *entry != "-")),
            "{row:?}"
        );
        assert_eq!(matches!(verdict, "fails" | "partial"), gpu_result == "fails", "{row:?}");
        assert_eq!(
            expected_problem.ends_with("ptx-too-new"),
            runtime_error.contains("unsupported toolchain"),
            "{row:?}"
        );
        assert!(gpu_result != "wrong" || report.stdout.contains("wrong results"), "{row:?}");
        assert_eq!(
            report.get_file_entry("app")["targets"],
            read_cuobjdump_targets(&machine.resolve_path("app")),
            "{row:?}"
        );
    }
    rows.len()
}
