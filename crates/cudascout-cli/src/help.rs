//! The top-level help, which groups the commands by task. clap has no headings for commands.

use std::fmt::Write;

use clap::{Command, builder::StyledStr};

/// The heading, the example and the first command of each group, in the order of `commands::Command`.
const GROUPS: [(&str, Option<&str>, &str); 4] = [
    ("Set up", Some("cudascout install cudnn"), "install"),
    ("Build", Some("cudascout run --install -- make"), "run"),
    ("Diagnose", Some("cudascout doctor"), "doctor"),
    ("Reference", None, "completions"),
];

const TEMPLATE: &str = "{about}\n\n{usage-heading} {usage}\n\n{before-help}{all-args}{after-help}";

/// Replaces the list of commands in the help of `cli` with the groups.
pub fn group_commands(cli: Command) -> Command {
    let styles = cli.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut groups = Vec::new();
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = command.get_name();
        if let Some((heading, example, _)) = GROUPS.iter().find(|(.., first)| *first == name) {
            let example = example.map_or_default(|example| format!(" (example: {example})"));
            groups.push(format!("{header}{heading}:{header:#}{example}"));
        }
        if let Some((group, about)) = groups.last_mut().zip(command.get_about()) {
            let _ = write!(group, "\n  {literal}{name:<11}{literal:#}  {about}");
        }
    }
    cli.before_help(StyledStr::from(groups.join("\n\n")))
        .help_template(TEMPLATE)
        .override_usage("cudascout [OPTIONS] [COMMAND]")
        .mut_subcommands(|command| command.hide(true))
        // The descriptions of its values would give every option a paragraph.
        .mut_arg("format", |format| {
            format.hide_possible_values(true).help("The format of `doctor`: text or markdown")
        })
}
