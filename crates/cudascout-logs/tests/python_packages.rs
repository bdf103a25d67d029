//! The causes and fixes of errors that Python packages raise.

use cudascout_core::{Code, Diagnostic, diagnostic::Shell, host::Os, request::Request};
use cudascout_logs::read_stream;

fn find_causes(log: &str) -> Vec<Diagnostic> {
    read_stream(log.as_bytes()).unwrap().find_causes(&Request::default(), None)
}

/// Formats a traceback with a frame for each of `paths`, where a relative path is an installed file.
fn format_traceback(paths: &[&str], exception: &str) -> String {
    let frames = paths.iter().map(|path| {
        let directory = if path.starts_with('/') { "" } else { "/env/lib/site-packages/" };
        format!("  File \"{directory}{path}\", line 1, in <module>\n    run()\n")
    });
    format!("Traceback (most recent call last):\n{}{exception}\n", String::from_iter(frames))
}

const MISSING_NAME_ERROR: &str = "AttributeError: module 'numpy' has no attribute 'row_stack'";

#[test]
fn suggests_numpy_version_that_gpu_package_supports() {
    for (exception, expected_fix) in [
        (MISSING_NAME_ERROR, "pip install 'numpy<2.5'"),
        ("ImportError: cannot import name 'trapz' from 'numpy' (x)", "pip install 'numpy<2.4'"),
        (
            "AttributeError: `np.Inf` was removed in the NumPy 2.0 release. Use `np.inf` instead.",
            "pip install 'numpy<2'",
        ),
        (
            "ImportError: Numba needs NumPy 2.5 or less. Got NumPy 2.6.",
            "pip install 'numpy==2.5.*'",
        ),
        (
            "AttributeError: module 'numpy' has no attribute 'dtypes'",
            "install a release of NumPy that has dtypes",
        ),
    ] {
        let paths = ["/src/main.py", "numba_cuda/numba/cuda/np/arrayobj.py", "numpy/__init__.py"];
        let cause = &find_causes(&format_traceback(&paths, exception))[0];
        assert_eq!(cause.rule.code, Code::LibraryVersionMismatch, "{exception}");
        assert!(cause.message.starts_with("numba-cuda "), "{}", cause.message);
        assert_eq!(Shell::from(Os::Linux).format_fix(&cause.fixes[0]), expected_fix);
    }
}

#[test]
fn reports_numpy_error_outside_gpu_packages_as_unrelated() {
    for paths in [
        &["/src/main.py", "numpy/__init__.py"][..],
        &["/src/main.py", "torch/utils/data/dataloader.py", "/src/data.py", "numpy/__init__.py"],
        &["/src/main.py", "torch/hub.py", "pandas/core/frame.py", "numpy/__init__.py"],
    ] {
        let causes = find_causes(&format_traceback(paths, MISSING_NAME_ERROR));
        assert_eq!(causes[0].rule.code, Code::Unrelated, "{paths:?}");
    }
}
