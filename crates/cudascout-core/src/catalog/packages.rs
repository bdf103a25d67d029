//! Toolkit components, libraries and compilers, from `wheels.tsv` and `conda-forge.tsv`.

use super::{PackageSource, get_platform_name, iter_named_rows, split_list};
use crate::{Version, platform::Platform};

const WHEELS: &str = include_str!("../../data/catalog/wheels.tsv");
const CONDA_FORGE: &str = include_str!("../../data/catalog/conda-forge.tsv");

/// One release of a package for one platform.
#[derive(Clone, Debug)]
pub struct CatalogPackage {
    pub source: PackageSource,
    pub name: &'static str,
    pub version: Version,
    /// The exact version, such as `13.5.79.post1`.
    pub version_text: &'static str,
    /// The build string of a conda package.
    pub build: Option<&'static str>,
    /// In bytes. For a conda package, it includes the dependencies that have no row.
    pub download_size: u64,
    pub min_glibc: Option<Version>,
    pub license: &'static str,
    cuda_cell: &'static str,
    dependencies_cell: &'static str,
}

impl CatalogPackage {
    /// Iterates over the CUDA releases that it belongs to. A major version means all its releases.
    pub fn iter_cuda_versions(&self) -> impl Iterator<Item = Version> + use<> {
        split_list(self.cuda_cell, ',').filter_map(Version::leading)
    }

    pub fn is_for_cuda(&self, cuda: &Version) -> bool {
        self.iter_cuda_versions().any(|version| version.agrees_with(cuda))
    }

    /// Iterates over the names of the packages of the same source that it depends on.
    pub fn iter_dependencies(&self) -> impl Iterator<Item = &'static str> + use<> {
        split_list(self.dependencies_cell, ' ')
    }
}

/// Iterates over the releases of the package `name` in `source` for `platform`, newest first.
pub fn iter_packages(
    source: PackageSource,
    name: &str,
    platform: Platform,
) -> impl Iterator<Item = CatalogPackage> + use<> {
    let table = if source == PackageSource::CondaForge { CONDA_FORGE } else { WHEELS };
    let platform_name = get_platform_name(platform);
    iter_named_rows(table, name).filter_map(move |cells| {
        let [name, version_text, build, cuda_cell, files, dependencies_cell, license] = cells;
        // A file is `PLATFORM:SIZE`, and on Linux `PLATFORM:SIZE:GLIBC`.
        let file = files.split(' ').find(|file| file.starts_with(platform_name))?;
        let mut fields = file.split(':').skip(1);
        Some(CatalogPackage {
            source,
            name,
            version: Version::leading(version_text)?,
            version_text,
            build: (build != "-").then_some(build),
            download_size: fields.next()?.parse().ok()?,
            min_glibc: fields.next().and_then(Version::leading),
            license,
            cuda_cell,
            dependencies_cell,
        })
    })
}

/// Finds the newest release of NVIDIA's wheel `name` whose version `accepts` allows.
pub fn find_default_wheel(
    name: &str,
    accepts: impl Fn(&str) -> bool,
    platform: Platform,
) -> Option<CatalogPackage> {
    iter_packages(PackageSource::Pypi, name, platform).find(|wheel| accepts(wheel.version_text))
}

/// Whether NVIDIA's wheel `name` is published for a later CUDA release, but not for `cuda`. The
/// catalog lists every release only from CUDA 12 on.
pub(crate) fn skips_release(name: &str, cuda: &Version, platform: Platform) -> bool {
    let iter_wheels = || iter_packages(PackageSource::Pypi, name, platform);
    cuda.major() >= 12
        && !iter_wheels().any(|wheel| wheel.is_for_cuda(cuda))
        && iter_wheels().any(|wheel| wheel.iter_cuda_versions().any(|other| other > *cuda))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        platform::{Cpu, Os},
        tables,
    };

    #[test]
    fn parses_every_row_newest_first() {
        let platform = Platform { os: Os::Linux, cpu: Some(Cpu::X86_64) };
        for (source, table) in
            [(PackageSource::Pypi, WHEELS), (PackageSource::CondaForge, CONDA_FORGE)]
        {
            let rows = tables::iter_rows::<5>(table).filter(|row| row[4].contains("linux-x86_64"));
            let names = Vec::from_iter(rows.map(|row| row[0]));
            for group in names.chunk_by(|left, right| left == right) {
                let packages = Vec::from_iter(iter_packages(source, group[0], platform));
                assert_eq!(packages.len(), group.len(), "{}", group[0]);
                assert!(packages.is_sorted_by(|left, right| left.version >= right.version));
            }
        }
    }
}
