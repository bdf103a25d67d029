//! Fuzzes the parsers of versions, requirements, library names and C headers.

#![no_main]

use cudascout_core::Version;
use cudascout_core::formats::c_header;
use cudascout_core::host::Os;
use cudascout_core::inventory::Driver;
use cudascout_core::request::Requirement;
use cudascout_core::tables::components::LibraryName;
use cudascout_core::version::VersionRequest;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let cuda = Version::leading(text).unwrap_or_else(|| Version::new(&[13, 0]));
    assert_eq!(cuda.to_string().parse(), Ok(cuda.clone()));
    if let Ok(request) = text.parse::<VersionRequest>() {
        let reparsed: VersionRequest = request.to_string().parse().unwrap();
        assert_eq!(reparsed.is_satisfied_by(&cuda), request.is_satisfied_by(&cuda));
    }
    let _ = text.parse::<Requirement>();
    let _ = text.parse::<Driver>().map(|driver| driver.get_compatibility(&cuda, Os::Linux));
    let _ = LibraryName::parse(text).map(|name| (name.parse_version(), name.find_spec()));
    let _ = (c_header::parse_define(text, "A"), c_header::parse_guard_limit(text, "no", "A >"));
});
