//! The file system that results from applying layers in order, as the OCI image specification
//! defines it. It exists only in memory, so no path or symlink can lead outside it.

use std::{collections::BTreeMap, io};

use anyhow::{Context, Result, ensure};
use cudascout_core::{
    formats::FileRange,
    host::{ContainerImage, HostPath, ImageConfig, ImageEntry},
};

use super::tar_index::{TarEntry, TarEntryKind};

const WHITEOUT_PREFIX: &str = ".wh.";
const OPAQUE_WHITEOUT: &str = ".wh..wh..opq";
/// The limit of Linux on the symlinks in one path resolution.
const MAX_SYMLINKS: u32 = 40;
/// It includes the directories that no entry declares.
const MAX_NODE_COUNT: usize = 4_000_000;
/// The limit on the path components of all entries, after the expansion of symlinks.
const MAX_LOOKUP_COUNT: u64 = 100_000_000;

type NodeIndex = usize;
const ROOT: NodeIndex = 0;

#[derive(Debug)]
pub struct FileTree {
    pub config: ImageConfig,
    nodes: Vec<Node>,
    /// The number of the layer that is being applied, from 1.
    layer: u32,
    lookup_count: u64,
}

#[derive(Debug)]
struct Node {
    /// The last layer that has an entry at or below this node. Its own whiteouts keep the node.
    layer: u32,
    /// The last layer that hid the lower layers below this node.
    opaque_layer: u32,
    kind: NodeKind,
}

#[derive(Clone, Debug)]
enum NodeKind {
    Directory(BTreeMap<Box<str>, NodeIndex>),
    Symlink(Box<str>),
    /// Hard links have the same `inode`.
    File {
        inode: NodeIndex,
        size: u64,
        contents: Option<FileRange>,
    },
    Special,
}

impl FileTree {
    pub fn new(config: ImageConfig) -> Self {
        let root = Node { layer: 0, opaque_layer: 0, kind: NodeKind::Directory(BTreeMap::new()) };
        Self { config, nodes: vec![root], layer: 0, lookup_count: 0 }
    }

    /// Applies the `entries` of the next layer, whose offsets refer to `data`.
    pub fn apply_layer(&mut self, entries: Vec<TarEntry>, data: &FileRange) -> Result<()> {
        self.layer += 1;
        for TarEntry { path, kind } in entries {
            self.apply_entry(&path, kind, data).with_context(|| format!("its member {path}"))?;
        }
        Ok(())
    }

    fn apply_entry(&mut self, path: &str, kind: TarEntryKind, data: &FileRange) -> Result<()> {
        let mut directories = split_path(path);
        let Some(name) = directories.pop() else { return Ok(()) };
        let parent = self.resolve_directory(&directories)?;
        let existing = self.find_child(parent, name);
        if name == OPAQUE_WHITEOUT {
            self.hide_lower_layers(parent);
            return Ok(());
        } else if let Some(hidden_name) = name.strip_prefix(WHITEOUT_PREFIX) {
            match self.find_child(parent, hidden_name) {
                Some(node) if self.nodes[node].layer == self.layer => self.hide_lower_layers(node),
                _ => drop(self.get_children_mut(parent).map(|names| names.remove(hidden_name))),
            }
            return Ok(());
        }
        let kind = match kind {
            TarEntryKind::Directory
                if let Some(node) = existing
                    && matches!(self.nodes[node].kind, NodeKind::Directory(_)) =>
            {
                self.nodes[node].layer = self.layer;
                return Ok(());
            }
            TarEntryKind::Directory => NodeKind::Directory(BTreeMap::new()),
            TarEntryKind::Symlink(target) => NodeKind::Symlink(target),
            TarEntryKind::HardLink(target) => self.copy_link_target(&target)?,
            TarEntryKind::File { offset, size } => NodeKind::File {
                inode: self.nodes.len(),
                size,
                contents: offset.and_then(|offset| data.get_subrange(offset, size)),
            },
            TarEntryKind::Special => NodeKind::Special,
        };
        self.insert_node(parent, name, kind).map(drop)
    }

    fn copy_link_target(&mut self, target: &str) -> Result<NodeKind> {
        let mut directories = split_path(target);
        let name = directories.pop().unwrap_or_default();
        let parent = self.resolve_directory(&directories)?;
        let kind = self.find_child(parent, name).map(|node| &self.nodes[node].kind);
        (kind.filter(|kind| !matches!(kind, NodeKind::Directory(_))).cloned())
            .with_context(|| format!("it is a hard link to {target}, which is not a file"))
    }

    /// Returns the directory at `components`. It follows symlinks, and creates what is missing.
    fn resolve_directory(&mut self, components: &[&str]) -> Result<NodeIndex> {
        let (mut ancestors, mut remaining_symlinks) = (Vec::new(), MAX_SYMLINKS);
        for name in components {
            self.enter_directory(&mut ancestors, name, &mut remaining_symlinks)?;
        }
        Ok(ancestors.pop().unwrap_or(ROOT))
    }

    /// Changes `ancestors`, the directories below the root, as `cd name` would.
    fn enter_directory(
        &mut self,
        ancestors: &mut Vec<NodeIndex>,
        name: &str,
        remaining_symlinks: &mut u32,
    ) -> Result<()> {
        self.lookup_count += 1;
        ensure!(
            self.lookup_count <= MAX_LOOKUP_COUNT,
            "the image exceeds the limit of {MAX_LOOKUP_COUNT} path components"
        );
        let parent = ancestors.last().copied().unwrap_or(ROOT);
        match (name, self.find_child(parent, name).map(|node| (node, &self.nodes[node].kind))) {
            ("" | ".", _) => {}
            ("..", _) => drop(ancestors.pop()),
            (_, Some((node, NodeKind::Directory(_)))) => {
                self.nodes[node].layer = self.layer;
                ancestors.push(node);
            }
            (_, Some((_, NodeKind::Symlink(target)))) => {
                *remaining_symlinks = (remaining_symlinks.checked_sub(1))
                    .context("too many levels of symbolic links")?;
                let target = target.clone();
                if target.starts_with('/') {
                    ancestors.clear();
                }
                for name in target.split('/') {
                    self.enter_directory(ancestors, name, remaining_symlinks)?;
                }
            }
            _ => ancestors.push(self.insert_node(
                parent,
                name,
                NodeKind::Directory(BTreeMap::new()),
            )?),
        }
        Ok(())
    }

    fn insert_node(&mut self, parent: NodeIndex, name: &str, kind: NodeKind) -> Result<NodeIndex> {
        let index = self.nodes.len();
        ensure!(index < MAX_NODE_COUNT, "the image exceeds the limit of {MAX_NODE_COUNT} paths");
        self.nodes.push(Node { layer: self.layer, opaque_layer: self.layer, kind });
        if let Some(children) = self.get_children_mut(parent) {
            children.insert(name.into(), index);
        }
        Ok(index)
    }

    /// Removes everything below `directory` that the current layer did not add.
    fn hide_lower_layers(&mut self, directory: NodeIndex) {
        let mut pending = vec![directory];
        while let Some(node) = pending.pop() {
            if std::mem::replace(&mut self.nodes[node].opaque_layer, self.layer) != self.layer
                && let Some(mut children) = self.get_children_mut(node).map(std::mem::take)
            {
                children.retain(|_, child| self.nodes[*child].layer == self.layer);
                pending.extend(children.values());
                self.nodes[node].kind = NodeKind::Directory(children);
            }
        }
    }

    fn get_children_mut(&mut self, node: NodeIndex) -> Option<&mut BTreeMap<Box<str>, NodeIndex>> {
        let NodeKind::Directory(children) = &mut self.nodes[node].kind else { return None };
        Some(children)
    }

    fn find_child(&self, parent: NodeIndex, name: &str) -> Option<NodeIndex> {
        let NodeKind::Directory(children) = &self.nodes[parent].kind else { return None };
        children.get(name).copied()
    }

    fn find_node(&self, path: &HostPath) -> io::Result<&NodeKind> {
        let mut names = path.as_str().split('/').filter(|name| !name.is_empty());
        names.try_fold(&self.nodes[ROOT].kind, |kind, name| match kind {
            NodeKind::Directory(children) => {
                let child = children.get(name).ok_or(io::ErrorKind::NotFound)?;
                Ok(&self.nodes[*child].kind)
            }
            _ => Err(io::ErrorKind::NotADirectory.into()),
        })
    }

    /// Calls `visit_file` with the path, inode and contents of each regular file.
    pub fn visit_files(&self, mut visit_file: impl FnMut(&str, usize, Option<&FileRange>)) {
        let mut pending = vec![(0, "", ROOT)];
        let mut path = String::new();
        while let Some((parent_length, name, node)) = pending.pop() {
            path.truncate(parent_length);
            path += name;
            match &self.nodes[node].kind {
                NodeKind::Directory(children) => {
                    path.push('/');
                    let children = children.iter().rev();
                    pending.extend(children.map(|(name, child)| (path.len(), &**name, *child)));
                }
                NodeKind::File { inode, contents, .. } => {
                    visit_file(&path, *inode, contents.as_ref())
                }
                NodeKind::Symlink(_) | NodeKind::Special => {}
            }
        }
    }
}

impl ContainerImage for FileTree {
    fn get_entry(&self, path: &HostPath) -> io::Result<ImageEntry<'_>> {
        Ok(match self.find_node(path)? {
            NodeKind::Directory(_) => ImageEntry::Directory,
            NodeKind::Symlink(target) => ImageEntry::Symlink(target),
            NodeKind::File { size, contents, .. } => {
                ImageEntry::File { size: *size, contents: contents.as_ref() }
            }
            NodeKind::Special => ImageEntry::Special,
        })
    }

    fn list_directory(&self, path: &HostPath) -> io::Result<Vec<String>> {
        match self.find_node(path)? {
            NodeKind::Directory(children) => {
                Ok(children.keys().map(|name| name.to_string()).collect())
            }
            _ => Err(io::ErrorKind::NotADirectory.into()),
        }
    }

    fn get_config(&self) -> &ImageConfig {
        &self.config
    }
}

/// Splits the member name `path` and resolves `..` lexically. The parent of the root is the root.
fn split_path(path: &str) -> Vec<&str> {
    let mut components = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(components.pop()),
            _ => components.push(name),
        }
    }
    components
}
