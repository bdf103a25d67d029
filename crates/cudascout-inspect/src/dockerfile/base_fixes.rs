//! The fixes that change the base image.

use cudascout_core::{
    Fix, Version,
    catalog::FrameworkName,
    solver::{Goal, GoalName, InstalledStack, StackTarget, solve_stack},
};

use super::{
    base_image::{BaseImage, ImageFamily},
    inputs::BuildInputs,
    source::SourceText,
};

impl BaseImage {
    /// Returns the edit that selects the same `nvidia/cuda` image for the CUDA `release`, in every
    /// `FROM` that has the current version.
    pub fn create_version_fix(&self, source: &SourceText<'_>, release: &Version) -> Option<Fix> {
        let (old_text, new_text) =
            (self.cuda.as_ref()?.to_string(), self.find_tag_version(release)?.to_string());
        let line = source.find_definition(self.line, &old_text)?;
        let old_tag = format!("cuda:{old_text}-");
        let other_lines = source.iter_lines_with(&old_tag).filter(|other| *other != line);
        std::iter::once(line)
            .chain(other_lines)
            .map(|line| source.create_edit(line, &old_text, &new_text))
            .collect()
    }

    /// Describes the image whose framework the solver selects for the target of `inputs`.
    pub fn suggest_framework_image(&self, inputs: BuildInputs<'_>) -> Option<Fix> {
        let name = self.framework.as_ref()?.split(['[', '=']).next()?;
        let requirements = vec![GoalName::Framework(FrameworkName::from_name(name)?).into()];
        let target = StackTarget::new(inputs.platform, inputs.target.clone());
        let stack = solve_stack(
            &Goal { requirements, ..Goal::default() },
            &InstalledStack::default(),
            &target,
        )
        .ok()?;
        let version = stack
            .packages
            .iter()
            .find(|package| package.name == name)?
            .version
            .split('+')
            .next()?;
        Some(Fix::instruct(format!(
            "use a base image with {name} {version} for CUDA {}",
            stack.cuda
        )))
    }

    /// Returns the version in the tag of the same `nvidia/cuda` image for the CUDA `release`, or
    /// `None` if NVIDIA may not have published that image.
    fn find_tag_version(&self, release: &Version) -> Option<Version> {
        const LAST_UPDATES: [&str; 14] = [
            "11.7.1", "11.8.0", "12.0.1", "12.1.1", "12.2.2", "12.3.2", "12.4.1", "12.5.1",
            "12.6.3", "12.8.1", "12.9.1", "13.0.2", "13.1.1", "13.2.1",
        ];
        // The releases that each variant in a tag exists for.
        const VARIANTS: [(&str, [u32; 2], [u32; 2]); 6] = [
            ("-cudnn8-", [11, 0], [12, 2]),
            ("-cudnn9-", [12, 3], [12, 3]),
            ("-cudnn-", [12, 4], [13, 2]),
            ("-ubuntu20.04", [11, 0], [12, 9]),
            ("-ubuntu22.04", [11, 7], [13, 2]),
            ("-ubuntu24.04", [12, 5], [13, 2]),
        ];
        let mut variants = VARIANTS.iter().filter(|(variant, ..)| self.reference.contains(variant));
        let is_published = self.family == ImageFamily::Cuda
            && !self.reference.contains('@')
            && variants.clone().any(|(variant, ..)| variant.starts_with("-ubuntu"))
            && variants.all(|(_, first, last)| {
                (Version::new(first)..=Version::new(last)).contains(release)
            });
        let mut updates = LAST_UPDATES.iter().filter_map(|update| update.parse::<Version>().ok());
        updates.find(|update| is_published && update.agrees_with(release))
    }
}
