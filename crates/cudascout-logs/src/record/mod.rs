//! Groups lines into records: one message of one emitter, with the text that it only quotes.

mod message;
mod parser;
mod python;

pub use parser::parse_record;

use crate::line::Line;

/// The kind of program that wrote a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emitter {
    Python,
    CMake,
    /// A C, C++, CUDA or Rust compiler that reports a source location.
    Compiler,
    Linker,
    /// One of NVIDIA's tools or libraries, such as nvcc, NCCL or nvidia-container-cli.
    Nvidia,
    #[default]
    Other,
}

/// The stage of the job in which a record was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    Configure,
    Compile,
    Link,
    #[default]
    Run,
}

/// The severity that the emitter gave a record, lowest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Severity {
    Info,
    Warning,
    #[default]
    Unmarked,
    Error,
    /// An uncaught exception.
    Fatal,
}

/// One message of a record, in the lines over which it may be wrapped.
#[derive(Debug)]
pub struct Message {
    /// Not empty.
    pub lines: Vec<Line>,
    /// The number of `lines` that are known to be part of the message. The others follow it, and
    /// only complete a pattern that starts in the message.
    pub own_line_count: usize,
}

impl Message {
    fn from_lines(lines: Vec<Line>) -> Self {
        Self { own_line_count: lines.len(), lines }
    }

    /// Joins the lines, and returns the text with the offset of each line. A line break becomes a
    /// space or, with `is_wrapped_in_words`, only does so where the line has one.
    pub fn join_lines(&self, is_wrapped_in_words: bool) -> (String, Vec<usize>) {
        let (mut text, mut offsets) = (String::new(), Vec::new());
        for line in &self.lines {
            offsets.push(text.len());
            text += &line.text;
            let is_word_complete = match is_wrapped_in_words {
                true => line.raw.ends_with([' ', ':']),
                false => !line.text.ends_with(['-', '/']) || line.text.ends_with("--"),
            };
            if is_word_complete && !line.text.is_empty() {
                text.push(' ');
            }
        }
        text.truncate(text.trim_end().len());
        (text, offsets)
    }
}

/// Where a record came from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub emitter: Emitter,
    pub phase: Phase,
    /// The installed Python packages of a traceback, outermost first. The last one is the package
    /// whose code failed.
    pub packages: Vec<String>,
    /// The installed package of the innermost frame outside NumPy. `None` for the program's own code.
    pub calling_package: Option<String>,
    /// The directory that contains those packages.
    pub site_packages: Option<String>,
    /// The innermost frame of a traceback and its source line, or the source line of a diagnostic.
    pub location: String,
}

impl Origin {
    /// Whether the innermost frame is in a module that wraps the CUDA driver or a CUDA library.
    pub fn is_cuda_binding(&self) -> bool {
        const MODULES: [&str; 9] = [
            "/torch/cuda/",
            "/backends/nvidia/",
            "/cudadrv/",
            "/cupy_backends/",
            "/jax_plugins/",
            "/pynvml",
            "-packages/tensorrt",
            "-packages/cuda/",
            "-packages/nvidia/",
        ];
        let location = self.location.replace('\\', "/");
        MODULES.iter().any(|module| location.contains(module))
    }
}

/// A diagnostic with its notes, a traceback with its chained causes, a CMake message, or one line.
#[derive(Debug, Default)]
pub struct Record {
    pub origin: Origin,
    pub severity: Severity,
    /// The exceptions of a chain, the paragraphs of a CMake message, or else at most one message.
    pub messages: Vec<Message>,
    /// Source code, stack frames and notes. They provide facts, and are never matched as messages.
    pub quoted_lines: Vec<Line>,
}
