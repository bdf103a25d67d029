//! Inspects an image: the rules of `doctor` for its environment, and every binary in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use cudascout_core::{
    Certainty, Code, Diagnostic,
    diagnostic::{Impact, SourceLocation},
    discover::python::find_enclosing_environment,
    formats::InputFile,
    host::{ContainerImage, Host, HostPath},
    inventory::{Inventory, is_driver_library},
    loader::Loader,
    machine::{Machine, ProjectSearch, Query, QueryOptions, open_host},
    metadata::wheel::find_enclosing_site_directories,
    request::{Purpose, Request},
    select::Selection,
    summary::{MachineSummary, SummaryEntry},
};

use super::{
    file_tree::FileTree, manifest::ImageManifest, source::ImageSource, support::compute_support,
};
use crate::{
    content::{Content, classify_content, read_head},
    evaluate::evaluate_inputs,
    gpus::Targets,
    input::{Input, InputKind, ScannedFile, UncheckedPath},
    inspection::{GpuColumn, ImageSummary, Inspection},
    scan::{locate_path, scan_listed_files},
};

/// The caches of conda and uv have a hard link to each installed file.
const CACHE_DIRECTORIES: [&str; 2] = ["/pkgs/", "/.cache/"];

/// Returns those of `paths` that are not saved images, and the others with the result of opening
/// them. The hosts are those of [`locate_path`].
pub fn partition_paths<'a>(
    paths: &'a [String],
    examined_host: Option<&Host>,
    local_host: &Host,
) -> (Vec<String>, Vec<(&'a str, Result<ImageSource>)>) {
    let (mut other_paths, mut images) = (Vec::new(), Vec::new());
    for path in paths {
        let host = locate_path(path, examined_host, local_host).host;
        match ImageSource::open(host, path).transpose() {
            Some(source) => images.push((path.as_str(), source)),
            None => other_paths.push(path.clone()),
        }
    }
    (other_paths, images)
}

/// Adds each image of `source`, which the user named as `path`, to `inspection`. It is checked for
/// the GPUs and drivers of the columns of `inspection`.
pub fn inspect_images(
    path: &str,
    source: Result<ImageSource>,
    options: &QueryOptions,
    targets: &Targets,
    inspection: &mut Inspection,
) -> Result<()> {
    let source = match source {
        Ok(source) => source,
        Err(error) => {
            inspection.add_read_error(path, error);
            return Ok(());
        }
    };
    for manifest in &source.manifests {
        let display_path = match source.manifests.len() {
            1 => path.trim_end_matches('/').to_owned(),
            _ => format!("{path}:{}", source.format_selector(manifest)),
        };
        let tree = match source.merge_layers(manifest) {
            Ok(tree) => Arc::new(tree),
            Err(error) => {
                inspection.add_read_error(&display_path, error);
                continue;
            }
        };
        let mut summary = ImageSummary {
            display_path,
            names: manifest.names.clone(),
            platform: manifest.platform.clone(),
            other_platforms: source.other_platforms.clone(),
            layer_count: manifest.layers.len(),
            entries: Vec::new(),
            capabilities: None,
            min_driver: None,
        };
        let options = QueryOptions {
            root_image: Some(Arc::clone(&tree) as Arc<dyn ContainerImage>),
            snapshot: None,
            request: create_request(&options.request, targets, &inspection.columns),
            // The other keys of a project file describe its builds.
            project_search: ProjectSearch::Disabled,
            ..options.clone()
        };
        let mut output = inspect_image(&tree, &options, targets, &mut summary)?;
        let location = SourceLocation::for_file(&summary.display_path);
        inspection.diagnostics.extend(output.diagnostics.drain(..).map(|diagnostic| {
            adjust_for_entry_point(diagnostic, manifest).with_location(location.clone())
        }));
        inspection.groups.append(&mut output.groups);
        inspection.unchecked_loader_inputs.append(&mut output.unchecked_loader_inputs);
        inspection.images.push(summary);
    }
    Ok(())
}

/// Returns `request`, with the GPUs and driver of `columns` if it names no GPU.
fn create_request(request: &Request, targets: &Targets, columns: &[GpuColumn]) -> Request {
    match columns.first().filter(|_| request.gpus.is_empty()) {
        Some(GpuColumn { runtime_target, .. }) => Request {
            gpus: runtime_target.gpus.clone(),
            driver: runtime_target.driver.clone(),
            ..request.clone()
        },
        None => {
            Request { driver: request.driver.clone().or(targets.driver.clone()), ..request.clone() }
        }
    }
}

/// Inspects `tree`, the image of `options`, and completes `summary`.
fn inspect_image(
    tree: &FileTree,
    options: &QueryOptions,
    targets: &Targets,
    summary: &mut ImageSummary,
) -> Result<Inspection> {
    let host = open_host(options)?;
    let mut input = Input::new(&summary.display_path, InputKind::Directory);
    input = scan_listed_files(&host, list_binaries(tree), input);
    // An image also has binaries that nothing loads, such as the test data of a compiler.
    let damaged_files = input.files.extract_if(.., |file| file.contents.is_err());
    input.unchecked.extend(damaged_files.filter_map(|file| {
        Some(UncheckedPath {
            cause: format!("{:#}", file.contents.err()?),
            path: file.display_path,
        })
    }));
    let environments = list_environments(&host, &input.files);
    let discover_machine = |python: Option<&HostPath>| -> Result<Machine> {
        let mut query = Query::open(options, Purpose::Diagnose)?;
        python.into_iter().for_each(|python| query.set_default_python(python.clone()));
        Ok(query.discover_machine(|scope| {
            (scope.includes_frameworks, scope.includes_all_components) = (true, true);
        }))
    };
    let machine = discover_machine(None)?;
    let settings = machine.inventory.system.image.as_ref();
    (summary.capabilities, summary.min_driver) = compute_support(input.files.iter(), settings);
    let mut inspection = evaluate_inputs(vec![input], &machine, Some(&Loader::new(&host)), targets);

    // The entry point may activate any environment of the image.
    let default_prefix = machine.inventory.python.as_ref().map(|python| &python.prefix);
    let is_other = |prefix: &&HostPath| {
        options.python.is_none()
            && !default_prefix.is_some_and(|other| host.is_same_file(prefix, other))
    };
    let other_machines =
        environments.iter().filter(is_other).map(|prefix| discover_machine(Some(prefix)));
    let other_machines = other_machines.collect::<Result<Vec<_>>>()?;
    let mut diagnostics = Vec::new();
    for machine in [&machine].into_iter().chain(&other_machines) {
        diagnostics.extend(check_environment(machine, &inspection.columns));
        let selection = machine.create_selection();
        let contents = MachineSummary::from_selection(&selection);
        if summary.entries.is_empty() {
            summary.entries.extend(contents.describe_toolkit());
            summary.entries.extend(contents.describe_libraries());
        }
        let frameworks =
            contents.frameworks.iter().filter(|framework| !framework.is_torch_extension());
        summary.entries.extend(frameworks.map(SummaryEntry::from_framework));
    }
    diagnostics.append(&mut inspection.diagnostics);
    inspection.diagnostics = Diagnostic::sort_and_deduplicate(diagnostics);
    Ok(inspection)
}

/// Lists the files that are, or are named like, binaries. Of several hard links, it lists one.
fn list_binaries(tree: &FileTree) -> Vec<HostPath> {
    let is_cached = |path: &str| CACHE_DIRECTORIES.iter().any(|directory| path.contains(directory));
    let mut paths_by_inode = BTreeMap::<usize, HostPath>::new();
    tree.visit_files(|path, inode, contents| {
        let name = path.rsplit('/').next().unwrap_or_default();
        // The container runtime mounts the driver's libraries, and leaves empty files behind.
        if is_driver_library(name)
            || paths_by_inode.get(&inode).is_some_and(|other| !is_cached(other.as_str()))
        {
            return;
        }
        let head = contents.map(|bytes| read_head(name, &mut InputFile::from(bytes.clone())));
        let content =
            head.transpose().map(|head| classify_content(name, &head.unwrap_or_default()));
        if matches!(content, Ok(Content::Code | Content::Mismatch(_)) | Err(_)) {
            paths_by_inode.insert(inode, HostPath::new(path));
        }
    });
    paths_by_inode.into_values().collect()
}

/// Lists the virtual and conda environments whose packages include any of the CUDA `files`.
fn list_environments(host: &Host, files: &[ScannedFile]) -> BTreeSet<HostPath> {
    let paths = files.iter().filter(|file| file.may_use_cuda()).flat_map(|file| &file.path);
    let sites = BTreeSet::from_iter(paths.flat_map(find_enclosing_site_directories));
    sites.iter().filter_map(|site| find_enclosing_environment(host, site)).collect()
}

/// Runs the rules of `doctor` on `machine`, for each driver of `columns` with its own GPUs.
fn check_environment(machine: &Machine, columns: &[GpuColumn]) -> Vec<Diagnostic> {
    let create_request = |GpuColumn { runtime_target, .. }: &GpuColumn| Request {
        gpus: runtime_target.gpus.clone(),
        driver: runtime_target.driver.clone(),
        ..machine.request.clone()
    };
    let mut requests = Vec::from_iter(columns.iter().map(create_request));
    requests.extend(requests.is_empty().then(|| machine.request.clone()));
    let check_request = |request| check_inventory(&machine.inventory, request);
    requests.iter().flat_map(check_request).collect()
}

fn check_inventory(inventory: &Inventory, request: &Request) -> Vec<Diagnostic> {
    let mut diagnostics = cudascout_python::check_selection(&Selection::new(inventory, request));
    // Most images are not for builds.
    diagnostics.retain(|diagnostic| {
        diagnostic.is_requested || !matches!(diagnostic.impact, Impact::Compile | Impact::Link)
    });
    diagnostics
}

/// Lowers the certainty of a loader path problem if the image starts with a script, which may set
/// `LD_LIBRARY_PATH`.
fn adjust_for_entry_point(diagnostic: Diagnostic, manifest: &ImageManifest) -> Diagnostic {
    let script = (manifest.entry_point.as_ref())
        .filter(|program| program.ends_with("sh") && !program.starts_with("/opt/nvidia/"));
    match script.filter(|_| diagnostic.rule.code == Code::LibraryNotOnLoaderPath) {
        Some(script) => diagnostic.limit_certainty(Certainty::Likely).with_evidence([format!(
            "this is harmless if the entry point {script} sets LD_LIBRARY_PATH"
        )]),
        None => diagnostic,
    }
}
