//! Creates layers, and writes them as saved images in each format.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
};

use serde_json::{Value, json};
use tar::EntryType;
use xtask::tree::Tree;

/// The name and content of each file of a saved image.
pub type ImageFiles = Vec<(String, Vec<u8>)>;

#[derive(Clone, Copy, Debug)]
pub enum Entry<'a> {
    File(&'a [u8]),
    Directory,
    Symlink(&'a str),
    HardLink(&'a str),
}

/// Creates a tar archive of `entries`. Paths are not validated, and have at most 100 bytes.
pub fn create_layer(entries: &[(&str, Entry<'_>)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, entry) in entries {
        let (entry_type, content, target) = match *entry {
            Entry::File(content) => (EntryType::Regular, content, ""),
            Entry::Directory => (EntryType::Directory, &[][..], ""),
            Entry::Symlink(target) => (EntryType::Symlink, &[][..], target),
            Entry::HardLink(target) => (EntryType::Link, &[][..], target),
        };
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(entry_type);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

/// Creates the layer that contains all of `tree`.
pub fn archive_tree(tree: &Tree) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    builder.follow_symlinks(false);
    builder.append_dir_all(".", tree.get_root()).unwrap();
    builder.into_inner().unwrap()
}

pub fn archive_files(files: &ImageFiles) -> Vec<u8> {
    create_layer(&Vec::from_iter(files.iter().map(|(name, bytes)| (&**name, Entry::File(bytes)))))
}

pub fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[derive(Clone, Debug)]
pub struct Image<'a> {
    pub name: &'a str,
    pub architecture: &'a str,
    pub variables: &'a [&'a str],
    pub layers: Vec<Vec<u8>>,
}

impl Image<'_> {
    pub fn new(layers: impl Into<Vec<Vec<u8>>>) -> Self {
        Self { name: "app:1", architecture: "amd64", variables: &[], layers: layers.into() }
    }

    fn create_config(&self) -> Vec<u8> {
        let digests = Vec::from_iter(self.layers.iter().map(|layer| compute_hash(layer)));
        let config = json!({
            "architecture": self.architecture,
            "os": "linux",
            "config": {"Env": self.variables},
            "rootfs": {"type": "layers", "diff_ids": digests},
        });
        config.to_string().into_bytes()
    }

    /// Adds its blobs to `files`, and returns the descriptor of its manifest.
    pub fn add_oci_blobs(&self, files: &mut ImageFiles) -> Value {
        let config = add_blob(files, "config.v1+json", self.create_config());
        let layers = self.layers.iter().map(|layer| add_blob(files, "layer.v1.tar", layer.clone()));
        let manifest =
            json!({"schemaVersion": 2, "config": config, "layers": Vec::from_iter(layers)});
        let mut descriptor = add_blob(files, "manifest.v1+json", manifest.to_string().into_bytes());
        descriptor["platform"] = json!({"os": "linux", "architecture": self.architecture});
        descriptor
    }
}

/// Returns 64 hexadecimal digits that identify `bytes`. The program does not verify digests.
fn compute_hash(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    format!("{:016x}", hasher.finish()).repeat(4)
}

/// Adds `bytes` to `files`, and returns their descriptor.
pub fn add_blob(files: &mut ImageFiles, media_type: &str, bytes: Vec<u8>) -> Value {
    let (hash, size) = (compute_hash(&bytes), bytes.len());
    files.push((format!("blobs/sha256/{hash}"), bytes));
    let media_type = format!("application/vnd.oci.image.{media_type}");
    json!({"mediaType": media_type, "digest": format!("sha256:{hash}"), "size": size})
}

/// Lists the files of an OCI layout that has one index, of all `images`, named as the first.
pub fn create_oci_layout(images: &[Image<'_>]) -> ImageFiles {
    let mut files = Vec::new();
    let manifests = Vec::from_iter(images.iter().map(|image| image.add_oci_blobs(&mut files)));
    let index = json!({"manifests": manifests}).to_string().into_bytes();
    let mut descriptor = add_blob(&mut files, "index.v1+json", index);
    descriptor["annotations"] = json!({"org.opencontainers.image.ref.name": images[0].name});
    files.push(("index.json".into(), json!({"manifests": [descriptor]}).to_string().into_bytes()));
    files.push(("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#.into()));
    files
}

/// Lists the files that `docker save` wrote before Docker 25.
pub fn create_docker_archive(images: &[Image<'_>]) -> ImageFiles {
    let (mut files, mut manifests) = (Vec::new(), Vec::new());
    for image in images {
        let mut add_file = |suffix: &str, bytes: Vec<u8>| {
            files.push_mut((compute_hash(&bytes) + suffix, bytes)).0.clone()
        };
        let layers = image.layers.iter().map(|layer| add_file("/layer.tar", layer.clone()));
        let layers = Vec::from_iter(layers);
        let config = add_file(".json", image.create_config());
        manifests.push(json!({"Config": config, "RepoTags": [image.name], "Layers": layers}));
    }
    files.push(("manifest.json".into(), Value::from(manifests).to_string().into_bytes()));
    files
}

/// Lists the files that `docker save` writes since Docker 25: an OCI layout with `manifest.json`.
pub fn create_combined_archive(image: &Image<'_>) -> ImageFiles {
    let mut files = create_oci_layout(std::slice::from_ref(image));
    let format_path = |bytes: &Vec<u8>| format!("blobs/sha256/{}", compute_hash(bytes));
    let manifest = json!([{
        "Config": format_path(&image.create_config()),
        "RepoTags": [image.name],
        "Layers": Vec::from_iter(image.layers.iter().map(format_path)),
    }]);
    files.push(("manifest.json".into(), manifest.to_string().into_bytes()));
    files
}

/// Writes `files` to `directory` of `tree`.
pub fn write_directory(tree: &Tree, directory: &str, files: &ImageFiles) {
    for (name, bytes) in files {
        tree.add_file(&format!("{directory}/{name}"), bytes);
    }
}

/// Returns a directory whose `image.tar` is `image`.
pub fn save_image(image: Image<'_>) -> Tree {
    let tree = Tree::new_empty();
    tree.add_file("image.tar", archive_files(&create_docker_archive(&[image])));
    tree
}
