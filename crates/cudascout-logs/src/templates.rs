//! Evaluates the conditions of catalog statements, and fills the placeholders of their templates.

use std::collections::BTreeSet;

use cudascout_core::{
    Version,
    arch::{Arch, Capability, ToolkitSupport},
    host::Os,
    inventory::DriverCompatibility,
    tables::{
        architectures,
        components::{ComponentKind, LibraryName},
        releases,
        tensorrt::{self, TensorRtSupport},
    },
    text::format_list,
};

use crate::{
    catalog::{CatalogEntry, Directive},
    facts::Facts,
    line_match::LineMatch,
};

/// Replaces each `{name}` in `template` with `get_value(name)`. Returns `None` if one is unknown.
pub fn fill_placeholders(
    mut template: &str,
    get_value: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let mut text = String::new();
    while let Some((literal, rest)) = template.split_once('{')
        && let Some((name, rest)) = rest.split_once('}')
    {
        text.extend([literal, &get_value(name)?]);
        template = rest;
    }
    Some(text + template)
}

/// Returns the toolkit root in the path of nvcc that `text` names, if the variable that formed the
/// path was a list of directories or ended in `bin`.
fn find_intended_toolkit_root(text: &str) -> Option<String> {
    let path = match text.contains('\'') {
        true => text.split('\'').find(|part| part.contains("bin"))?,
        false => text.split_whitespace().find(|word| word.contains("bin/nvcc"))?.trim_suffix(':'),
    };
    let path = path.replace("\\\\", "\\");
    let (root, _) = path.split_once("/bin").or_else(|| path.split_once("\\bin"))?;
    let is_unix = root.contains('/');
    let root = root
        .rsplit(|character| is_unix && matches!(character, ':' | ' '))
        .find(|part| !part.is_empty())?;
    let bin_count = path.split(['/', '\\']).filter(|name| *name == "bin").count();
    let is_malformed = is_unix && path.contains(':') || bin_count > 1;
    is_malformed.then(|| root.trim_suffix("/nvcc").to_owned())
}

/// Returns the argument of `--require` or `find` for the library of `line`, with its version.
fn format_requirement(line: &LineMatch) -> Option<String> {
    let (spec, file_name) = (line.get_component()?, line.get_capture("lib")?);
    let version = LibraryName::parse(file_name).and_then(|name| name.parse_version());
    // `find` accepts the file name of a component, but not that of one of its sublibraries.
    let stem = file_name.trim_prefix("lib").split(['.', '6']).next()?;
    Some(match version {
        Some(version) if spec.kind == ComponentKind::AddOn => {
            format!("{}@{}", spec.name, version.major())
        }
        Some(_) if stem.eq_ignore_ascii_case(spec.stem) => file_name.to_owned(),
        _ => spec.name.to_owned(),
    })
}

/// Returns the ranges of TensorRT versions that support the architecture of `line`, oldest first.
fn list_tensorrt_rows(line: &LineMatch) -> Option<Vec<TensorRtSupport>> {
    let arch = line.parse_capture::<Arch>("arch").filter(|_| line.contains_text("tensorrt"))?;
    Some(tensorrt::list_all().filter(|row| row.supports_gpu(arch.capability)).collect())
}

impl Facts<'_> {
    /// Whether all of `conditions`, such as `windows,!gpus,lib~cudnn|nccl`, are true for `line`.
    pub fn evaluate_conditions(&self, conditions: &str, line: &LineMatch) -> bool {
        conditions.split(',').filter(|condition| !condition.is_empty()).all(|condition| {
            let is_negated = condition.starts_with('!');
            let condition = condition.trim_prefix('!');
            let (name, substrings) = condition.split_once('~').unwrap_or((condition, ""));
            let is_true = self.resolve_value(name, line).is_some_and(|value| {
                let value = value.to_ascii_lowercase();
                substrings.split('|').any(|substring| value.contains(substring))
            });
            is_true != is_negated
        })
    }

    /// Returns the text of each `directive` statement of `entry` whose conditions are true for `line`.
    pub fn select_statements(
        &self,
        entry: &CatalogEntry,
        directive: Directive,
        line: &LineMatch,
    ) -> impl Iterator<Item = &'static str> {
        entry
            .iter_statements(directive)
            .filter(move |statement| self.evaluate_conditions(statement.conditions, line))
            .map(|statement| statement.text)
    }

    /// Returns `line` with the captures of the `value` statements of `entry`. Its own take precedence.
    pub fn add_values(&self, entry: &CatalogEntry, line: &LineMatch) -> LineMatch {
        let values = self.select_statements(entry, Directive::Value, line).filter_map(|text| {
            let (name, template) = text.split_once(' ')?;
            Some((name, self.expand_template(template, line)?))
        });
        LineMatch {
            captures: line.captures.iter().cloned().chain(values).collect(),
            ..line.clone()
        }
    }

    /// Fills the placeholders of `template` for `line`. Returns `None` if a value is unknown.
    pub fn expand_template(&self, template: &str, line: &LineMatch) -> Option<String> {
        fill_placeholders(template, |name| self.resolve_value(name, line))
    }

    /// Returns the capture `name` of `line`, else the derived value `name`, else the first line that
    /// matched the entry `name`. A boolean is `Some("")` if it is true.
    pub fn resolve_value(&self, name: &str, line: &LineMatch) -> Option<String> {
        line.get_capture(name)
            .map(str::to_owned)
            .or_else(|| self.derive_text(name, line))
            .or_else(|| self.derive_boolean(name, line)?.then(String::new))
            .or_else(|| Some(self.scan_result.get_matches(name).first()?.text.clone()))
    }

    fn derive_text(&self, name: &str, line: &LineMatch) -> Option<String> {
        let target = &self.runtime_target;
        let find_architecture = || architectures::find_by_arch(line.parse_capture::<Arch>("arch")?);
        let format_ptx_release = |capture_name| {
            let release = releases::find_first_with_ptx_isa(&line.parse_capture(capture_name)?)?;
            Some(release.cuda.release().to_string())
        };
        Some(match name {
            "line" => line.text.clone(),
            "location" => line.origin.location.clone(),
            "package" => line.origin.packages.last()?.clone(),
            "packages" if !line.origin.packages.is_empty() => line.origin.packages.join(" "),
            "distribution" => line.origin.packages.last()?.replace('_', "-"),
            "calling-package" => line.origin.calling_package.as_ref()?.replace('_', "-"),
            "extension" => self.find_extension(line)?,
            "toolkit-root" => find_intended_toolkit_root(&line.text)?,
            "phase" => format!("{:?}", line.origin.phase),
            "emitter" => format!("{:?}", line.origin.emitter),
            "loader-path" => self.os.get_loader_variable().to_owned(),
            "gpus" if !target.gpus.is_empty() => format_list(&target.gpus),
            "driver-cuda" => target.driver.as_ref()?.cuda.as_ref()?.to_string(),
            "runtime" => self.runtime_version.as_ref()?.release().to_string(),
            "toolkit" => self.cuda_version.as_ref()?.release().to_string(),
            "gpu-minimum-cuda" => self.find_gpu_newer_than_runtime()?.1.to_string(),
            "setting" => self.logged_archs.as_ref()?.setting_label.clone(),
            "title" => line.get_component()?.title.to_owned(),
            "component" => line.get_component()?.name.to_owned(),
            "requirement" => format_requirement(line)?,
            "lib-cuda" => {
                let range = line.get_release_range()?;
                match (range.start().release(), range.end().release()) {
                    (first, last) if first == last => first.to_string(),
                    (first, last) if first.major() == last.major() => first.major().to_string(),
                    (first, last) => format!("{first} to {last}"),
                }
            }
            "mismatched-cuda" => self.find_mismatched_cuda(line)?.to_string(),
            "arch-minimum-cuda" => find_architecture()?.first_toolkit.to_string(),
            "arch-maximum-cuda" => find_architecture()?.last_toolkit.as_ref()?.to_string(),
            "required-ptx-cuda" => format_ptx_release("required")?,
            "found-ptx-cuda" => format_ptx_release("found")?,
            "tensorrt-minimum" => {
                let rows = list_tensorrt_rows(line)?;
                rows.last().filter(|newest| newest.last_version.is_none())?;
                rows.first()?.first_version.to_string()
            }
            "tensorrt-maximum" => list_tensorrt_rows(line)?.pop()?.last_version?.to_string(),
            "framework" => self.find_framework(line)?.as_str().to_owned(),
            _ => return None,
        })
    }

    fn derive_boolean(&self, name: &str, line: &LineMatch) -> Option<bool> {
        let system = self.selection.map(|selection| &selection.inventory.system);
        let target = &self.runtime_target;
        let is_supported_by_driver = |cuda: &Option<Version>| {
            let compatibility =
                target.driver.as_ref()?.get_compatibility(cuda.as_ref()?, target.os);
            Some(compatibility == DriverCompatibility::Full)
        };
        Some(match name {
            "windows" => self.os == Os::Windows,
            "container" => system?.is_container,
            "wsl" => system?.is_wsl,
            "mentions-gpu" => line.mentions_gpu(),
            "builds" => self.shows_build(line),
            "bare-metal" => !system?.is_container,
            "runtime-supports-gpu" => {
                !target.gpus.is_empty()
                    && self.runtime_version.is_some()
                    && self.find_gpu_newer_than_runtime().is_none()
            }
            "lib-matches-cuda" => {
                let range = line.get_release_range()?;
                (range.start().release()..=range.end().release())
                    .contains(&self.runtime_version.as_ref()?.release())
            }
            "several-toolkits" => {
                let versions =
                    self.scan_result.iter_fact_values("cuda").filter_map(Version::leading);
                BTreeSet::from_iter(versions.map(|version| version.release())).len() > 1
            }
            "has-driver" => target.driver.is_some(),
            "driver-supports-toolkit" => is_supported_by_driver(&self.cuda_version)?,
            "driver-supports-runtime" => is_supported_by_driver(&self.runtime_version)?,
            "runtime-predates-gpu" => {
                let (capability, _) = self.find_gpu_newer_than_runtime()?;
                ToolkitSupport::for_release(self.runtime_version.as_ref()?)
                    .find_best_capability(capability)
                    .is_none_or(|nearest| nearest.get_major() != capability.get_major())
            }
            "mentions-cuda" => {
                ["cuda", "nvidia"].iter().any(|word| self.scan_result.contains_text(word))
            }
            "add-on" => line.get_component()?.kind == ComponentKind::AddOn,
            "installable" => {
                let spec = line.get_component()?;
                spec.kind == ComponentKind::AddOn && !spec.conda_name.is_empty()
            }
            "toolkit-predates-13" => self.cuda_version.as_ref()?.major() < 13,
            "toolkit-without-nvtx-2" => {
                self.cuda_version.as_ref()?.release() >= Version::new(&[12, 9])
            }
            "lib-predates-cuda-12" => line.get_release_range()?.end().major() < 12,
            "cudnn-major-differs" => {
                let required = LibraryName::parse(line.get_capture("lib")?)?.parse_version()?;
                let logged =
                    self.scan_result.iter_fact_values("cudnn").find_map(Version::leading)?;
                // A larger number is a packed version, such as 8902.
                line.get_component()?.name == "cudnn"
                    && logged.major() < 100
                    && logged.major() != required.major()
            }
            "versions-match" => {
                let required = line.parse_capture("required").or(self.cuda_version.clone())?;
                line.parse_capture::<Version>("found")?.agrees_with(&required)
            }
            _ => return None,
        })
    }

    /// Returns the CUDA release in use, if neither the toolkit nor the runtime has the library of `line`.
    fn find_mismatched_cuda(&self, line: &LineMatch) -> Option<Version> {
        let range = line.get_release_range()?;
        let range = range.start().release()..=range.end().release();
        let mut used_releases =
            self.cuda_version.iter().chain(&self.runtime_version).map(Version::release);
        let is_mismatched = |cuda| !releases::is_newer_than_tables(&cuda) && !range.contains(&cuda);
        used_releases.clone().next().filter(|_| used_releases.all(is_mismatched))
    }

    /// Returns a GPU that is newer than the program's runtime, and the first release that supports it.
    fn find_gpu_newer_than_runtime(&self) -> Option<(Capability, &'static Version)> {
        let runtime_version = self.runtime_version.as_ref()?;
        self.runtime_target.iter_capabilities().find_map(|(_, capability)| {
            let first_release = &architectures::find_by_arch(capability)?.first_toolkit;
            runtime_version.cmp_shared(first_release).is_lt().then_some((capability, first_release))
        })
    }
}
