//! The pattern of one log message: a real line with markup, which is also its own example.
//!
//! `«…»` encloses the part that is matched; without it, the whole line is matched. In that part,
//! `{kind:sample}` is a placeholder for any text of that kind. Matching ignores case, repeated
//! spaces and the style of quotation marks. The text after `{=:}` is case-sensitive.

use std::{ops::Range, sync::OnceLock};

use regex_automata::{meta::Regex, util::syntax};

const VERSION: &str = r"\d{1,5}(?:\.\d{1,5}){0,3}";
const CUDA_LIBRARY: &str = r"(?:-l|\b)(?:lib|(?-i:CUDA_))?(?:cu(?:dart|dadevrt|dnn|blas|fft|rand|solver|sparse|pti|file|tensor|libos|dss|statevec|densitymat|pauliprop|stabilizer)|nv(?:rtc|jitlink|fatbin|infer|onnxparser|parsers|jpeg|toolsext|vm|blas|shmem|perf_)|nccl|npp[cis])(?:[\w.-]*\w)?";
const CUDA_HEADER: &str = r"\b(?:cuda(?:_(?:runtime|runtime_api|fp16|bf16|fp8|profiler_api|gl_interop|device_runtime_api|occupancy)|Profiler|GL|Typedefs|libxt)?|cudnn(?:_(?:version|backend|graph|ops|cnn|adv)(?:_infer|_train)?)?(?:_v\d)?|cublas(?:_v2|_api|Lt|Xt|Mp)?|cufft(?:Xt|w|Mp|_device)?|curand(?:_\w+)?|cusolver(?:Dn|Sp|Sp_lowlevel_preview|Rf|Mg|Mp|_common)|cusparse(?:_v2|Lt)?|cupti\w*|cu(?:file|tensor(?:Mg|Mp|net)?|complex|dss|statevec|densitymat|pauliprop|stabilizer)|nv(?:rtc|jitlink|fatbin|infer\w*|onnxparser|jpeg|toolsext\w*|ml|shmemx?|blas|vm|perf_(?:common|host|cuda_host|target))|nccl(?:_device)?|npp(?:[is](?:_\w+)?|core|defs)?|vector_types|driver_types|device_launch_parameters|cooperative_groups|mma)\.h\b|\bnvtx3\.hpp\b";
const CUDA_SYMBOL: &str = r"(?-i:\b_{0,8}(?:imp_)?(?:cuda|cudnn|cublas|cufft|curand|cusolver|cusparse|cupti|nccl|nvrtc|nvJitLink|nvml|nvjpeg|[nN]pp[is]|cu)[A-Z]\w*)";

/// The kinds of placeholder, with their regular expressions. A kind whose name is a word is captured.
const PLACEHOLDERS: &[(&str, &str)] = &[
    ("*", ".*?"),
    ("_", r"\S*"),
    ("~", "[^']*?"),
    ("#", r"\d+"),
    ("+", r"[1-9]\d*"),
    ("!", r"[^\d\s-]"),
    ("=", "(?-i)"),
    ("^", "^"),
    ("$", "$"),
    ("arch", r"\d{2,3}[af]?\b"),
    ("built", VERSION),
    ("builttag", r"\d{2,3}\b"),
    ("cap", r"\d{1,2}\.?\d\b"),
    ("containerid", r"[0-9a-f]{12}"),
    ("cuda", VERSION),
    ("cudacode", r"\d{4,5}\b"),
    ("cudnn", VERSION),
    ("driver", r"\d{3}(?:\.\d{1,3}){1,2}"),
    ("drivercode", r"\d{4,5}\b"),
    ("drivercuda", VERSION),
    ("driverlib", r"\b(?:libcuda\.so(?:\.1)?|nvcuda\.dll|libnvidia-ml\.so(?:\.1)?|nvml\.dll)"),
    ("driverptx", VERSION),
    ("found", VERSION),
    ("gpu", r"(?:(?:NVIDIA|GeForce|Tesla|Quadro|TITAN|RTX|GTX) |[AHBLV]\d)[\w -]{1,44}"),
    ("header", CUDA_HEADER),
    ("lib", CUDA_LIBRARY),
    ("list", r"(?:(?:sm_|compute_)?\d[\d.]*[af]?(?:-real|-virtual|\+PTX)?\b[;, ]{0,2})+"),
    ("model", r"[a-z]{0,2}\d{1,4}[\w -]{0,30}"),
    ("name", r"[\w.+/-]*[\w+]"),
    ("package", r"\w+"),
    ("path", r"[^']+"),
    ("python", r"3\.\d{1,2}"),
    ("required", VERSION),
    ("symbol", CUDA_SYMBOL),
];

enum Segment {
    Text(&'static str),
    Placeholder { kind: &'static str, sample: &'static str },
}

pub struct MessagePattern {
    source: &'static str,
    /// The longest plain text of the pattern. Every matching line contains it.
    pub literal: &'static str,
    expression: OnceLock<Regex>,
}

/// The named placeholders of a match, each with the text that it matched.
pub type Captures = Vec<(&'static str, String)>;

fn parse_segments(mut text: &'static str) -> Vec<Segment> {
    let mut segments = Vec::new();
    while let Some((before, rest)) = text.split_once('{') {
        let placeholder = rest
            .split_once('}')
            .and_then(|(placeholder, rest)| Some((placeholder.split_once(':')?, rest)));
        let Some(((kind, sample), rest)) = placeholder else { break };
        segments.extend([Segment::Text(before), Segment::Placeholder { kind, sample }]);
        text = rest;
    }
    segments.push(Segment::Text(text));
    segments
}

/// Returns the part of `source` between `«` and `»`, or else all of it.
fn get_matched_part(source: &'static str) -> &'static str {
    let enclosed = source.split_once('«').and_then(|(_, rest)| rest.split_once('»'));
    enclosed.map_or(source, |(enclosed, _)| enclosed)
}

/// Compiles `expression` as a case-insensitive ASCII regular expression.
pub fn compile_regex(expression: &str) -> Regex {
    compile_regex_set(&[expression])
}

/// Like [`compile_regex`], for alternatives that a match identifies by their index.
pub fn compile_regex_set(expressions: &[&str]) -> Regex {
    let syntax = syntax::Config::new().unicode(false).utf8(false).case_insensitive(true);
    // The inputs are single lines, so building a prefilter would cost more than it saves.
    let config = Regex::config().auto_prefilter(false).utf8_empty(false);
    let result = Regex::builder().syntax(syntax).configure(config).build_many(expressions);
    result.expect("the regular expression is valid")
}

impl MessagePattern {
    pub fn new(source: &'static str) -> Self {
        let texts =
            parse_segments(get_matched_part(source)).into_iter().filter_map(
                |segment| match segment {
                    Segment::Text(text) => Some(text),
                    Segment::Placeholder { .. } => None,
                },
            );
        let literal = texts.flat_map(|text| text.split('\'')).max_by_key(|text| text.len());
        Self { source, literal: literal.unwrap_or_default(), expression: OnceLock::new() }
    }

    pub fn has_captures(&self) -> bool {
        parse_segments(get_matched_part(self.source))
            .iter()
            .any(|segment| matches!(segment, Segment::Placeholder { kind, .. } if kind.len() > 2))
    }

    /// Returns the range and the captures of the first match in the normalized `line`.
    pub fn find_match(&self, line: &str) -> Option<(Range<usize>, Captures)> {
        let text = get_matched_part(self.source);
        if !text.contains('{') {
            let start = line.to_ascii_lowercase().find(&text.to_ascii_lowercase())?;
            return Some((start..start + text.len(), Vec::new()));
        }
        if self.expression.get().is_none() && !self.has_plain_segments(line) {
            return None;
        }
        let expression = self.expression.get_or_init(|| compile_regex(&self.format_expression()));
        let mut captures = expression.create_captures();
        expression.captures(line, &mut captures);
        let range = captures.get_match()?.range();
        let values = PLACEHOLDERS.iter().filter_map(|(name, _)| {
            Some((
                *name,
                String::from_utf8_lossy(&line.as_bytes()[captures.get_group_by_name(name)?])
                    .trim()
                    .trim_start_matches("-l")
                    .to_owned(),
            ))
        });
        Some((range, values.collect()))
    }

    /// Whether `line` contains every plain text of the pattern. Many patterns share a literal, and
    /// compiling all of them would dominate the time for a small log.
    fn has_plain_segments(&self, line: &str) -> bool {
        let lowercase_line = line.to_ascii_lowercase();
        let contains_text = |text: &str| lowercase_line.contains(&text.to_ascii_lowercase());
        parse_segments(get_matched_part(self.source)).into_iter().all(|segment| match segment {
            Segment::Text(text) => contains_text(text),
            Segment::Placeholder { kind: "or", sample } => sample.split('|').any(contains_text),
            Segment::Placeholder { .. } => true,
        })
    }

    fn format_expression(&self) -> String {
        let format_segment = |segment| match segment {
            Segment::Text(text) => regex_syntax::escape(text),
            Segment::Placeholder { kind: "or", sample } => {
                format!(
                    "(?:{})",
                    Vec::from_iter(sample.split('|').map(regex_syntax::escape)).join("|")
                )
            }
            Segment::Placeholder { kind, .. } => {
                let (_, expression) = PLACEHOLDERS
                    .iter()
                    .find(|(name, _)| *name == kind)
                    .expect("the placeholder kind exists");
                match kind.len() {
                    1 => (*expression).to_owned(),
                    _ => format!("(?<{kind}>{expression})"),
                }
            }
        };
        parse_segments(get_matched_part(self.source)).into_iter().map(format_segment).collect()
    }

    /// Returns the line as a tool prints it, with the sample of each placeholder.
    pub fn format_example(&self) -> String {
        let text = parse_segments(self.source).into_iter().map(|segment| match segment {
            Segment::Placeholder { kind: "or", sample } => {
                sample.split('|').next().unwrap_or_default()
            }
            Segment::Text(text) | Segment::Placeholder { sample: text, .. } => text,
        });
        text.collect::<String>().replace(['«', '»'], "")
    }
}
