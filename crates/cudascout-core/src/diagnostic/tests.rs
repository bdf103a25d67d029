use super::*;

static TEST_RULE: Rule = Rule {
    id: "test",
    code: Code::LibraryNotFound,
    impact: Impact::Load,
    documentation: "",
    example: "",
};

fn create_diagnostic(impact: Impact, certainty: Certainty) -> Diagnostic {
    Diagnostic::new(&TEST_RULE, Subject::Machine, "message")
        .with_impact(impact)
        .limit_certainty(certainty)
}

fn create_pip_fix(package: &str) -> Fix {
    Fix::from(PackageChange {
        manager: PackageManager::Pip { program: "pip".to_owned() },
        operation: PackageOperation::Install,
        packages: vec![package.to_owned()],
        options: Vec::new(),
    })
}

#[test]
fn maps_impact_and_purpose_to_severity() {
    use Severity::{Error, Note, Warning};

    // The severity of a certain diagnostic: under `Diagnose`, and if requested or in another job.
    let cases = [
        (Impact::Compile, Warning, Error),
        (Impact::Link, Warning, Error),
        (Impact::Load, Error, Error),
        (Impact::Launch, Error, Error),
        (Impact::Results, Error, Error),
        (Impact::Performance, Warning, Warning),
        (Impact::Unknown, Warning, Warning),
    ];
    for (impact, report_severity, job_severity) in cases {
        for (purpose, is_requested, expected) in [
            (Purpose::Diagnose, false, report_severity),
            (Purpose::Diagnose, true, job_severity),
            (Purpose::Lookup, false, job_severity),
            (Purpose::Build, false, job_severity),
        ] {
            let policy = SeverityPolicy { purpose, ..SeverityPolicy::default() };
            let actual =
                [Certainty::Certain, Certainty::Likely, Certainty::Possible].map(|certainty| {
                    policy.get_severity(
                        &create_diagnostic(impact, certainty).mark_requested(is_requested),
                    )
                });
            assert_eq!(actual, [expected, Warning, Note], "{impact:?} {purpose:?} {is_requested}");
        }
    }
}

#[test]
fn lowers_only_allowed_codes_to_notes() {
    let diagnostic = create_diagnostic(Impact::Load, Certainty::Certain);
    for (code, expected) in
        [(Code::LibraryNotFound, Severity::Note), (Code::GpuHidden, Severity::Error)]
    {
        let policy = SeverityPolicy { allowed_codes: &[code], ..SeverityPolicy::default() };
        assert_eq!(policy.get_severity(&diagnostic), expected);
    }
}

#[test]
fn fails_on_warnings_only_if_strict() {
    for is_strict in [false, true] {
        let policy = SeverityPolicy { is_strict, ..SeverityPolicy::default() };
        let failures = [Severity::Error, Severity::Warning, Severity::Note]
            .map(|severity| policy.is_failure(severity));
        assert_eq!(failures, [true, is_strict, false]);
    }
}

#[test]
fn sorts_findings_and_keeps_most_severe_duplicate() {
    let note = create_diagnostic(Impact::Load, Certainty::Possible);
    let other_note = Diagnostic { message: "other".to_owned(), ..note.clone() };
    let error = create_diagnostic(Impact::Load, Certainty::Certain);
    let findings =
        SeverityPolicy::default().create_findings([other_note, note, error], Shell::Posix);
    let summary =
        Vec::from_iter(findings.iter().map(|finding| (finding.severity, &*finding.message)));
    assert_eq!(summary, [(Severity::Error, "message"), (Severity::Note, "other")]);
}

#[test]
fn renders_actions_for_both_shells() {
    let cases = [
        (Fix::set_variable("A", "it's"), r"export A='it'\''s'", "$env:A = 'it''s'"),
        (Fix::unset_variable("A"), "unset A", "$env:A = $null"),
        (
            Fix::prepend_directories("PATH", ["/a", "/b"]),
            r#"export PATH=/a:/b:"$PATH""#,
            "$env:PATH = '/a;/b;' + $env:PATH",
        ),
        (
            EnvironmentEdit::Append { name: "A".to_owned(), directories: vec!["/a".to_owned()] }
                .into(),
            r#"export A="${A:+$A:}"/a"#,
            "$env:A += ';/a'",
        ),
        (Fix::run_command(["my tool", "$x"]), "'my tool' '$x'", "& 'my tool' '$x'"),
        (Fix::add_arguments(["-DA=8.6"]), "-DA=8.6", "'-DA=8.6'"),
        (
            Fix::select_toolkit("12.4").with_comment("a\nb"),
            r"--cuda 12.4  # a\nb",
            r"--cuda 12.4  # a\nb",
        ),
        (
            Fix::from_iter([Fix::unset_variable("A"), create_pip_fix("a>=1"), create_pip_fix("b")]),
            "unset A; pip install 'a>=1' && pip install b",
            "$env:A = $null; pip install 'a>=1'; if ($LASTEXITCODE -eq 0) { pip install b }",
        ),
    ];
    for (fix, posix, powershell) in cases {
        assert_eq!(Shell::Posix.format_fix(&fix), posix);
        assert_eq!(Shell::PowerShell.format_fix(&fix), powershell);
    }
}

#[cfg(unix)]
mod sh {
    use super::*;

    /// Runs `fix` and then `script` in `sh`, and returns the output. Neither may create a file.
    #[allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "tests a real shell")]
    fn apply_fix(fix: &Fix, script: &str) -> String {
        let directory = tempfile::tempdir().unwrap();
        let output = std::process::Command::new("sh")
            .args(["-c", &format!("{}\n{script}", Shell::Posix.format_fix(fix))])
            .current_dir(directory.path())
            .env_remove("FIRST")
            .env("SECOND", "old value")
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{fix:?}");
        assert_eq!(directory.path().read_dir().unwrap().count(), 0, "{fix:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn keeps_shell_syntax_in_values_as_text() {
        let values = [
            "",
            "a b",
            "it's",
            "\"",
            "\\",
            "$HOME",
            "$(touch x)",
            "`touch x`",
            "'; touch x; '",
            "a\ntouch x",
            "> x",
            "a && touch x",
            "/*",
            "~",
            "a:~",
            "#",
            "{a,b}",
            "!",
            "-n",
            "é ’",
        ];
        for value in values {
            let set = Fix::set_variable("FIRST", value).with_comment(value);
            assert_eq!(apply_fix(&set, r#"printf %s "${FIRST-unset}""#), value);

            let command = Fix::run_command(["printf", "[%s]", value]);
            assert_eq!(apply_fix(&command, ""), format!("[{value}]"));

            // An unset list gets no empty entry, which would mean the working directory.
            let print_lists = r#"printf '%s|%s' "$FIRST" "$SECOND""#;
            let prepend = ["FIRST", "SECOND"].map(|name| Fix::prepend_directories(name, [value]));
            let expected = format!("{value}|{value}:old value");
            assert_eq!(apply_fix(&Fix::from_iter(prepend), print_lists), expected);

            let append = ["FIRST", "SECOND"].map(|name| {
                EnvironmentEdit::Append {
                    name: name.to_owned(),
                    directories: vec![value.to_owned()],
                }
                .into()
            });
            let expected = format!("{value}|old value:{value}");
            assert_eq!(apply_fix(&Fix::from_iter(append), print_lists), expected);
        }
    }

    #[test]
    fn skips_actions_after_failed_command() {
        for (program, expected) in [("true", "new"), ("false", "old value")] {
            let fix = Fix::run_command([program])
                .and_then(Fix::unset_variable("FIRST"))
                .and_then(Fix::set_variable("SECOND", "new"));
            assert_eq!(apply_fix(&fix, r#"printf %s "$SECOND""#), expected);
        }
    }
}
