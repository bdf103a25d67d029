//! Prints `tracing` events to standard error for `--verbose`.

use cudascout_core::text::escape_control_characters;
use tracing::Level;
use tracing_subscriber::{field::MakeExt, fmt::format::debug_fn};

/// Installs the subscriber if `verbosity` is not 0. Without a subscriber, an event costs one
/// comparison, and its arguments are not evaluated.
pub fn enable_logging(verbosity: u8) {
    if verbosity == 0 {
        return;
    }
    // Fields contain paths and program output, which must not control the terminal or start a line.
    let field_formatter = debug_fn(|writer, field, value| {
        let text = format!("{value:?}");
        match field.name() {
            "message" => write!(writer, "{}", escape_control_characters(&text)),
            name => write!(writer, "{name}={}", escape_control_characters(&text)),
        }
    });
    // This fails only if an earlier `run_cli` call in this process installed the subscriber.
    let _ = tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_writer(std::io::stderr)
        .with_target(false)
        .without_time()
        // Reporting a write error would panic if standard error is a closed pipe.
        .log_internal_errors(false)
        .fmt_fields(field_formatter.delimited(" "))
        .try_init();
}
