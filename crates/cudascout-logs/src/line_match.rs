//! A line that matched a pattern of the catalog.

use std::{ops::RangeInclusive, str::FromStr};

use cudascout_core::{
    Version,
    tables::{
        components::{self, ComponentKind, ComponentSpec},
        sonames,
    },
};

use crate::{pattern::Captures, record::Origin};

/// A line that matched a pattern.
#[derive(Clone, Debug)]
pub struct LineMatch {
    /// Starts at 1. The command line is 0.
    pub line_number: u64,
    /// The part of the line that reports show.
    pub excerpt: String,
    /// The whole line, normalized.
    pub text: String,
    pub captures: Captures,
    pub origin: Origin,
}

impl LineMatch {
    /// Returns the text that the placeholder `name` matched.
    pub fn get_capture(&self, name: &str) -> Option<&str> {
        self.captures.iter().find(|(key, _)| *key == name).map(|(_, value)| value.as_str())
    }

    pub fn parse_capture<Value: FromStr>(&self, name: &str) -> Option<Value> {
        self.get_capture(name)?.parse().ok()
    }

    /// Returns the component of the captured library, header or symbol.
    pub fn get_component(&self) -> Option<&'static ComponentSpec> {
        ["lib", "header", "symbol"].iter().find_map(|name| find_component(self.get_capture(name)?))
    }

    /// Returns the CUDA releases that have a library with the captured file name.
    pub fn get_release_range(&self) -> Option<RangeInclusive<Version>> {
        sonames::find_release_range(self.get_capture("lib")?)
    }

    /// Whether the line contains the lowercase `substring`, in any case.
    pub fn contains_text(&self, substring: &str) -> bool {
        self.text.to_ascii_lowercase().contains(substring)
    }

    pub fn format_evidence(&self) -> String {
        match self.line_number {
            0 => format!("command: {}", self.excerpt),
            line_number => format!("line {line_number}: {}", self.excerpt),
        }
    }
}

/// The components of the lowercase name prefixes that do not start with a component's stem.
const COMPONENT_ALIASES: [(&str, &str); 6] = [
    ("cudaprofiler.h", "cuda_profiler_api.h"),
    ("cudalibxt", "cufft"),
    ("npp", "nppc"),
    ("nvperf_", "cupti"),
    ("nvshmem", "nvshmem"),
    ("nvtx3", "nvtx"),
];

/// Returns the component that the library, header or function `name` belongs to.
pub fn find_component(name: &str) -> Option<&'static ComponentSpec> {
    let name = name.to_ascii_lowercase();
    let name = name.trim_start_matches('_').trim_prefix("imp_").trim_prefix("lib");
    // FindCUDA's variables have names such as `CUDA_cublas_LIBRARY`.
    let name = if name.ends_with(".h") { name } else { name.trim_prefix("cuda_") };
    let candidates = components::ALL.iter().filter(|spec| {
        spec.kind != ComponentKind::Tool && name.starts_with(&spec.stem.to_ascii_lowercase())
    });
    let alias = COMPONENT_ALIASES.iter().find(|(prefix, _)| name.starts_with(prefix));
    let is_runtime = name.starts_with("cuda") || name.ends_with(".h");
    candidates
        .max_by_key(|spec| spec.stem.len())
        .or_else(|| components::find_by_name(alias?.1))
        .or_else(|| components::find_by_name("cudart").filter(|_| is_runtime))
}
