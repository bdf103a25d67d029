//! Opens a saved image, selects among the images in it, and merges their layers.

use std::{cmp::Reverse, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use cudascout_core::{
    formats::{FileRange, container::ContainerFormat},
    host::{ContainerImage, Host, HostPath, ImageConfig, Platform},
    parallel,
    text::{self, format_list},
};

use super::{
    file_tree::FileTree,
    manifest::{BlobStore, ImageManifest, has_digest},
    tar_index::{TarIndexer, TarRole},
};
use crate::{progress::create_progress_bar, quota::Quota};

const MAX_MEMBER_COUNT: u64 = 2_000_000;
const MAX_DECOMPRESSED_GIB: u64 = 256;
/// The length of an image ID in the output of `docker images`.
const SHORT_ID_LENGTH: usize = 12;

/// A file or directory with one or more images.
#[derive(Debug)]
pub struct ImageSource {
    store: BlobStore,
    /// The selected images.
    pub manifests: Vec<ImageManifest>,
    /// The platforms of the images that were not selected because they are for another CPU.
    pub other_platforms: Vec<String>,
}

/// Opens the value of `--root`. Returns `None` for a directory that is not an image, or for a path
/// that does not exist. A tar archive of a root file system is an image without variables.
pub fn open_root_image(root: &Path) -> Result<Option<Arc<dyn ContainerImage>>> {
    let (host, root) = (Host::for_local_machine(), text::from_os(root));
    let open_image = || -> Result<Option<Arc<dyn ContainerImage>>> {
        let (path, selector) = split_selector(&host, &root);
        let store = if host.is_file(&path) {
            let bytes = FileRange::from_file(host.open_file(&path)?)?;
            ensure!(is_archive(&bytes)?, "it is neither a directory nor a saved image");
            let tree: Arc<dyn ContainerImage> = Arc::new(read_archive(&bytes, TarRole::Image).0?);
            let store = BlobStore::new(Host::from_image(&tree));
            if !store.has_image_files() {
                let has_entry = |name| tree.get_entry(&HostPath::new(name)).is_ok();
                ensure!(
                    has_entry("/usr") || has_entry("/etc"),
                    "the archive has no manifest.json, no oci-layout and no root file system"
                );
                return Ok(Some(tree));
            }
            store
        } else {
            let Some(store) = open_directory(&host, &path) else { return Ok(None) };
            store
        };
        let source = ImageSource::select_images(store, selector)?;
        let [manifest] = &source.manifests[..] else {
            let choices = source.manifests.iter().map(|manifest| source.format_selector(manifest));
            bail!("it has several images; append a colon and one of {}", format_list(choices));
        };
        Ok(Some(Arc::new(source.merge_layers(manifest)?)))
    };
    open_image().with_context(|| format!("cannot read the root {root}"))
}

impl ImageSource {
    /// Opens `PATH` or `PATH:SELECTOR` on `host`. Returns `None` if it is not a saved image.
    pub fn open(host: &Host, argument: &str) -> Result<Option<Self>> {
        let (path, selector) = split_selector(host, argument);
        let store = match host.open_file(&path).and_then(FileRange::from_file) {
            Ok(bytes) if is_archive(&bytes).unwrap_or(false) => {
                let (tree, has_blobs) =
                    read_archive(&bytes, TarRole::PossibleImage(may_be_image_file));
                let tree: Arc<dyn ContainerImage> = match tree {
                    Err(_) if !has_blobs => return Ok(None),
                    tree => Arc::new(tree?),
                };
                Some(BlobStore::new(Host::from_image(&tree))).filter(BlobStore::has_image_files)
            }
            _ => open_directory(host, &path),
        };
        store.map(|store| Self::select_images(store, selector)).transpose()
    }

    /// Selects the images that match each comma-separated part of `selector`. Of an image for
    /// several platforms, it selects that of this machine's CPU, as `docker run` does.
    fn select_images(store: BlobStore, selector: Option<&str>) -> Result<Self> {
        let mut source =
            Self { manifests: store.list_images()?, store, other_platforms: Vec::new() };
        let is_selected = |manifest: &ImageManifest| {
            selector.into_iter().flat_map(|selector| selector.split(',')).all(|part| {
                manifest.has_name(part)
                    || [&manifest.platform, manifest.platform.trim_prefix("linux/")].contains(&part)
                    || (part.len() >= SHORT_ID_LENGTH && manifest.id.starts_with(part))
            })
        };
        if !source.manifests.iter().any(is_selected) {
            let choices = source.manifests.iter().map(|manifest| source.format_selector(manifest));
            bail!(
                "it has no image {}, only {}",
                selector.unwrap_or_default(),
                format_list(choices)
            );
        }
        source.manifests.retain(is_selected);
        let is_native = |manifest: &ImageManifest| {
            manifest.platform.starts_with("linux/")
                && manifest.config.cpu == Platform::for_current_process().cpu
        };
        let native_manifests = source.manifests.iter().filter(|manifest| is_native(manifest));
        let native_names = Vec::from_iter(native_manifests.map(|manifest| manifest.names.clone()));
        let has_native_variant = |manifest: &mut ImageManifest| {
            !is_native(manifest)
                && native_names.iter().any(|names| {
                    *names == manifest.names
                        || names.iter().any(|name| manifest.names.contains(name))
                })
        };
        let others = source.manifests.extract_if(.., has_native_variant);
        source.other_platforms = others.map(|manifest| manifest.platform).collect();
        source.other_platforms.sort();
        source.other_platforms.dedup();
        Ok(source)
    }

    /// Returns the selector that distinguishes `manifest` from the other images.
    pub fn format_selector(&self, manifest: &ImageManifest) -> String {
        let is_name_shared = |name: &&String| {
            self.manifests.iter().filter(|other| other.names.contains(name)).count() > 1
        };
        match manifest.names.first() {
            Some(name) if is_name_shared(&name) => format!("{name},{}", manifest.platform),
            Some(name) => name.clone(),
            None => manifest.id.chars().take(SHORT_ID_LENGTH).collect(),
        }
    }

    /// Reads the layers of `manifest` in parallel, and applies them in order.
    pub fn merge_layers(&self, manifest: &ImageManifest) -> Result<FileTree> {
        let platform = &manifest.platform;
        ensure!(
            platform.starts_with("linux/"),
            "it is an image for {platform}, and only Linux images are read"
        );
        let layers = manifest.layers.iter().map(|layer| self.store.open_blob(layer));
        let mut layers =
            Vec::from_iter(layers.collect::<Result<Vec<_>>>()?.into_iter().enumerate());
        // The largest layer determines the total time, so it starts first.
        layers.sort_by_key(|(_, bytes)| Reverse(bytes.get_size()));
        let progress_bar =
            &create_progress_bar(layers.iter().map(|(_, bytes)| bytes.get_size()).sum());
        let quota = &create_quota();
        let mut results = parallel::map_items(layers, |(index, bytes)| {
            let mut indexer =
                TarIndexer { role: TarRole::Layer, quota, progress_bar, entries: Vec::new() };
            (index, indexer.read_archive(&bytes), indexer.entries)
        });
        results.sort_by_key(|(index, ..)| *index);
        let mut tree = FileTree::new(manifest.config.clone());
        for (index, data, entries) in results {
            data.and_then(|data| tree.apply_layer(entries, &data)).with_context(|| {
                format!("the layer {}", self.store.format_name(&manifest.layers[index].path))
            })?;
        }
        Ok(tree)
    }
}

fn create_quota() -> Quota {
    Quota::new(MAX_MEMBER_COUNT, MAX_DECOMPRESSED_GIB)
}

/// Splits `argument` at the first colon that follows an existing path, unless it exists itself.
fn split_selector<'a>(host: &Host, argument: &'a str) -> (HostPath, Option<&'a str>) {
    let path = host.to_absolute_path(argument);
    let splits = argument.match_indices(':').filter(|(index, _)| *index > 0 && !host.exists(&path));
    let mut splits = splits.map(|(index, _)| {
        (host.to_absolute_path(&argument[..index]), Some(&argument[index + 1..]))
    });
    splits.find(|(path, _)| host.exists(path)).unwrap_or((path.clone(), None))
}

fn open_directory(host: &Host, path: &HostPath) -> Option<BlobStore> {
    ["oci-layout", "manifest.json"].iter().find(|name| host.exists(&path.join(name)))?;
    let confined_host = Host::from_root(&host.to_native_path(path).ok()?).ok()?;
    Some(BlobStore::new(confined_host)).filter(BlobStore::has_image_files)
}

fn is_archive(bytes: &FileRange) -> Result<bool> {
    let format = ContainerFormat::detect("", &bytes.read(0, 512)?);
    Ok(matches!(format, Some(ContainerFormat::Tar | ContainerFormat::Compressed(_))))
}

/// Reads the tar archive `bytes`. Also returns whether a member is named like a blob of an image.
fn read_archive(bytes: &FileRange, role: TarRole) -> (Result<FileTree>, bool) {
    let (quota, progress_bar) = (&create_quota(), &create_progress_bar(bytes.get_size()));
    let mut indexer = TarIndexer { role, quota, progress_bar, entries: Vec::new() };
    let data = indexer.read_archive(bytes);
    let mut paths = indexer.entries.iter().map(|entry| &*entry.path);
    let has_blobs =
        paths.clone().any(has_digest) && paths.next_back().is_some_and(may_be_image_file);
    let mut tree = FileTree::new(ImageConfig::default());
    (data.and_then(|data| tree.apply_layer(indexer.entries, &data)).map(|()| tree), has_blobs)
}

/// Whether a tool that saves images writes a file at `path`.
fn may_be_image_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    has_digest(path)
        || [".json", ".tar", ".tar.gz", ".tgz", ".tar.zst"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
        || ["oci-layout", "repositories", "VERSION", "version", "json"].contains(&name)
}
