//! Tests of the catalog against its own examples, and of the scanner against any chunking of a log.

use std::{assert_matches, collections::BTreeSet};

use cudascout_core::{Code, Diagnostic, Fix, diagnostic::Shell, request::Request};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    Log, Outcome, ScanResult, Stream,
    catalog::{CATALOG, Directive, Role},
    causes::parse_subject,
    facts::Facts,
    fixes::FixTemplate,
    keyword_classifier,
    line::Line,
    list_rules,
};

fn scan_text(text: &str) -> ScanResult {
    let mut log = Log::default();
    log.append_output(Stream::Stdout, text.as_bytes());
    log.finish_scan()
}

fn find_causes(scan_result: &ScanResult) -> Vec<Diagnostic> {
    scan_result.find_causes(&Request::default(), None)
}

/// Renders the first fix of the first cause of `text`, in the shell of the log's operating system.
fn format_first_fix(text: &str) -> String {
    let scan_result = scan_text(text);
    Shell::from(scan_result.get_os(None)).format_fix(&find_causes(&scan_result)[0].fixes[0])
}

#[test]
fn matches_each_pattern_example_to_its_entry() {
    let mut failures = Vec::new();
    for catalog_pattern in &CATALOG.patterns {
        let entry = &CATALOG.entries[catalog_pattern.entry_index];
        let pattern = &catalog_pattern.pattern;
        let example = pattern.format_example();
        let scan_result = scan_text(&example);
        let diagnostics = find_causes(&scan_result);
        let may_be_ignored = entry.iter_statements(Directive::Ignore).next().is_some();
        let is_correct = if matches!(entry.role, Role::Ignored | Role::RecordStart) {
            diagnostics.is_empty()
                && pattern.find_match(&Line::new(1, example.as_bytes()).text).is_some()
        } else {
            scan_result.has_match(entry.id)
                && (!entry.role.is_error() || may_be_ignored || !diagnostics.is_empty())
        };
        if !is_correct {
            let matched_ids =
                Vec::from_iter(scan_result.iter_matched_entries().map(|(entry, _)| entry.id));
            failures.push(format!("{}: {example} -> {matched_ids:?}", entry.id));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn suggests_fix_for_each_setup_fault_in_each_environment() {
    let contexts =
        ["", "google.colab", "$ docker run app", "/usr/lib/wsl/lib", "nvcc.exe", "slurmstepd"];
    let mut failures = BTreeSet::new();
    for entry in CATALOG.entries.iter().filter(|entry| entry.role.is_candidate_cause()) {
        let pattern = CATALOG.patterns.iter().find(|pattern| pattern.entry_index == entry.index);
        let Some(example) = pattern.map(|pattern| pattern.pattern.format_example()) else {
            continue;
        };
        for context in contexts {
            let causes = find_causes(&scan_text(&format!("{context}\n\n{example}")));
            let lacks_fix = |cause: &&Diagnostic| {
                cause.fixes.is_empty()
                    && !matches!(cause.rule.code, Code::Unrelated | Code::CauseUnknown)
            };
            failures.extend(
                causes
                    .iter()
                    .filter(lacks_fix)
                    .map(|cause| format!("{} for {} after {context:?}", cause.rule.id, entry.id)),
            );
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn classifies_each_keyword_example_as_its_entry() {
    for entry in &CATALOG.entries {
        let Some(example) = entry.iter_statements(Directive::Example).next() else { continue };
        let scan_result = scan_text(&format!("Error: {}", example.text));
        let line = &scan_result.timeline.problems[0].line;
        let (actual_entry, _) = keyword_classifier::classify_line(line).expect(example.text);
        assert_eq!(actual_entry.id, entry.id, "{}", example.text);
        let is_guess = entry.role == Role::KeywordMatch;
        assert_eq!(find_causes(&scan_result)[0].is_certain(), !is_guess, "{}", example.text);
    }
}

#[test]
fn resolves_every_catalog_reference() {
    let scan_result = scan_text("nvcc fatal : x");
    let facts = Facts::new(&scan_result, &Request::default(), None);
    let line = &scan_result.get_matches("unknown-cuda-error")[0];
    let entry_ids = BTreeSet::from_iter(CATALOG.entries.iter().map(|entry| entry.id));
    assert_eq!(entry_ids.len(), CATALOG.entries.len());
    for statement in CATALOG.entries.iter().flat_map(|entry| &entry.statements) {
        let text = statement.text;
        let is_valid = match statement.directive {
            Directive::Check => facts.run_check(text, line).is_none(),
            Directive::Redirect | Directive::Reclassify => entry_ids.contains(text),
            Directive::Candidates => text.split(' ').all(|id| CATALOG.get_entry(id).code.is_some()),
            Directive::Match | Directive::Keywords => text
                .split(['|', ' ', '!'])
                .filter_map(|term| term.strip_prefix('@'))
                .all(|id| CATALOG.get_entry(id).role == Role::KeywordList),
            Directive::Fix | Directive::Diagnose => FixTemplate::parse(text).is_some(),
            Directive::Subject => parse_subject(text).is_some(),
            Directive::Value => text.contains(' '),
            Directive::Os => text == "windows",
            Directive::Message
            | Directive::Ambiguous
            | Directive::Ignore
            | Directive::Refute
            | Directive::Package
            | Directive::CpuFallback
            | Directive::Example => true,
        };
        assert!(is_valid, "{:?} {text}", statement.directive);
    }
}

#[test]
fn lists_one_documented_rule_per_reporting_entry() {
    let rules = list_rules();
    let entry_count = CATALOG.entries.iter().filter(|entry| entry.code.is_some()).count();
    let rule_ids = BTreeSet::from_iter(rules.iter().map(|rule| rule.id));
    assert_eq!(rule_ids.len(), crate::RULES.len() + entry_count);
    assert!(rules.iter().all(|rule| rule.id.starts_with("log-") && !rule.example.is_empty()));

    let rule = find_causes(&scan_text("error: #error -- unsupported GNU version!"))[0].rule;
    assert_eq!(rule.id, "log-gcc-too-new");
    assert!(rule.documentation.contains("gcc versions later than 12"), "{}", rule.documentation);
}

#[test]
fn ranks_compiler_error_before_failed_pkg_config_query() {
    let list_codes = |error: &str| {
        let text = format!(
            "Package cudart-7.5 was not found in the pkg-config search path.\n\
             Perhaps you should add the directory containing `cudart-7.5.pc'\n\
             {error}\nmake: *** [Makefile:3: k.o] Error 2\n"
        );
        Vec::from_iter(find_causes(&scan_text(&text)).iter().map(|cause| cause.rule.code))
    };
    let codes = list_codes("k.cu(2): error: identifier \"CUFFT_PARSE_ERROR\" is undefined");
    assert_matches!(codes[..], [Code::LibraryVersionMismatch, .., Code::LibraryNotFound]);
    let codes = list_codes("k.c:1: fatal error: cuda.h: No such file or directory");
    assert_eq!(codes[0], Code::LibraryNotFound);
}

#[test]
fn renders_fixes_for_operating_system_of_log() {
    let error = "CUDA error: PTX JIT compilation was disabled";
    assert_eq!(format_first_fix(error), "unset CUDA_DISABLE_PTX_JIT");
    let windows_log = format!("File \"C:\\Users\\me\\train.py\"\n{error}");
    assert_eq!(format_first_fix(&windows_log), "$env:CUDA_DISABLE_PTX_JIT = $null");
    assert!(
        format_first_fix("No CUDA toolset found.").starts_with("$env:CMAKE_GENERATOR = 'Ninja'")
    );
}

#[test]
fn fills_fix_placeholders_per_argument() {
    let scan_result = scan_text("nvcc fatal : x");
    let facts = Facts::new(&scan_result, &Request::default(), None);
    let mut line = scan_result.get_matches("unknown-cuda-error")[0].clone();
    line.captures.push(("name", "a && $(b)".to_owned()));
    assert_eq!(
        facts.create_fixes("run ctest -R={name} && unset A  # note", &line),
        [Fix::run_command(["ctest", "-R=a && $(b)"])
            .and_then(Fix::unset_variable("A"))
            .with_comment("note")]
    );
    assert_eq!(
        facts.create_fixes("manual ctest -R {name} | less", &line),
        [Fix::instruct("ctest -R 'a && $(b)' | less")]
    );
    assert_eq!(facts.create_fixes("run find {component}", &line), []);
}

#[test]
fn keeps_error_after_thousands_of_similar_records() {
    let format_warning = |index: usize| {
        let name = String::from_iter(index.to_string().bytes().map(|digit| char::from(digit + 49)));
        format!("Warning: libcufft_{name}.so: cannot open shared object file\n")
    };
    let warnings = String::from_iter((0..5000).map(format_warning));
    let error = "ImportError: libnccl.so.2: cannot open shared object file\n";
    let causes = find_causes(&scan_text(&format!("{warnings}{error}{warnings}")));
    assert_eq!(causes[0].evidence[0], format!("line 5001: {}", error.trim_end()));
}

#[test]
fn finds_error_after_automaton_is_rebuilt() {
    let output = "[1/9] Building CUDA object CMakeFiles/ops.dir/kernel.cu.o\n".repeat(3000);
    let error = "nvcc fatal : Unsupported gpu architecture 'compute_61'\n";
    let causes = find_causes(&scan_text(&format!("{}{error}{output}", output.repeat(24))));
    assert_eq!(causes[0].evidence[0], format!("line 72001: {}", error.trim_end()));
}

#[test]
fn decides_outcome_from_order_of_records() {
    const ERROR: &str = "ERROR: the connection was reset\n";
    const STEP_FAILURE: &str = "##[error]Process completed with exit code 2.\n";
    const SUCCESS: &str = "Successfully installed app-1.0\n";
    const ALLOCATION_FAILURE: &str = "E0101 10:00:00.1 1 cuda_executor.cc:1] failed to allocate 59GiB: RESOURCE_EXHAUSTED: : CUDA_ERROR_OUT_OF_MEMORY\n";
    for (parts, expected) in [
        (&["loading the model\n"][..], Outcome::Unknown),
        (&[ERROR], Outcome::Failed),
        (&[ERROR, "Done\n"], Outcome::Failed),
        (&[ERROR, SUCCESS], Outcome::Succeeded),
        (&[SUCCESS, ERROR], Outcome::Failed),
        (&[SUCCESS, "[ 4%] Building CXX object a.o\n"], Outcome::Unknown),
        (&[ERROR, STEP_FAILURE, SUCCESS], Outcome::Failed),
        (&[ALLOCATION_FAILURE, "Epoch 1/2\n"], Outcome::Unknown),
        (&[ALLOCATION_FAILURE, "Epoch 1/2\nEpoch 2/2\n"], Outcome::Succeeded),
        (&["Received SIGTERM\n", ERROR], Outcome::Unknown),
        (&[ERROR, "Received SIGTERM\n"], Outcome::Failed),
        (&["cudaErrorNoDevice\n", "falling back to the CPU\n", SUCCESS], Outcome::Degraded),
        (&["Failed to open the cache\n", "Epoch 1/1\n"], Outcome::Succeeded),
        (&["ERROR: the test was skipped after a crash\n"], Outcome::Failed),
        (
            &["{\"exception\": \"Traceback:\\n raise E(x)\\nKeyError: 'label'\\n trunc"],
            Outcome::Failed,
        ),
        (&["host: Test NCCL failure common.cu:777\n"], Outcome::Failed),
    ] {
        assert_eq!(scan_text(&parts.concat()).get_outcome(), expected, "{parts:?}");
    }
}

#[test]
fn lists_missing_components_of_failed_step() {
    let log = "-- Could NOT find NCCL (missing: NCCL_LIBRARY)\n\
        a.cu:1:10: fatal error: cudnn.h: No such file or directory\n/usr/bin/ld: cannot find -lcufft\n";
    let components = scan_text(log).list_missing_components();
    assert_eq!(Vec::from_iter(components.iter().map(|spec| spec.name)), ["cudnn", "cufft"]);
}

#[test]
fn finds_component_of_secondary_header_or_library() {
    for (names, expected) in [
        ("nvperf_host.h -lnvperf_target", "cupti"),
        ("npp.h nppi.h nppdefs.h nppi_geometry_transforms.h", "nppc"),
        ("nvshmem.h nvshmemx.h", "nvshmem"),
        ("nvtx3/nvtx3.hpp", "nvtx"),
        ("cudalibxt.h cufft_device.h", "cufft"),
        ("nccl_device.h", "nccl"),
        ("custatevec.h -lcustatevec", "custatevec"),
        ("cusolverMp.h", "cusolvermp"),
        ("cudaProfiler.h", "cuda_profiler_api.h"),
    ] {
        for name in names.split(' ') {
            let log = match name.starts_with("-l") {
                true => format!("/usr/bin/ld: cannot find {name}\n"),
                false => format!("a.cu:1:10: fatal error: {name}: No such file or directory\n"),
            };
            let components = scan_text(&log).list_missing_components();
            assert_eq!(
                Vec::from_iter(components.iter().map(|spec| spec.name)),
                [expected],
                "{name}"
            );
        }
    }
}

#[test]
fn keeps_lines_of_stdout_and_stderr_separate() {
    let mut log = Log::for_failed_command(&["cmake", "-DCMAKE_CUDA_ARCHITECTURES=86-real"]);
    log.append_output(Stream::Stderr, b"CUDA error: no kernel ima");
    log.append_output(Stream::Stdout, b"Device 0: Tesla T4, compute capability 7.5\n");
    log.append_output(Stream::Stderr, b"ge is available for execution on the device");
    let diagnostics = find_causes(&log.finish_scan());
    assert_eq!(diagnostics[0].fixes, [Fix::add_arguments(["-DCMAKE_CUDA_ARCHITECTURES=75"])]);
    assert!(diagnostics[0].evidence[0].starts_with("line 2: CUDA error: no kernel image"));
}

/// Generates a log from the examples of random patterns.
fn generate_log() -> impl Strategy<Value = String> {
    let example =
        (0..CATALOG.patterns.len()).prop_map(|id| CATALOG.patterns[id].pattern.format_example());
    prop::collection::vec(example, 1..8).prop_map(|lines| lines.join("\n"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn ignores_colors_line_endings_and_chunk_size(text in generate_log(), chunk_size in 1usize..40) {
        let mut log = Log::default();
        let colored_text = text.replace(' ', "\x1b[01;31m \x1b[K").replace('\n', "\r\n");
        colored_text.as_bytes().chunks(chunk_size).for_each(|chunk| log.append_output(Stream::Stdout, chunk));
        prop_assert_eq!(find_causes(&log.finish_scan()), find_causes(&scan_text(&text)));
    }

    #[test]
    fn omits_control_characters_from_evidence(text in generate_log(), insertions in prop::collection::vec((any::<usize>(), any::<u8>()), 0..12)) {
        let mut bytes = text.into_bytes();
        for (index, byte) in insertions {
            bytes.insert(index % bytes.len(), byte);
        }
        let mut log = Log::default();
        log.append_output(Stream::Stdout, &bytes);
        for diagnostic in find_causes(&log.finish_scan()) {
            prop_assert!(!diagnostic.evidence.concat().contains(char::is_control));
        }
    }
}

#[test]
fn ranks_cuda_api_error_above_earlier_source_error() {
    let source_error = "a.cu(2): error: namespace \"std\" has no member \"cout\"\n";
    let api_error = "a.cu(3): error: namespace \"thrust\" has no member class \"unary_function\"\n";
    let causes = find_causes(&scan_text(&[source_error, api_error].concat()));
    assert_eq!(causes[0].rule.code, Code::LibraryVersionMismatch);
    assert!(causes[0].evidence.iter().any(|line| line.contains("cout")), "{causes:?}");
    // A syntax error before an `#include` causes errors in that header.
    let header_error = "/usr/local/cuda/include/cuda_fp16.h(98): error: expected a \";\"\n";
    let causes = find_causes(&scan_text(&[source_error, header_error].concat()));
    assert_eq!(causes[0].rule.code, Code::Unrelated);
}

#[test]
fn attributes_error_in_project_header_to_project() {
    for path in
        ["/src/include/cuda_utils.h", r"C:\src\include\cuda_index.h", "/a/include/sm_pool.h"]
    {
        let causes = find_causes(&scan_text(&format!("{path}(3): error: expected a \";\"\n")));
        assert_eq!(causes[0].rule.code, Code::Unrelated, "{path}");
    }
    let causes = find_causes(&scan_text("/cuda/include/cuda_fp16.h(3): error: expected a \";\"\n"));
    assert_eq!(causes[0].rule.code, Code::ToolkitMixed);
}
