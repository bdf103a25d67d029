//! Evaluates environment markers (PEP 508), including the `extras` and `dependency_groups` of
//! PEP 751 and the conflict markers of `uv.lock`.

use cudascout_core::{
    Version,
    host::{Cpu, Os, Platform},
    inventory::Inventory,
};
use uv_pep440::VersionSpecifier;

use crate::metadata::{Requirement, normalize_name};

const MAX_NESTING_DEPTH: usize = 64;

/// Whether the marker of `requirement`, if it has one, holds for the Python of `inventory`.
pub(crate) fn is_marker_active(requirement: &Requirement, inventory: &Inventory) -> bool {
    let Some((_, marker)) = requirement.text.split_once(';') else { return true };
    inventory.find_python_version().is_some_and(|python| {
        let (platform, python) =
            (inventory.platform, &Version::new(&[python.major(), python.minor(), 0]));
        MarkerEnvironment { platform, python, extras: &[] }.evaluate_marker(marker) == Ok(true)
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the environment marker is not valid PEP 508")]
pub struct InvalidMarker;

/// The values of the marker variables, for CPython.
#[derive(Clone, Copy)]
pub struct MarkerEnvironment<'a> {
    pub platform: Platform,
    /// With three components.
    pub python: &'a Version,
    /// The normalized names of the active extras and dependency groups.
    pub extras: &'a [String],
}

enum Operand<'a> {
    Literal(&'a str),
    Variable(&'a str),
}

struct Parser<'a> {
    environment: MarkerEnvironment<'a>,
    remaining: &'a str,
}

impl MarkerEnvironment<'_> {
    /// Evaluates `marker`. An empty marker is true.
    pub fn evaluate_marker(self, marker: &str) -> Result<bool, InvalidMarker> {
        if marker.trim().is_empty() {
            return Ok(true);
        }
        let mut parser = Parser { environment: self, remaining: marker };
        let value = parser.parse_disjunction(0)?;
        if parser.remaining.trim().is_empty() { Ok(value) } else { Err(InvalidMarker) }
    }

    fn get_value(self, operand: &Operand<'_>) -> Result<String, InvalidMarker> {
        let name = match operand {
            Operand::Literal(text) => return Ok((*text).to_owned()),
            Operand::Variable(name) => name.replace('.', "_"),
        };
        let select_by_os =
            |linux, windows| if self.platform.os == Os::Linux { linux } else { windows };
        Ok(String::from(match name.as_str() {
            "python_version" => return Ok(self.python.truncated(2).to_string()),
            "python_full_version" | "implementation_version" => return Ok(self.python.to_string()),
            "sys_platform" => select_by_os("linux", "win32"),
            "platform_system" => select_by_os("Linux", "Windows"),
            "os_name" => select_by_os("posix", "nt"),
            "platform_machine" => match self.platform.cpu {
                Some(Cpu::Aarch64) => select_by_os("aarch64", "ARM64"),
                Some(Cpu::Ppc64le) => "ppc64le",
                _ => select_by_os("x86_64", "AMD64"),
            },
            "implementation_name" => "cpython",
            "platform_python_implementation" | "python_implementation" => "CPython",
            "platform_release" | "platform_version" => "",
            _ => return Err(InvalidMarker),
        }))
    }

    fn compare_operands(
        self,
        left: &Operand<'_>,
        operator: &str,
        right: &Operand<'_>,
    ) -> Result<bool, InvalidMarker> {
        use Operand::{Literal, Variable};

        if let (Variable("extra"), Literal(name))
        | (Literal(name), Variable("extra" | "extras" | "dependency_groups")) = (left, right)
        {
            let has_length = |extra: &&String| extra.len() == name.len();
            let is_active = self
                .extras
                .iter()
                .filter(has_length)
                .any(|extra| extra == name || *extra == normalize_name(name));
            return Ok(is_active == matches!(operator, "==" | "in"));
        }
        let (left, right) = (self.get_value(left)?, self.get_value(right)?);
        if left.starts_with(|character: char| character.is_ascii_digit())
            && let Ok(version) = left.parse()
            && let Ok(specifier) = format!("{operator}{right}").parse::<VersionSpecifier>()
        {
            return Ok(specifier.contains(&version));
        }
        Ok(match operator {
            "in" => right.contains(&left),
            "not in" => !right.contains(&left),
            "==" | "===" | "~=" => left == right,
            "!=" => left != right,
            "<" => left < right,
            "<=" => left <= right,
            ">" => left > right,
            _ => left >= right,
        })
    }
}

impl<'a> Parser<'a> {
    /// Consumes `token` if it is next.
    fn consume_token(&mut self, token: &str) -> bool {
        let rest = self.remaining.trim_start().strip_prefix(token);
        rest.inspect(|rest| self.remaining = rest).is_some()
    }

    fn parse_disjunction(&mut self, depth: usize) -> Result<bool, InvalidMarker> {
        let mut value = self.parse_conjunction(depth)?;
        while self.consume_token("or") {
            value |= self.parse_conjunction(depth)?;
        }
        Ok(value)
    }

    fn parse_conjunction(&mut self, depth: usize) -> Result<bool, InvalidMarker> {
        let mut value = self.parse_comparison(depth)?;
        while self.consume_token("and") {
            value &= self.parse_comparison(depth)?;
        }
        Ok(value)
    }

    fn parse_comparison(&mut self, depth: usize) -> Result<bool, InvalidMarker> {
        if depth < MAX_NESTING_DEPTH && self.consume_token("(") {
            let value = self.parse_disjunction(depth + 1)?;
            return if self.consume_token(")") { Ok(value) } else { Err(InvalidMarker) };
        }
        let left = self.parse_operand()?;
        let mut operators = ["===", "==", "!=", "<=", ">=", "~=", "<", ">", "in"].into_iter();
        let operator = match operators.find(|operator| self.consume_token(operator)) {
            Some(operator) => operator,
            None if self.consume_token("not") && self.consume_token("in") => "not in",
            None => return Err(InvalidMarker),
        };
        let right = self.parse_operand()?;
        self.environment.compare_operands(&left, operator, &right)
    }

    fn parse_operand(&mut self) -> Result<Operand<'a>, InvalidMarker> {
        for quote in ["'", "\""] {
            if self.consume_token(quote) {
                let (literal, rest) = self.remaining.split_once(quote).ok_or(InvalidMarker)?;
                self.remaining = rest;
                return Ok(Operand::Literal(literal));
            }
        }
        let text = self.remaining.trim_start();
        self.remaining = text.trim_start_matches(|character: char| {
            character.is_ascii_alphabetic() || "_.".contains(character)
        });
        Ok(Operand::Variable(&text[..text.len() - self.remaining.len()]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate_on_linux(marker: &str) -> Result<bool, InvalidMarker> {
        let platform = Platform { os: Os::Linux, cpu: Some(Cpu::X86_64) };
        let (python, extras) = (&Version::new(&[3, 10, 4]), &["cuda-12".to_owned()]);
        MarkerEnvironment { platform, python, extras }.evaluate_marker(marker)
    }

    #[test]
    fn evaluates_versions_strings_and_extras() {
        for (marker, expected) in [
            ("python_version > '3.9'", true),
            ("'3.9' >= python_version", false),
            ("python_full_version == '3.10.*' and os.name==\"posix\"", true),
            ("sys_platform == 'darwin' and os_name == 'nt' or platform_system != 'Windows'", true),
            ("sys_platform == 'darwin' and (os_name == 'nt' or os_name == 'posix')", false),
            ("'arm' not  in platform_machine and python_version in '3.10 3.11'", true),
            ("extra == 'CUDA_12' and extra != 'cpu'", true),
            ("'cpu' in extras or 'cuda-12' not in dependency_groups", false),
        ] {
            assert_eq!(evaluate_on_linux(marker), Ok(expected), "{marker}");
        }
    }

    #[test]
    fn rejects_invalid_syntax_and_deep_nesting() {
        for marker in [
            "os == 'x'",
            "os_name = 'nt'",
            "(os_name == 'nt'",
            "os_name == 'nt",
            &"(".repeat(100_000),
        ] {
            assert_eq!(evaluate_on_linux(marker), Err(InvalidMarker));
        }
    }
}
