//! The outcome of one child process.

use cudascout_core::{Version, host::HostPath, text::format_count};

use crate::{
    event::{Event, Failure},
    report::{ProbeReport, ProbeStep},
};

/// A cuDNN to probe.
#[derive(Debug)]
pub(crate) struct CudnnLibrary {
    pub path: HostPath,
    /// The version that was read from its files.
    pub version: Option<Version>,
}

/// The events of one child process.
#[derive(Debug)]
pub struct ProbeResult {
    /// `None` for the kernel probe.
    pub(crate) cudnn: Option<CudnnLibrary>,
    pub(crate) events: Vec<Event>,
}

impl ProbeResult {
    pub(crate) fn iter_failures(&self) -> impl Iterator<Item = &Failure> {
        self.events.iter().filter_map(|event| match event {
            Event::Failed(failure) => Some(failure),
            _ => None,
        })
    }

    /// Counts the GPUs on which a kernel computed the expected result.
    pub fn count_working_gpus(&self) -> usize {
        self.events.iter().filter(|event| matches!(event, Event::Launched(_))).count()
    }

    /// Returns the version that cuDNN reported at run time.
    pub(crate) fn find_runtime_version(&self) -> Option<Version> {
        self.events.iter().find_map(|event| match event {
            Event::CudnnVersion(code) => Some(Version::from_cudnn_code(*code)),
            _ => None,
        })
    }

    /// Formats each outcome as a description and the path of the library, which may be empty.
    pub fn format_rows(&self) -> Vec<(String, String)> {
        let failure = self.iter_failures().next();
        if let Some(Failure::Skipped(library, _)) = failure {
            return vec![("skipped".to_owned(), library.to_string())];
        }
        let Some(cudnn) = &self.cudnn else {
            let gpu_count = self.count_working_gpus();
            let descriptions = [
                (gpu_count > 0)
                    .then(|| format!("a kernel ran on {}", format_count(gpu_count, "GPU"))),
                failure.map(|_| "a kernel could not be run".to_owned()),
            ];
            return descriptions.into_iter().flatten().map(|text| (text, String::new())).collect();
        };
        let version = self.find_runtime_version().map_or_default(|version| format!(" {version}"));
        let has_convolved = self
            .events
            .iter()
            .any(|event| matches!(event, Event::CudnnRan { has_convolved: true }));
        let outcome = match (failure, has_convolved) {
            (Some(_), _) => "failed",
            (None, true) => "ran a convolution",
            (None, false) => "started",
        };
        vec![(format!("cuDNN{version} {outcome}"), cudnn.path.to_string())]
    }

    pub fn create_report(&self) -> ProbeReport {
        ProbeReport {
            step: if self.cudnn.is_some() { ProbeStep::Cudnn } else { ProbeStep::Kernel },
            library: self.cudnn.as_ref().map(|cudnn| cudnn.path.clone()),
            package: None,
            has_passed: self.iter_failures().next().is_none(),
            results: self.format_rows().into_iter().map(|(text, _)| text).collect(),
        }
    }
}
