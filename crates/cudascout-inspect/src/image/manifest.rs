//! Lists the images in an OCI layout, in the output of `docker save`, or in skopeo's `dir:` format.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use cudascout_core::{
    formats::FileRange,
    host::{Cpu, Host, HostPath, ImageConfig},
};
use serde::{Deserialize, de::DeserializeOwned};

/// Registries limit a manifest to 4 MiB.
const MAX_JSON_MIB: u64 = 16;
const MAX_MANIFEST_COUNT: usize = 1024;
/// Docker's limit is 127.
const MAX_LAYER_COUNT: usize = 512;
const NAME_ANNOTATIONS: [&str; 2] =
    ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

/// One image for one platform, whose layers have not been read.
#[derive(Debug)]
pub struct ImageManifest {
    /// The file name of its configuration, which is normally its digest.
    pub id: String,
    pub names: Vec<String>,
    /// Such as `linux/amd64`.
    pub platform: String,
    pub config: ImageConfig,
    /// The program of `ENTRYPOINT`.
    pub entry_point: Option<String>,
    /// Lowest first.
    pub layers: Vec<Blob>,
}

#[derive(Debug)]
pub struct Blob {
    pub path: HostPath,
    /// The size that the manifest declares.
    size: Option<u64>,
}

/// An item of Docker's `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

/// An OCI index or image manifest.
#[derive(Deserialize)]
struct OciDocument {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    digest: String,
    size: Option<u64>,
    media_type: Option<String>,
    annotations: Option<BTreeMap<String, String>>,
    platform: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct ConfigDocument {
    architecture: Option<String>,
    os: Option<String>,
    config: Option<ProcessConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ProcessConfig {
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
}

/// The files of a saved image. `host` is confined to them.
#[derive(Debug)]
pub struct BlobStore {
    host: Host,
    directory: HostPath,
}

impl BlobStore {
    /// Uses the root of `host`, or the only directory in it.
    pub fn new(host: Host) -> Self {
        let root = host.to_absolute_path("/");
        let directory = match &host.list_directory(&root).unwrap_or_default()[..] {
            [name] if host.is_dir(&root.join(name)) => root.join(name),
            _ => root,
        };
        Self { host, directory }
    }

    /// Whether its files claim to be an image, even a damaged one.
    pub fn has_image_files(&self) -> bool {
        let has_file = |name| self.host.exists(&self.directory.join(name));
        let is_manifest = || {
            let json = self.read_json::<serde_json::Value>(&self.directory.join("manifest.json"));
            let names = self.host.list_directory(&self.directory).unwrap_or_default();
            match json {
                Ok(json) => json[0]["Config"].is_string() || json["config"]["digest"].is_string(),
                Err(_) => names.iter().any(|name| has_digest(name)),
            }
        };
        !has_file("usr") && (has_file("oci-layout") || (has_file("manifest.json") && is_manifest()))
    }

    /// Lists the images. It omits attestations, and the platforms whose blobs were not saved.
    pub fn list_images(&self) -> Result<Vec<ImageManifest>> {
        let mut images = Vec::new();
        let [manifest, index] =
            ["manifest.json", "index.json"].map(|name| self.directory.join(name));
        if self.host.exists(&manifest) {
            match self.read_json(&manifest)? {
                json @ serde_json::Value::Array(_) => self.add_docker_images(json, &mut images)?,
                _ => self.add_oci_images(&manifest, &mut images)?,
            }
        }
        // Docker writes both files, and lists further platforms only in the index.
        if images.is_empty() || self.host.exists(&index) {
            self.add_oci_images(&index, &mut images)?;
        }
        ensure!(!images.is_empty(), "it has no image, or the blobs of its image are missing");
        Ok(images)
    }

    fn add_docker_images(
        &self,
        json: serde_json::Value,
        images: &mut Vec<ImageManifest>,
    ) -> Result<()> {
        let manifests =
            Vec::<DockerManifest>::deserialize(json).context("manifest.json is not valid")?;
        check_manifest_count(manifests.len())?;
        for DockerManifest { config, repo_tags, layers } in manifests {
            let create_blob = |path: &String| Blob { path: self.directory.join(path), size: None };
            let layers = layers.iter().flatten().map(create_blob).collect();
            let names = repo_tags.unwrap_or_default();
            self.add_image(&self.directory.join(&config), names, layers, images)?;
        }
        Ok(())
    }

    /// Adds the images that the index or manifest `path` leads to.
    fn add_oci_images(&self, path: &HostPath, images: &mut Vec<ImageManifest>) -> Result<()> {
        let mut pending = vec![(path.clone(), None::<String>, false)];
        let mut visited = HashSet::new();
        while let Some((path, name, is_optional)) = pending.pop() {
            if !visited.insert((path.clone(), name.clone()))
                || (is_optional && !self.host.exists(&path))
            {
                continue;
            }
            let document: OciDocument = self.read_json(&path)?;
            // The specification requires that a descriptor of an unknown media type is no error.
            let is_manifest = |descriptor: &&Descriptor| {
                let media_type = descriptor.media_type.as_deref();
                media_type
                    .is_none_or(|text| text.contains(".manifest.") || text.contains(".index."))
            };
            for descriptor in document.manifests.iter().flatten().rev().filter(is_manifest) {
                let own_name = (NAME_ANNOTATIONS.iter())
                    .find_map(|key| descriptor.annotations.as_ref()?.get(*key));
                let name = name.clone().or(own_name.cloned());
                pending.push((
                    self.locate_blob(descriptor).path,
                    name,
                    descriptor.platform.is_some(),
                ));
            }
            check_manifest_count(visited.len() + pending.len())?;
            let is_image_config = |config: &Descriptor| {
                let media_type = config.media_type.as_deref();
                media_type.is_none_or(|media_type| media_type.contains(".image."))
            };
            let Some(config) = document.config.filter(is_image_config) else { continue };
            let layers = document.layers.iter().flatten();
            // A signature or attestation has an image configuration, and JSON in place of layers.
            let is_json =
                |layer: &Descriptor| layer.media_type.iter().any(|text| text.ends_with("json"));
            let is_artifact = layers.clone().any(is_json);
            let layers = Vec::from_iter(layers.map(|layer| self.locate_blob(layer)));
            let config = self.locate_blob(&config).path;
            let is_saved = || {
                self.host.exists(&config)
                    && (layers.is_empty()
                        || layers.iter().any(|layer| self.host.exists(&layer.path)))
            };
            if !is_artifact && (!is_optional || is_saved()) {
                self.add_image(&config, Vec::from_iter(name), layers, images)?;
            }
        }
        Ok(())
    }

    /// Adds the image whose configuration is at `path`, or only its `names` if `images` has it.
    fn add_image(
        &self,
        path: &HostPath,
        names: Vec<String>,
        layers: Vec<Blob>,
        images: &mut Vec<ImageManifest>,
    ) -> Result<()> {
        let id = path.get_file_name().trim_prefix("sha256:").trim_suffix(".json");
        let names = names
            .iter()
            .map(|name| name.trim_prefix("docker.io/").trim_prefix("library/").to_owned());
        if let Some(image) = images.iter_mut().find(|image| image.id == id) {
            let new_names = Vec::from_iter(names.filter(|name| !image.has_name(name)));
            image.names.extend(new_names);
            return Ok(());
        }
        ensure!(
            layers.len() <= MAX_LAYER_COUNT,
            "it exceeds the limit of {MAX_LAYER_COUNT} layers"
        );
        let ConfigDocument { architecture, os, config } = self.read_json(path)?;
        let ProcessConfig { env, entrypoint, user, working_dir } = config.unwrap_or_default();
        let assignments = env.iter().flatten().filter_map(|assignment| assignment.split_once('='));
        // The container runtime sets these unless the image does.
        let is_root = matches!(
            user.as_deref().unwrap_or_default().split(':').next(),
            Some("" | "0" | "root")
        );
        let defaults = [("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")];
        let variables =
            defaults.into_iter().chain(is_root.then_some(("HOME", "/root"))).chain(assignments);
        let architecture = architecture.as_deref().unwrap_or("unknown");
        images.push(ImageManifest {
            id: id.to_owned(),
            names: names.collect(),
            platform: format!("{}/{architecture}", os.as_deref().unwrap_or("linux")),
            config: ImageConfig {
                cpu: parse_architecture(architecture),
                variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
                working_directory: working_dir.unwrap_or_default(),
            },
            entry_point: entrypoint.and_then(|words| words.into_iter().next()),
            layers,
        });
        Ok(())
    }

    fn locate_blob(&self, descriptor: &Descriptor) -> Blob {
        let (algorithm, hash) = descriptor.digest.split_once(':').unwrap_or_default();
        let has_blob_directory = self.host.is_dir(&self.directory.join("blobs"));
        let name = if has_blob_directory { &format!("blobs/{algorithm}/{hash}") } else { hash };
        Blob { path: self.directory.join(name), size: descriptor.size }
    }

    /// Opens `blob`, and verifies its size.
    pub fn open_blob(&self, blob: &Blob) -> Result<FileRange> {
        let bytes = self.open_file(&blob.path)?;
        if let Some(expected_size) = blob.size.filter(|size| *size != bytes.get_size()) {
            let (name, size) = (self.format_name(&blob.path), bytes.get_size());
            bail!("{name} is truncated or damaged: it has {size} bytes instead of {expected_size}");
        }
        Ok(bytes)
    }

    /// Returns `path` relative to the store.
    pub fn format_name<'a>(&self, path: &'a HostPath) -> &'a str {
        path.as_str().trim_prefix(self.directory.as_str()).trim_start_matches('/')
    }

    fn open_file(&self, path: &HostPath) -> Result<FileRange> {
        let name = self.format_name(path);
        ensure!(self.host.exists(path), "{name} is missing");
        self.host.open_file(path).and_then(FileRange::from_file).with_context(|| name.to_owned())
    }

    fn read_json<Document: DeserializeOwned>(&self, path: &HostPath) -> Result<Document> {
        let (bytes, name) = (self.open_file(path)?, self.format_name(path));
        ensure!(
            bytes.get_size() <= MAX_JSON_MIB << 20,
            "{name} exceeds the limit of {MAX_JSON_MIB} MiB"
        );
        serde_json::from_slice(&bytes.read(0, usize::MAX)?)
            .with_context(|| format!("{name} is not valid"))
    }
}

impl ImageManifest {
    /// Whether `expected` is one of its names, or the tag of one.
    pub fn has_name(&self, expected: &str) -> bool {
        self.names.iter().any(|name| {
            name == expected
                || name.strip_suffix(":latest") == Some(expected)
                || name.rsplit(':').next() == Some(expected)
        })
    }
}

/// Converts the CPU name `architecture` of Go, which images and `--platform` use.
pub fn parse_architecture(architecture: &str) -> Option<Cpu> {
    match architecture {
        "unknown" | "" => None,
        "amd64" => Some(Cpu::X86_64),
        "arm64" => Some(Cpu::Aarch64),
        "ppc64le" => Some(Cpu::Ppc64le),
        _ => Some(Cpu::from_name(architecture)),
    }
}

/// Whether `path` contains a SHA-256 digest, as the names of layers do.
pub fn has_digest(path: &str) -> bool {
    path.split(|character: char| !character.is_ascii_hexdigit()).any(|digits| digits.len() == 64)
}

fn check_manifest_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_MANIFEST_COUNT, "it exceeds the limit of {MAX_MANIFEST_COUNT} manifests");
    Ok(())
}
