//! The progress bar of a long read.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A read with a lower total cost ends too quickly to need a progress bar.
const MIN_PROGRESS_BAR_COST: u64 = 32 << 20;

/// Creates a progress bar for `cost` bytes. It is drawn on standard error, if that is a terminal.
pub fn create_progress_bar(cost: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("Reading {wide_bar} {percent}%");
    match style.ok().filter(|_| cost >= MIN_PROGRESS_BAR_COST) {
        Some(style) => {
            ProgressBar::new(cost).with_style(style).with_finish(ProgressFinish::AndClear)
        }
        None => ProgressBar::hidden(),
    }
}
