//! `explain` on whole logs of real tools, in their original form and in other containers.
//!
//! A case file in `corpus/` has the commands, each below a model-labelled line
//! `## NAME OUTCOME CAUSE`. `corpus/record.py` runs them. `CAUSE` is the code of the first cause,
//! `~CODE` if the log alone supports several causes, or `-` for none.

#![expect(clippy::disallowed_methods, reason = "reads the test data")]

use std::{
    fs,
    io::{Cursor, Write},
    path::Path,
};

use cudascout_core::{Certainty, Diagnostic, diagnostic::Shell, host::Os, request::Request};
use cudascout_logs::{Outcome, ReadError, read_stream};
use serde_json::json;

struct Case {
    name: String,
    outcome: String,
    cause: String,
    log: String,
}

fn list_cases() -> Vec<Case> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let paths = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let case_files = paths.filter(|path| path.extension().is_some_and(|name| name == "cases"));
    let text = String::from_iter(case_files.map(|path| fs::read_to_string(path).unwrap()));
    let parse_case = |header: &str| {
        let words = Vec::from_iter(header.split(' ').map(str::to_owned));
        let [name, outcome, cause] = words.try_into().unwrap();
        let log = fs::read_to_string(directory.join(format!("logs/{name}.log"))).unwrap();
        Case { name, outcome, cause, log }
    };
    text.lines().filter_map(|line| line.strip_prefix("## ")).map(parse_case).collect()
}

/// Returns the outcome of `log`, and the codes of its errors and warnings.
fn explain_log(log: impl AsRef<[u8]>) -> (Outcome, Vec<&'static str>) {
    let explanation = read_stream(log.as_ref()).unwrap().explain_outcome(&Request::default(), None);
    let causes = explanation.causes.iter().filter(|cause| cause.certainty != Certainty::Possible);
    (explanation.outcome, causes.map(|cause| cause.rule.code.name()).collect())
}

/// Asserts that each log of the corpus has the same outcome and first cause after `convert_log`.
fn assert_form_is_equivalent(convert_log: impl Fn(&str) -> Vec<u8>) {
    let describe_difference = |case: Case| {
        let (expected, actual) = (explain_log(&case.log), explain_log(convert_log(&case.log)));
        ((expected.0, expected.1.first()) != (actual.0, actual.1.first()))
            .then(|| format!("{}: expected {expected:?}, got {actual:?}", case.name))
    };
    let differences = Vec::from_iter(list_cases().into_iter().filter_map(describe_difference));
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn convert_lines(log: &str, convert_line: impl Fn(&str) -> String) -> Vec<u8> {
    String::from_iter(log.lines().map(|line| convert_line(line) + "\n")).into_bytes()
}

#[test]
fn reports_outcome_and_cause_of_every_log() {
    let cases = list_cases();
    let success_count = cases.iter().filter(|case| case.outcome == "succeeded").count();
    assert!(cases.len() >= 250 && success_count * 3 >= cases.len(), "{success_count} successes");
    let describe_miss = |case: &Case| {
        let (outcome, codes) = explain_log(&case.log);
        let has_cause = match case.cause.strip_prefix('~') {
            Some(candidate) => codes.contains(&candidate),
            None => codes.first().copied().unwrap_or("-") == case.cause,
        };
        (outcome.to_string() != case.outcome || !has_cause)
            .then(|| format!("{}: {outcome} {codes:?}", case.name))
    };
    let misses = Vec::from_iter(cases.iter().filter_map(describe_miss));
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

fn format_notebook(log: &str) -> String {
    let output =
        json!({"output_type": "stream", "text": Vec::from_iter(log.split_inclusive('\n'))});
    let cell = json!({"source": ["print('CUDA error: out of memory')"], "outputs": [output]});
    serde_json::to_string_pretty(&json!({"cells": [cell], "nbformat": 4})).unwrap()
}

#[test]
fn reads_notebooks() {
    assert_form_is_equivalent(|log| format_notebook(log).into_bytes());
    assert_form_is_equivalent(|log| {
        format!("My notebook:\r\n\r\n```json\r\n{}\r\n```\r\n", format_notebook(log)).into_bytes()
    });
}

#[test]
fn reads_docker_json_lines() {
    assert_form_is_equivalent(|log| {
        convert_lines(log, |line| {
            json!({"log": format!("{line}\n"), "stream": "stderr"}).to_string()
        })
    });
}

#[test]
fn reads_markdown() {
    assert_form_is_equivalent(|log| {
        format!("### Log\n\nError:\n\n````text\n{log}\n````\n").into_bytes()
    });
    assert_form_is_equivalent(|log| {
        // A code span cannot contain the carriage returns of a progress bar.
        convert_lines(log, |line| match line.rsplit('\r').next().unwrap() {
            "" => String::new(),
            visible_text => format!("``{visible_text} ``"),
        })
    });
}

#[test]
fn reads_ci_timestamps() {
    assert_form_is_equivalent(|log| {
        convert_lines(log, |line| format!("2027-01-05T10:11:12.1234567Z {line}"))
    });
}

#[test]
fn rejoins_lines_that_a_terminal_wrapped() {
    for width in [80, 120] {
        assert_form_is_equivalent(|log| {
            convert_lines(&anstream::adapter::strip_str(log).to_string(), |line| {
                let characters = Vec::from_iter(line.rsplit('\r').next().unwrap().chars());
                Vec::from_iter(characters.chunks(width).map(String::from_iter)).join("\n")
            })
        });
    }
}

/// Only the end of a large log is parsed completely, so this tests the search for known messages.
#[test]
fn finds_failure_before_long_output() {
    let output = "copying build/lib/module.py to the staging directory\n".repeat(3000);
    for case in list_cases().into_iter().filter(|case| case.outcome == "failed").step_by(5) {
        let (outcome, codes) = explain_log(format!("{}{output}", case.log));
        let expected_codes = explain_log(&case.log).1;
        assert_eq!(
            (outcome, codes.first()),
            (Outcome::Failed, expected_codes.first()),
            "{}",
            case.name
        );
    }
}

const FAILED_LOG: &[u8] = b"nvcc fatal   : Unsupported gpu architecture 'compute_61'\n";

type Compressor = fn(&[u8]) -> Vec<u8>;

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn reads_every_frame_of_compressed_logs() {
    let compress_bzip2 = |bytes: &[u8]| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let compress_xz = |bytes: &[u8]| {
        let mut encoder =
            lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let compress_zstd = |bytes: &[u8]| {
        ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
    };
    let compressors: [Compressor; 4] = [compress_gzip, compress_bzip2, compress_xz, compress_zstd];
    for compress in compressors {
        let log = [compress(b"building\n"), compress(FAILED_LOG)].concat();
        assert_eq!(explain_log(&log), explain_log(FAILED_LOG));
        let error = read_stream(&log[..log.len() - 30]).err().unwrap();
        assert!(matches!(error, ReadError::Corrupt { .. }), "{error}");
    }
}

#[test]
fn selects_failed_job_of_archive() {
    let members: [(&str, &[u8]); 5] = [
        ("0_lint.txt", b"1 passed in 0.1s\n"),
        ("build/2_Compile.txt", FAILED_LOG),
        ("1_build.txt", FAILED_LOG),
        ("2_test.txt", b"##[error]Process completed with exit code 1.\n"),
        ("empty.txt", b""),
    ];
    let mut zip = Cursor::new(Vec::new());
    let (mut zip_writer, mut tar) =
        (rawzip::ZipArchiveWriter::new(&mut zip), tar::Builder::new(Vec::new()));
    for (name, bytes) in members {
        let (mut entry, config) = zip_writer.new_file(name).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(bytes).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, bytes).unwrap();
    }
    zip_writer.finish().unwrap();
    for archive in [zip.into_inner(), compress_gzip(&tar.into_inner().unwrap())] {
        let result = read_stream(archive.as_slice()).unwrap();
        assert_eq!(result.member_name.as_deref(), Some("1_build.txt"));
        assert_eq!(result.other_failed_members, ["2_test.txt"]);
    }
}

#[test]
fn rejects_empty_and_binary_input() {
    let get_error = |bytes: &[u8]| read_stream(bytes).err().unwrap();
    assert!(matches!(get_error(b" \r\n"), ReadError::Empty));
    assert!(matches!(get_error(&compress_gzip(b"")), ReadError::Empty));
    assert!(matches!(
        get_error(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\0\0\0\x01\0\x08\x06"),
        ReadError::Binary
    ));
    assert!(matches!(
        get_error(&fs::read(std::env::current_exe().unwrap()).unwrap()),
        ReadError::Binary
    ));
    assert!(matches!(get_error(br#"{"cells": [{"outputs": []}]}"#), ReadError::NoNotebookOutput));
    assert!(matches!(get_error(br#"{"cells": [{"outp"#), ReadError::InvalidNotebook(_)));
    let nested_log = (0..9).fold(FAILED_LOG.to_vec(), |bytes, _| compress_gzip(&bytes));
    assert!(matches!(get_error(&nested_log), ReadError::TooDeep));
}

/// Returns the first cause of the corpus log `name`.
fn find_first_cause(name: &str) -> Diagnostic {
    let case = list_cases().into_iter().find(|case| case.name == name).unwrap();
    read_stream(case.log.as_bytes()).unwrap().find_causes(&Request::default(), None).remove(0)
}

#[test]
fn reports_ambiguous_message_as_uncertain() {
    for name in ["gpu/lightning-gpu-hidden", "gpu/torch-falls-back"] {
        let cause = find_first_cause(name);
        assert!(!cause.is_certain(), "{name}");
        assert!(cause.message.contains("the log does not show which"), "{}", cause.message);
    }
}

#[test]
fn suggests_fix_that_reverts_fault() {
    for (name, expected_fix) in [
        ("gpu/cmake-dotted-arch", "-DCMAKE_CUDA_ARCHITECTURES=86"),
        ("gpu/pip-extension-arch-syntax", "TORCH_CUDA_ARCH_LIST=9.0"),
        ("gpu/torch-shadowed-nccl", "unset LD_PRELOAD"),
        ("gpu/numba-numpy-too-new", "numpy<2.5"),
    ] {
        let fix = Shell::from(Os::Linux).format_fix(&find_first_cause(name).fixes[0]);
        assert!(fix.contains(expected_fix), "{name}: {fix}");
    }
}

#[test]
fn lists_each_evidence_line_once() {
    let evidence = find_first_cause("gpu/cmake-cublas-not-linked").evidence;
    assert_eq!(evidence.iter().filter(|line| line.contains("line 13:")).count(), 1);
}
