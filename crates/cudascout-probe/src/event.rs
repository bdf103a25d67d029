//! The events that the child process prints, one JSON value on each line.

use std::time::Duration;

use cudascout_core::host::HostPath;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A kernel computed the expected result on the GPU with this name.
    Launched(String),
    /// The value of `cudnnGetVersion`.
    CudnnVersion(u32),
    /// cuDNN initialized and, if it has the convolution functions, computed the expected result.
    CudnnRan {
        has_convolved: bool,
    },
    Failed(Failure),
    Finished,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// A library or symbol did not load. The value is the loader's error message.
    Load(String),
    /// A driver call failed, on `gpu` if one was selected.
    Driver {
        error: ApiError,
        gpu: Option<String>,
    },
    Cudnn(ApiError),
    /// The described operation computed a wrong result.
    WrongResult(String),
    /// The child exited early. The value is the last lines of its output.
    Crashed(Vec<String>),
    /// The child exited early, and its last lines of output name a cuDNN sub-library that it could
    /// not load although the file is in the directory of cuDNN.
    SublibraryNotLoaded(Vec<String>),
    TimedOut(Duration),
    /// The execution policy refused this library, for this reason.
    Skipped(HostPath, String),
}

/// An error status that a driver or cuDNN function returned.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{function} returned {status}{}{status_name}", if status_name.is_empty() { "" } else { " " })]
pub struct ApiError {
    pub function: String,
    pub status: i32,
    /// Such as `CUDA_ERROR_NO_DEVICE`. Empty if the library does not know `status`.
    pub status_name: String,
}
