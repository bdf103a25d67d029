//! Table and property tests of [`rewrite_archs`].

use cudascout_core::Version;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn rewrite_line(line: &str, mode: ArchMode, gpus: &[u16]) -> Rewrite {
    let words = Vec::from_iter(line.split_whitespace().map(str::to_owned));
    let gpus = gpus.iter().copied().map(Capability::from_number).collect();
    let policy = ArchPolicy { mode, gpus, is_local: false };
    let cuda = Version::new(&[13, 0]);
    rewrite_archs(&NvccCall::parse(&words, "/src"), &policy, ToolkitSupport::for_release(&cuda))
}

/// Expands each word such as `80:sm_86` to a `-gencode` option.
fn expand_gencodes(line: &str) -> String {
    let expand = |word: &str| match word.split_once(':') {
        Some((source, code)) => format!("-gencode arch=compute_{source},code={code}"),
        None => word.to_owned(),
    };
    Vec::from_iter(line.split_whitespace().map(expand)).join(" ")
}

/// Each row has the arguments, the GPUs and the expected flags, which are empty for no change.
#[track_caller]
fn assert_rewrites(mode: ArchMode, rows: &[(&str, &[u16], &str)]) {
    for (line, gpus, expected) in rows {
        let flags = rewrite_line(&expand_gencodes(line), mode, gpus).flags.unwrap_or_default();
        assert_eq!(flags.join(" "), expand_gencodes(expected), "{line} for {gpus:?}");
    }
}

#[test]
fn does_not_take_option_value_for_source_file() {
    let line = "-x cu -time times.csv -fdevice-time-trace trace.json -frandom-seed k.cpp -c k.cpp";
    let words = Vec::from_iter(line.split(' ').map(str::to_owned));
    assert_eq!(NvccCall::parse(&words, "/src").list_sources(), ["k.cpp"]);
}

#[test]
fn completes_call_without_architecture() {
    #[rustfmt::skip]
    assert_rewrites(ArchMode::Repair, &[
        ("-c k.cu", &[90], "90:sm_90 90:compute_90"),
        ("-dlink k.o", &[80, 90], "80:sm_80 90:sm_90 90:compute_90"),
        ("-Xptxas -arch=sm_80 -Xcompiler -E k.cu", &[80, 90], "80:sm_80 90:sm_90 90:compute_90"),
        ("-ptx k.cu", &[90, 80], "-arch=sm_80"),
        ("-tile-only -tilebc k.cu", &[90, 80], "-arch=sm_80"),
        ("-tile-only -tilecubin k.cu", &[90, 80], "-arch=sm_80"),
        ("-dlto -dc k.cu", &[80, 90], "-arch=sm_80"),
        ("-arch=native k.cu", &[89], "89:sm_89 89:compute_89"),
        ("-c k.cu", &[], ""),
        ("--version", &[90], ""),
        ("-cubin k.ptx", &[90], ""),
        ("-v __cmake_determine_cuda", &[90], ""),
        ("-c k.cu -o CMakeFiles/cmTC_1.dir/k.o", &[90], ""),
    ]);
}

#[test]
fn repairs_only_lists_that_nvcc_rejects() {
    #[rustfmt::skip]
    assert_rewrites(ArchMode::Repair, &[
        ("k.cu 53:sm_53 80:sm_80", &[86], "80:sm_80"),
        ("k.cu 53:sm_53 80:[sm_80,compute_80]", &[90], "80:sm_80 80:compute_80 90:sm_90 90:compute_90"),
        ("k.cu --generate-code code=\"sm_52,sm_80\",arch=compute_52", &[80], "80:sm_80"),
        ("k.cu --gpu-architecture compute_60 --gpu-code sm_60,sm_61", &[75], "75:sm_75 75:compute_75"),
        ("k.cu -arch sm_52", &[], "75:sm_75 75:compute_75"),
        ("k.cu -cubin -arch=sm_52", &[80, 90], "-arch=sm_80"),
        ("k.cu -dc 70:lto_70 80:lto_80", &[90], "80:lto_80 90:lto_90 90:compute_90"),
        ("k.o -dlink -dlto 70:sm_70 80:sm_80", &[90], "80:sm_80 90:sm_90 90:compute_90"),
        ("k.cu 90a:sm_90a 101a:sm_101a", &[80], "90a:sm_90a"),
        ("k.cu 53:sm_53 86+PTX:[compute_86+PTX,sm_86+PTX]", &[86], "86:sm_86 86:compute_86"),
        ("k.cu -arch=sm_86+PTX", &[90], "86:sm_86 86:compute_86"),
        ("k.cu -arch=sm_52 -arch=sm_80", &[90], ""),
        ("k.cu 75:sm_75 80:sm_80", &[90], ""),
        ("k.cu -arch=all", &[90], ""),
        ("k.cu -arch=sm_101a", &[90], ""),
        ("k.cu -arch=5.2", &[90], ""),
        ("k.cu -code=sm_52", &[90], ""),
    ]);
}

#[test]
fn narrows_to_code_that_gpus_use() {
    #[rustfmt::skip]
    assert_rewrites(ArchMode::Narrow, &[
        ("k.cu 75:sm_75 80:sm_80 90:[sm_90,compute_90]", &[86, 90], "80:sm_80 90:sm_90"),
        ("k.cu -arch=compute_75 -code=sm_75,sm_86", &[89], "75:sm_86"),
        ("k.cu 75:sm_75 80:[sm_80,compute_80]", &[90], "80:sm_80 80:compute_80"),
        ("k.cu -arch=all", &[89], "89:sm_89"),
        ("k.cu -arch=all-major", &[89], "80:sm_80"),
        ("k.cu 53:sm_53 75:sm_75", &[90], "90:sm_90"),
        ("k.cu -dc 80:lto_80 90:lto_90", &[90], "90:lto_90"),
        ("k.cu 80:sm_80 90:sm_90 90a:sm_90a", &[90], "90:sm_90 90a:sm_90a"),
        ("k.cu 90a:sm_90a 100a:sm_100a", &[90], "90a:sm_90a"),
        ("k.cu -arch=sm_90a", &[100], ""),
        ("k.cu -arch=sm_80", &[86], ""),
        ("k.cu 75:sm_75 80:sm_80", &[90], ""),
        ("k.cu 75:sm_75 80:sm_80", &[], ""),
    ]);
}

fn create_entry_strategy() -> impl Strategy<Value = String> {
    let number = prop::sample::select(&[35, 52, 70, 75, 80, 86, 89, 90, 100, 120][..]);
    (number, prop::sample::select(&["sm", "compute", "lto"][..]))
        .prop_map(|(number, kind)| format!("{number}:{kind}_{number}"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn preserves_best_code_and_is_idempotent(
        entries in prop::collection::vec(create_entry_strategy(), 0..6),
        gpus in prop::sample::subsequence(&[75u16, 80, 86, 90, 100, 120][..], 1..3),
    ) {
        let line = format!("-c k.cu {}", expand_gencodes(&entries.join(" ")));
        let [kept, repaired, narrowed] = [ArchMode::Keep, ArchMode::Repair, ArchMode::Narrow]
            .map(|mode| rewrite_line(&line, mode, &gpus));
        prop_assert_eq!(kept.flags, None);
        let has_unsupported = entries.iter().any(|entry| matches!(&entry[..3], "35:" | "52:" | "70:"));
        prop_assert_eq!(repaired.flags.is_some(), has_unsupported || entries.is_empty());
        let find_best = |rewrite: &Rewrite, gpu| {
            let targets = rewrite.code.iter().flatten().filter_map(|kind| match kind {
                EntryKind::Lto(arch) => Some(CodeTarget::for_sass(*arch)),
                _ => kind.to_target(),
            });
            find_best_target(targets, Capability::from_number(gpu))
        };
        for &gpu in &gpus {
            let best = find_best(&repaired, gpu);
            prop_assert_eq!(best, find_best(&narrowed, gpu));
            prop_assert!(repaired.flags.is_none() || matches!(best, Some((Compatibility::Native, _))));
        }
        for (mode, rewrite) in [(ArchMode::Repair, repaired), (ArchMode::Narrow, narrowed)] {
            let Some(flags) = rewrite.flags else { continue };
            let repeated = rewrite_line(&format!("-c k.cu {}", flags.join(" ")), mode, &gpus);
            prop_assert_eq!((repeated.flags, repeated.code), (None, rewrite.code));
        }
    }

    #[test]
    fn never_panics(line in "((-arch|-code|-gencode|-Xptxas|-dlto|k.cu)[= ]|arch=|code=|sm_|compute_|lto_|52|90a?|[],\"é \\[]){0,12}") {
        let rewrite = rewrite_line(&line, ArchMode::Narrow, &[90]);
        prop_assert!(rewrite.flags.is_none_or(|flags| !flags.is_empty()));
    }
}
