//! Summarizes what a build would use.

use cudascout_core::{Syntax, text::format_list};

use super::BuildChecker;

impl BuildChecker<'_> {
    /// Lists the toolkit, host compiler, libraries, architectures and GPUs, each with a label.
    pub fn list_summary_rows(&self) -> Vec<(&'static str, String)> {
        let mut rows = Vec::new();
        if let Some(toolkit) = self.selection.toolkit
            && let Some(reason) = self.selection.format_reason()
        {
            rows.push(("Toolkit", format!("{toolkit}, from {reason}")));
            let compiler = self.find_host_compiler(toolkit).and_then(|compiler| compiler.resolved);
            rows.extend(compiler.map(|compiler| ("Host compiler", compiler.to_string())));
            for spec in self.selection.request.iter_required_components() {
                if let Some(selected) = self.selection.select_component(spec).get_selected()
                    && !rows.iter().any(|(label, _)| *label == spec.title)
                {
                    rows.push((spec.title, selected.component.to_string()));
                }
            }
        }
        if let Some(setting) = self.config.get_arch_setting() {
            let origin = setting.format_origin();
            rows.push(("Architectures", format!("{}, from {origin}", setting.value)));
        }
        if let Some(build) = &self.config.generated_build {
            let list = self.merge_generated_archs(build).spelt(Syntax::Cmake);
            let description = format!("{list}, from the generated flags in {}", build.directory);
            rows.extend((!list.is_empty()).then_some(("Architectures", description)));
        }
        let gpus = &self.selection.runtime_target.gpus;
        let gpu_list = if gpus.is_empty() {
            "none detected; specify the target GPU with --gpu".to_owned()
        } else {
            format_list(gpus.iter().map(|gpu| gpu.format_label()))
        };
        rows.push(("GPU", gpu_list));
        rows.extend(self.selection.request.project.as_ref().map(|project| {
            ("Project", format!("{}, from {}", project.format_settings(), project.path))
        }));
        rows
    }
}
