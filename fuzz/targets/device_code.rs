//! Fuzzes the device code reader, and evaluates the result for old and new GPUs and drivers.

#![no_main]

use std::io::Write;

use cudascout_core::formats::FileRange;
use cudascout_core::formats::device::DeviceCode;
use cudascout_core::host::Os;
use cudascout_core::request::RuntimeTarget;
use cudascout_core::rules::FixBuilder;
use cudascout_core::rules::device_code::DeviceCodeFile;
use cudascout_core::tables::gpus;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(code) = DeviceCode::read(&FileRange::from_file(file).unwrap()) else { return };
    let code_file = DeviceCodeFile::new("input", &code);
    code_file.get_min_driver(Os::Linux);
    for (gpu, driver) in [("7.5", "470"), ("9.0", "580"), ("10.3", "595")] {
        let gpus = vec![gpus::resolve_name(gpu).unwrap()];
        let target =
            RuntimeTarget { gpus, driver: driver.parse().ok(), is_local: false, os: Os::Linux };
        let evaluation =
            code_file.evaluate_gpu(&target.gpus[0], &target, FixBuilder::for_os(Os::Linux));
        let needs_no_diagnostic = evaluation.verdict.can_run() || code.module_groups.is_empty();
        assert!(
            needs_no_diagnostic || evaluation.diagnostic.is_some(),
            "a failure must be explained"
        );
    }
});
