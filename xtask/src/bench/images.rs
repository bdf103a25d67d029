//! `inspect`, on a saved image whose two layers are NVIDIA's wheels and conda packages.

use std::{path::Path, process::Command};

use anyhow::Result;
use xtask::packages::{CONDA_12, CUDA_13};

use super::{Case, OUTPUT_DIRECTORY, create_scratch_directory, get_release_program};

/// Saves the environments `$1` and `$2` as the layers of the directory `image`, through the filter `$3`.
const SAVE_LAYERS: &str = r#"
mkdir image
tar -C "$1" --transform 's,^\.,opt/venv,S' -c . | $3 > image/wheels.tar &
tar -C "$2" --transform 's,^\.,opt/conda,S' -c . | $3 > image/conda.tar
wait $!
echo '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/opt/venv/bin"]}}' > image/config.json
echo '[{"Config":"config.json","Layers":["conda.tar","wheels.tar"]}]' > image/manifest.json
"#;

/// An uncompressed archive, as `docker save` writes it. `tar` extracts only the layer files.
pub fn create_archive_cases() -> Result<Vec<Case>> {
    let directory = &create_scratch_directory()?;
    save_layers(directory, "cat")?;
    let script = "cd image; tar --remove-files -cf ../image.tar *";
    xtask::run_checked(&mut create_script(directory, script))?;
    let gigabytes = directory.join("image.tar").metadata()?.len() as f64 / 1e9;
    let description = format!("a saved image of {gigabytes:.1} GB");
    Ok(vec![create_case(directory, &description, "image.tar", "tar -C $1 -xf image.tar")?])
}

/// The same layers, compressed as in a registry.
pub fn create_gzip_cases() -> Result<Vec<Case>> {
    let directory = &create_scratch_directory()?;
    save_layers(directory, "gzip -1")?;
    let script = "tar -C $1 -xzf image/conda.tar; tar -C $1 -xzf image/wheels.tar";
    Ok(vec![create_case(directory, "that image with gzip layers", "image", script)?])
}

fn create_script(directory: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.current_dir(directory).args(["-ec", script, "sh"]);
    command
}

fn save_layers(directory: &Path, filter: &str) -> Result<()> {
    let mut command = create_script(directory, SAVE_LAYERS);
    xtask::run_checked(command.arg(CUDA_13.get_path()).arg(CONDA_12.get_path()).arg(filter))?;
    Ok(())
}

/// `unpack_script` extracts the image at `path` to the directory `$1`.
fn create_case(
    directory: &Path,
    description: &str,
    path: &str,
    unpack_script: &str,
) -> Result<Case> {
    let mut command = Command::new(get_release_program()?);
    command.current_dir(directory).env("TMPDIR", directory);
    command.args(["inspect", path, "--gpu", "T4", "--driver", "580"]);
    let mut baseline = create_script(directory, &format!("mkdir $1; {unpack_script}"));
    baseline.arg(OUTPUT_DIRECTORY);
    let name = format!("`inspect`, {description}");
    Ok(Case { name, command, baseline: Some(("`tar -x`", baseline)) })
}
