//! Images that skopeo writes, with the output of nvcc and NVIDIA's runtime library.

use xtask::packages::{CUDA_13, IMAGE_TOOLS};

use crate::support::{CommandOutput, Shell, inspect::get_cuda_13_root};

const CREATE_IMAGES: &str = r#"
mkdir -p lower/app lower/usr/lib upper/app
echo '__global__ void fill() {} int main() { fill<<<1, 1>>>(); }' > k.cu
"$CUDA/bin/nvcc" -arch=sm_75 -cubin k.cu -o lower/app/old.cubin
"$CUDA/bin/nvcc" -arch=sm_90 -cudart=none k.cu -L"$CUDA/lib" -l:libcudart.so.13 -o upper/app/k
cp "$CUDA/lib/libcudart.so.13" lower/usr/lib
touch upper/app/.wh.old.cubin
tar -C lower -cf lower.tar . && tar -C upper -cf upper.tar .
copy() { skopeo --insecure-policy --tmpdir . copy --quiet "$@"; }
copy tarball:lower.tar:upper.tar oci:oci:app
copy oci:oci docker-archive:docker.tar:app:1
copy oci:oci oci-archive:oci.tar
copy oci:oci dir:dir
for format in zstd zstd:chunked; do
  copy --dest-compress-format $format --dest-force-compress-format oci:oci oci:${format#*:}:app
done
gzip -k docker.tar && zstd -q docker.tar && xz -k docker.tar && bzip2 -k docker.tar
"#;

#[test]
fn reads_images_of_skopeo() {
    let shell = Shell::for_live_host()
        .with_path_prefix(CUDA_13.get_path().join("bin"))
        .with_path_prefix(IMAGE_TOOLS.get_path().join("bin"));
    let mut script = shell.create_command("sh");
    CommandOutput::from_command(
        script.env("CUDA", get_cuda_13_root()).args(["-ec", CREATE_IMAGES]),
    )
    .assert_exit_code(0);
    let compressed = ["docker.tar.gz", "docker.tar.zst", "docker.tar.xz", "docker.tar.bz2"];
    for path in
        ["oci", "docker.tar", "oci.tar", "dir", "zstd", "chunked"].into_iter().chain(compressed)
    {
        let run_inspect = |gpu, driver| {
            shell.run_json(&["inspect", path, "--strict", "--gpu", gpu, "--driver", driver])
        };
        let report = run_inspect("H100", "620").assert_exit_code(0);
        assert_eq!(report.get_verdicts("/app/k"), "native", "{path}");
        assert!(
            !report.assert_output_contains("/usr/lib/libcudart.so.13").stdout.contains("old.cubin")
        );
        assert_eq!(run_inspect("T4", "620").list_problems(), ["error arch-not-built"], "{path}");
        assert!(
            run_inspect("H100", "550").list_problems().contains(&"error driver-too-old".to_owned())
        );
        let report = shell.run_json(&["find", "cudart", "--root", path]).assert_exit_code(0);
        assert_eq!(report.parse_json()["path"], "/usr/lib/libcudart.so.13");
    }
}
