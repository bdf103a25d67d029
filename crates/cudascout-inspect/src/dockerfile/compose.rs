//! Checks the images that a Compose file names, as the `FROM` of an otherwise empty Dockerfile.

use std::collections::{BTreeMap, BTreeSet};

use cudascout_core::{diagnostic::SourceLocation, host::Host, request::RuntimeTarget};
use cudascout_python::project::{PackageReport, ReadError, SourceFile, report_unchecked_input};
use serde::{Deserialize, de::IgnoredAny};
use serde_saphyr::Spanned;

use super::{BuildOptions, base_image::mentions_cuda, check_dockerfile};

const MAX_IMAGE_COUNT: usize = 256;

#[derive(Deserialize)]
struct ComposeFile {
    services: Option<BTreeMap<String, Option<Service>>>,
}

#[derive(Deserialize)]
struct Service {
    image: Option<Spanned<Option<String>>>,
    /// With this key, `image` names the result of the build.
    build: Option<IgnoredAny>,
}

/// Whether `name` is a usual name of a Compose file, such as `compose.yaml` or `docker-compose.gpu.yml`.
pub fn is_compose_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut parts = name.trim_prefix("docker-").trim_prefix("podman-").split(['.', '-', '_']);
    parts.next() == Some("compose") && matches!(parts.next_back(), Some("yml" | "yaml"))
}

/// Whether `image` mentions CUDA, or a variable supplies its name.
fn may_use_cuda(image: &str) -> bool {
    mentions_cuda(image) || image.rsplit('/').next().is_some_and(|name| name.starts_with('$'))
}

/// Checks that each image of `file` that may use CUDA runs on each of `targets`.
pub fn check_compose_file(
    host: &Host,
    file: &SourceFile,
    options: &BuildOptions,
    targets: &[RuntimeTarget],
) -> Result<Vec<PackageReport>, ReadError> {
    if !mentions_cuda(&file.text) {
        return Ok(Vec::new());
    }
    let services = file.parse_yaml::<ComposeFile>()?.services.unwrap_or_default();
    let images = services.into_values().flatten().filter(|service| service.build.is_none());
    let images = BTreeSet::from_iter(images.filter_map(|service| {
        let image = service.image?;
        Some((image.defined.line() as usize, image.value.filter(|name| may_use_cuda(name))?))
    }));
    let locate_line = |line| SourceLocation { path: file.path.display_path.clone(), line };
    if images.len() > MAX_IMAGE_COUNT {
        let cause = format!("it exceeds the limit of {MAX_IMAGE_COUNT} images");
        return Err(ReadError { location: locate_line(None), cause });
    }
    let check_image = |(line, image): (usize, String)| {
        // Compose takes variables from the shell and from `.env`.
        if !image
            .chars()
            .all(|character| character.is_alphanumeric() || "./:@_-".contains(character))
        {
            let (description, location) = (format!("the image {image}"), locate_line(Some(line)));
            let cause = "its name is not literal; inspect the output of `docker compose config`, saved as compose.yaml";
            let diagnostics = vec![report_unchecked_input(description, Some(&location), cause)];
            return Ok(PackageReport { diagnostics, ..PackageReport::default() });
        }
        // The blank lines make locations and edits refer to the line of the image.
        let text = format!("{}FROM {image}\n", "\n".repeat(line.saturating_sub(1)));
        check_dockerfile(
            host,
            &SourceFile::from_reader(text.as_bytes(), &file.path)?,
            options,
            targets,
        )
    };
    images.into_iter().map(check_image).collect()
}
