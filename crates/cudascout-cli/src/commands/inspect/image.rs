//! The description of a saved image in the reports of `inspect`.

use cudascout_core::{
    Version,
    arch::Capability,
    rules::device_code::Verdict,
    text::{format_count, format_list},
};
use cudascout_inspect::ImageSummary;
use schemars::JsonSchema;
use serde::Serialize;

use super::rows::{create_labeled_rows, format_families};
use crate::output::{BOLD, DIM, apply_style, format_table};

/// A saved container image.
#[derive(Debug, Serialize, JsonSchema)]
pub struct InspectedImage<'a> {
    /// The path of the archive or layout. If it has several images, `PATH:NAME`.
    path: &'a str,
    /// The names and tags of the image.
    names: &'a [String],
    /// Its platform, such as `linux/amd64`.
    platform: &'a str,
    /// The other platforms of the image, which were not checked.
    other_platforms: &'a [String],
    /// The number of layers.
    layers: usize,
    /// The compute capabilities that run its GPU code. Null if it has none.
    capabilities: Option<&'a [Capability]>,
    /// The oldest driver that runs it without forward compatibility.
    oldest_driver: Option<&'a Version>,
}

impl<'a> InspectedImage<'a> {
    pub fn new(image: &'a ImageSummary) -> Self {
        Self {
            path: &image.display_path,
            names: &image.names,
            platform: &image.platform,
            other_platforms: &image.other_platforms,
            layers: image.layer_count,
            capabilities: image.capabilities.as_deref(),
            oldest_driver: image.min_driver.as_ref(),
        }
    }
}

pub fn describe_image(image: &ImageSummary) -> String {
    let mut summary = image.names.clone();
    summary.extend([image.platform.clone(), format_count(image.layer_count, "layer")]);
    let mut rows = Vec::new();
    for entry in &image.entries {
        rows.extend(create_labeled_rows(&entry.label, [entry.value.clone() + &entry.details]));
    }
    let families = image.capabilities.as_ref().map(|capabilities| {
        let verdicts = Vec::from_iter(capabilities.iter().map(|gpu| (*gpu, Verdict::Native)));
        format_families(&verdicts, Verdict::Native)
            .unwrap_or("no GPU runs all of its code".to_owned())
    });
    rows.extend(create_labeled_rows("Runs on", families));
    let driver = image.min_driver.as_ref().map(|driver| format!("{driver} or newer"));
    rows.extend(create_labeled_rows("Driver", driver));
    let other_platforms = image.other_platforms.first().map(|platform| {
        let platforms = format_list(&image.other_platforms);
        format!("{platforms}; select one with {}:{platform}", image.display_path)
    });
    rows.extend(create_labeled_rows("Also for", other_platforms));
    format!(
        "\n{}  {}\n{}",
        apply_style(BOLD, &image.display_path),
        apply_style(DIM, summary.join(", ")),
        format_table(rows)
    )
}
