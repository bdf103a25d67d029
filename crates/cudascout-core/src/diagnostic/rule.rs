//! The declaration of a rule.

use super::Code;

/// The stage of a job that a problem affects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impact {
    /// Configuring or compiling fails.
    Compile,
    Link,
    /// A program or library does not load, or a path or version cannot be found.
    Load,
    /// CUDA does not initialize, or a kernel does not launch.
    Launch,
    /// Kernels compute wrong results.
    Results,
    /// The job succeeds, but is slower.
    Performance,
    /// An input was not checked, so the effect on the job is unknown.
    Unknown,
}

/// One check. Declare it with [`declare_rules!`](crate::declare_rules).
#[derive(Debug)]
pub struct Rule {
    /// The stable, unique name in JSON reports. A retired one is never reused.
    pub id: &'static str,
    pub code: Code,
    pub impact: Impact,
    /// What the rule detects and why that matters, in Markdown.
    pub documentation: &'static str,
    /// A message that the rule reports.
    pub example: &'static str,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Rule {}

/// Declares one `static` [`Rule`] for each entry, and `RULES`, the list of all of them.
///
/// The doc comment of an entry is its text in the rule reference.
#[macro_export]
macro_rules! declare_rules {
    ($(
        $(#[doc = $documentation:literal])+
        $name:ident { id: $id:literal, code: $code:ident, impact: $impact:ident, example: $example:literal $(,)? }
    )*) => {
        $(
            $(#[doc = $documentation])+
            pub static $name: $crate::diagnostic::Rule = $crate::diagnostic::Rule {
                id: $id,
                code: $crate::diagnostic::Code::$code,
                impact: $crate::diagnostic::Impact::$impact,
                documentation: concat!($($documentation),+).trim_ascii(),
                example: $example,
            };
        )*

        /// Every rule of this module.
        pub static RULES: &[&$crate::diagnostic::Rule] = &[$(&$name),*];
    };
}
