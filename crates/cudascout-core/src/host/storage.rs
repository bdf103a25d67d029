//! Where the files of a host are stored: below a directory, or in a container image.

use std::{
    fmt,
    fs::{self, File},
    io,
    path::PathBuf,
    sync::Arc,
    time::SystemTime,
};

use super::{Cpu, HostPath};
use crate::{
    formats::{FileRange, InputFile},
    text,
};

/// The merged layers and the configuration of a Linux container image. `cudascout-inspect`
/// implements it. No directory in a `path` argument is a symlink or `..`.
pub trait ContainerImage: fmt::Debug + Send + Sync {
    /// Returns the entry at `path`, without following a symlink.
    fn get_entry(&self, path: &HostPath) -> io::Result<ImageEntry<'_>>;

    /// Lists the entry names of the directory `path`.
    fn list_directory(&self, path: &HostPath) -> io::Result<Vec<String>>;

    fn get_config(&self) -> &ImageConfig;
}

/// One entry of the file system of a [`ContainerImage`].
#[derive(Clone, Copy, Debug)]
pub enum ImageEntry<'a> {
    Directory,
    Symlink(&'a str),
    /// `contents` is `None` for a file whose data was not kept.
    File {
        size: u64,
        contents: Option<&'a FileRange>,
    },
    /// A device or a pipe.
    Special,
}

/// The state in which a container of an image starts.
#[derive(Clone, Debug, Default)]
pub struct ImageConfig {
    pub cpu: Option<Cpu>,
    pub variables: Vec<(String, String)>,
    pub working_directory: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileType {
    File,
    Directory,
    Symlink,
    Special,
}

/// The part of [`fs::Metadata`] that every storage has, under the same method names.
#[derive(Clone, Copy, Debug)]
pub struct FileMetadata {
    pub(super) file_type: FileType,
    size: u64,
    modified: Option<SystemTime>,
    /// No user may execute it. Only a Unix file system records that.
    pub lacks_execute_permission: bool,
}

impl FileMetadata {
    /// Returns the size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it mirrors `fs::Metadata`")]
    pub fn len(&self) -> u64 {
        self.size
    }

    pub fn is_file(&self) -> bool {
        self.file_type == FileType::File
    }

    pub fn is_dir(&self) -> bool {
        self.file_type == FileType::Directory
    }

    /// Returns the modification time. It is an error for a file of an image.
    pub fn modified(&self) -> io::Result<SystemTime> {
        self.modified.ok_or_else(|| io::ErrorKind::Unsupported.into())
    }
}

impl From<fs::Metadata> for FileMetadata {
    fn from(metadata: fs::Metadata) -> Self {
        let file_type = match metadata.file_type() {
            file_type if file_type.is_file() => FileType::File,
            file_type if file_type.is_dir() => FileType::Directory,
            file_type if file_type.is_symlink() => FileType::Symlink,
            _ => FileType::Special,
        };
        let lacks_execute_permission = cfg_select! {
            unix => std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 == 0,
            _ => false,
        };
        let (size, modified) = (metadata.len(), metadata.modified().ok());
        Self { file_type, size, modified, lacks_execute_permission }
    }
}

impl From<ImageEntry<'_>> for FileMetadata {
    fn from(entry: ImageEntry<'_>) -> Self {
        let (file_type, size) = match entry {
            ImageEntry::File { size, .. } => (FileType::File, size),
            ImageEntry::Directory => (FileType::Directory, 0),
            ImageEntry::Symlink(_) => (FileType::Symlink, 0),
            ImageEntry::Special => (FileType::Special, 0),
        };
        Self { file_type, size, modified: None, lacks_execute_permission: false }
    }
}

/// The file system of a host. Except for the live machine, the caller resolves every directory of a
/// `path` argument first, so that no symlink leads outside.
#[derive(Clone, Debug)]
pub(super) enum Storage {
    /// The live machine.
    Local,
    Directory(PathBuf),
    Image(Arc<dyn ContainerImage>),
}

impl Storage {
    pub(super) fn to_native_path(&self, path: &HostPath) -> io::Result<PathBuf> {
        match self {
            Self::Local => Ok(path.to_path_buf()),
            Self::Directory(root) => {
                let relative_path = match path.is_windows() {
                    true => path.as_str().get(3..).unwrap_or_default().replace('\\', "/"),
                    false => path.as_str()[1..].to_owned(),
                };
                Ok(root.join(text::to_os(&relative_path)))
            }
            Self::Image(_) => {
                Err(io::Error::new(io::ErrorKind::Unsupported, "it is inside a saved image"))
            }
        }
    }

    /// Reads the metadata of `path`, or of its target on the live machine.
    pub(super) fn read_metadata(&self, path: &HostPath) -> io::Result<FileMetadata> {
        match self {
            Self::Image(image) => image.get_entry(path).map(Into::into),
            _ => fs::metadata(self.to_native_path(path)?).map(Into::into),
        }
    }

    /// Returns the target of `path`, or `None` if it exists and is not a symlink.
    pub(super) fn read_symlink(&self, path: &HostPath) -> io::Result<Option<String>> {
        if let Self::Image(image) = self {
            let ImageEntry::Symlink(target) = image.get_entry(path)? else { return Ok(None) };
            return Ok(Some(target.to_owned()));
        }
        let native_path = self.to_native_path(path)?;
        let is_symlink = fs::symlink_metadata(&native_path)?.is_symlink();
        is_symlink.then(|| fs::read_link(native_path).map(text::from_os)).transpose()
    }

    pub(super) fn list_directory(&self, path: &HostPath) -> io::Result<Vec<String>> {
        if let Self::Image(image) = self {
            return image.list_directory(path);
        }
        let get_name =
            |entry: fs::DirEntry| entry.file_name().into_string().unwrap_or_else(text::from_os);
        fs::read_dir(self.to_native_path(path)?)?.map(|entry| entry.map(get_name)).collect()
    }

    /// Opens the regular file `path`. A pipe or device is an error, since reading it could block.
    pub(super) fn open_file(&self, path: &HostPath) -> io::Result<InputFile> {
        let create_type_error = || io::Error::other("not a regular file");
        if let Self::Image(image) = self {
            let ImageEntry::File { contents, .. } = image.get_entry(path)? else {
                return Err(create_type_error());
            };
            let cause = "it is a sparse file, or a large data file in a compressed layer";
            return contents.cloned().map(Into::into).ok_or_else(|| io::Error::other(cause));
        }
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(
            &mut options,
            libc::O_NONBLOCK | libc::O_NOCTTY,
        );
        let file = options.read(true).open(self.to_native_path(path)?)?;
        let metadata = file.metadata()?;
        let size = Some(metadata.len());
        metadata.is_file().then_some(InputFile::Native { file, size }).ok_or_else(create_type_error)
    }
}
