//! Parses the header lines with which Ansible reports a host's result.
//!
//! | Callback | Success | Failure |
//! |---|---|---|
//! | `minimal` | `gpu01 \| CHANGED \| rc=0 >>` | `gpu01 \| FAILED \| rc=2 >>`, `gpu01 \| UNREACHABLE! => {` |
//! | `oneline` | `gpu01 \| CHANGED \| rc=0 \| (stdout) …` | `gpu01 \| UNREACHABLE!: …`, `gpu01 \| FAILED! => {…}` |
//! | `default` | | `fatal: [gpu01]: UNREACHABLE! => {…}` |

use memchr::memmem;

/// Whether `line` is part of the error report that precedes the header of a failed ad hoc task.
pub fn is_error_context(line: &[u8]) -> bool {
    ["[ERROR]: Task failed", "Origin: <adhoc ", "{'action': "]
        .iter()
        .any(|prefix| line.starts_with(prefix.as_bytes()))
}

pub struct Header<'a> {
    pub host: &'a str,
    pub is_failure: bool,
    /// The rest of the line, starting with the status.
    pub result: &'a [u8],
}

impl<'a> Header<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (line, separator) = match line.strip_prefix(b"fatal: [") {
            Some(rest) => (rest, b"]: "),
            None => (line, b" | "),
        };
        // The limit keeps the search out of the body of a snapshot.
        let (host, rest) = line.split_at(memmem::find(&line[..line.len().min(512)], separator)?);
        let result = &rest[separator.len()..];
        let has_status = |statuses: [&str; 2]| {
            statuses.iter().any(|status| result.starts_with(status.as_bytes()))
        };
        let is_failure = has_status(["UNREACHABLE!", "FAILED"]);
        // A delegated task is reported as `gpu01 -> login`.
        let host = str::from_utf8(host).ok()?.split(" -> ").next()?.trim();
        let is_host = !host.is_empty() && !host.contains([' ', '"']);
        (is_host && (is_failure || has_status(["CHANGED", "SUCCESS"]))).then_some(Self {
            host,
            is_failure,
            result,
        })
    }

    /// The command's output, which the `oneline` callback appends to the header.
    pub fn get_inline_output(&self) -> &'a [u8] {
        const MARKER: &[u8] = b" | (stdout) ";
        memmem::find(self.result, MARKER).map_or(&[], |index| &self.result[index + MARKER.len()..])
    }

    /// Whether the following lines are the host's output or a pretty-printed result.
    pub fn has_body(&self) -> bool {
        let result = self.result.trim_ascii_end();
        result.ends_with(b">>") || result.ends_with(b"=> {")
    }
}
