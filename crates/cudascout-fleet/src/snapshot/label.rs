//! Parses the host labels that cluster tools put before each line.
//!
//! | Tool | Output of a host | Error message of the tool |
//! |---|---|---|
//! | pdsh | `gpu01: …` | `pdsh@login: gpu01: ssh exited with exit code 255` |
//! | clush | `gpu01: …`, `gpu[01-03]: …` | `clush: gpu[01-03] (3): exited with exit code 127` |
//! | `srun --label` | ` 7: …` | `srun: error: gpu01: task 7: Exited with exit code 127` |
//! | `kubectl logs --prefix` | `[pod/scout-x7k/main] …` | |

/// Program names and log levels, which precede a colon in a message but are not host names.
const MESSAGE_PREFIXES: &str = "bash clush cudascout dash error fatal fish kubectl note pdcp pdsh \
    sbatch salloc sh slurmstepd srun ssh sudo tcsh usage warning zsh";

/// Sufficient for the host list of a large cluster.
const MAX_LABEL_BYTES: usize = 1 << 16;

/// Splits `line` into its label (a host, a host list or a task number) and its untrimmed content.
pub fn split_label(line: &[u8]) -> Option<(&str, &[u8])> {
    if let Some(tail) = line.strip_prefix(b"[pod/") {
        let end = tail.iter().position(|&byte| byte == b']')?;
        let pod = str::from_utf8(&tail[..end]).ok()?.split('/').next()?;
        return Some((pod, tail[end + 1..].strip_prefix(b" ").unwrap_or_default()));
    }
    let (label, content) = split_first_label(line)?;
    let is_tool_name = label.starts_with("pdsh@") || matches!(label, "clush" | "srun");
    let (label, content) = match is_tool_name {
        true => split_first_label(content.trim_prefix(b"error: "))?,
        false => (label, content),
    };
    (!is_message_prefix(label)).then_some((label, content))
}

/// Splits a leading `LABEL: ` or `LABEL (COUNT): ` from `line`.
fn split_first_label(line: &[u8]) -> Option<(&str, &[u8])> {
    let line = line.trim_ascii_start();
    let is_label_byte = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.@[],:".contains(byte);
    let length = line.iter().take(MAX_LABEL_BYTES).take_while(is_label_byte).count();
    let (word, tail) = line.split_at(length);
    let word = str::from_utf8(word).ok().filter(|word| word.starts_with(char::is_alphanumeric))?;
    match word.strip_suffix(':') {
        // A wrapped line of a snapshot can start with the `bin:/usr` of a search path.
        Some(_) if tail.starts_with(b"/") || tail.starts_with(b"\\") => None,
        Some(label) => Some((label, tail.trim_prefix(b" "))),
        None => {
            let tail = tail.strip_prefix(b" (")?;
            let digit_count = tail.iter().take_while(|byte| byte.is_ascii_digit()).count();
            Some((word, tail[digit_count..].strip_prefix(b"): ")?))
        }
    }
}

fn is_message_prefix(label: &str) -> bool {
    MESSAGE_PREFIXES.split(' ').any(|prefix| prefix.eq_ignore_ascii_case(label))
}

/// Whether `label` is empty or a task number of `srun`, so that a recorded host name is preferable.
pub fn is_unnamed(label: &str) -> bool {
    label.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_label_of_each_tool() {
        for (line, expected) in [
            ("gpu01: {\"a\": 1}", Some(("gpu01", "{\"a\": 1}"))),
            (" 7:  Files", Some(("7", " Files"))),
            ("fd00::7: x", Some(("fd00::7", "x"))),
            ("pdsh@login: gpu01: ssh exited", Some(("gpu01", "ssh exited"))),
            ("clush: gpu[01-03] (3): exited", Some(("gpu[01-03]", "exited"))),
            ("srun: error: gpu01: task 7: Killed", Some(("gpu01", "task 7: Killed"))),
            ("[pod/scout-x7k/main] {}", Some(("scout-x7k", "{}"))),
            ("srun: job 5 queued and waiting for resources", None),
            ("bash: cudascout: command not actual", None),
            ("  \"kind\": \"x\",", None),
        ] {
            let actual = split_label(line.as_bytes());
            assert_eq!(actual.map(|(host, rest)| (host, str::from_utf8(rest).unwrap())), expected);
        }
    }
}
