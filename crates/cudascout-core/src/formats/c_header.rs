//! Extracts numbers from the preprocessor directives of C headers.

use crate::Version;

/// Parses the value of `#define NAME 123` for the macro `name` in `header`. It expands one level of
/// indirection, which TensorRT's version macros use.
pub fn parse_define(header: &str, name: &str) -> Option<u32> {
    let value = find_definition(header, name)?;
    parse_leading_number(value).or_else(|| parse_leading_number(find_definition(header, value)?))
}

/// Returns the first token of the definition of the macro `name` in `header`.
fn find_definition<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    memchr::memmem::find_iter(header.as_bytes(), name).find_map(|start| {
        let directive = header[..start].trim_end_matches([' ', '\t']).strip_suffix("define")?;
        let value = header[start + name.len()..].strip_prefix([' ', '\t'])?;
        directive
            .trim_end()
            .ends_with('#')
            .then(|| value.split([' ', '\t', '(', '\r', '\n']).find(|word| !word.is_empty()))?
    })
}

/// Parses the version whose parts are the values of the macros `names` in `header`.
pub fn parse_version(header: &str, names: &[String]) -> Option<Version> {
    let parts: Vec<u32> = names.iter().map_while(|name| parse_define(header, name)).collect();
    (!parts.is_empty()).then(|| Version::new(&parts))
}

/// Parses the number after `comparison`, such as `__GNUC__ >`, in the `#if` of `header` that guards
/// the `#error` containing `error_text`.
pub fn parse_guard_limit(header: &str, error_text: &str, comparison: &str) -> Option<u32> {
    let before = &header[..header.find(error_text)?];
    let condition = &before[before.rfind("#if")?..];
    parse_leading_number(condition.split_once(comparison)?.1.strip_prefix(' ')?)
}

fn parse_leading_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_only_definition_of_macro() {
        let header =
            "// X_MAJOR 1\r\n#define X_MAJOR_OLD 2\r\n#  define\tX_MAJOR  9 //!< major\r\n";
        assert_eq!(parse_define(header, "X_MAJOR"), Some(9));
        assert_eq!(parse_define("#define INNER 10\n#define OUTER INNER\n", "OUTER"), Some(10));
    }

    #[test]
    fn parses_limit_from_guard_of_matching_error() {
        let header = "#if V >= 22\n#error other thing\n#endif\n#if (V >= 23) || (V < 3)\n#error this thing\n";
        assert_eq!(parse_guard_limit(header, "this thing", "V >="), Some(23));
        assert_eq!(parse_guard_limit(header, "this thing", "V >"), None);
    }
}
