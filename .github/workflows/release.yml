# A version tag drafts a GitHub release with a wheel and an archive for each platform.
# Nothing is published to a registry.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - { name: linux-x86_64, runner: ubuntu-24.04 }
          - { name: linux-aarch64, runner: ubuntu-24.04-arm }
          - { name: windows-x86_64, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # glibc 2.17 is as old as the clusters that still run CUDA.
      - uses: PyO3/maturin-action@v1
        with:
          manylinux: "2014"
          rust-toolchain: "1.100"
          args: --release --out dist
      - name: Try the wheel on NVIDIA's runtime
        run: |
          python -m pip install dist/*.whl nvidia-cuda-runtime==13.5.76
          python -c "import cudascout; print(cudascout.load('cudart'))"
          test "$(cudascout arch --cuda 10.2 --gpu 2080ti)" = 75
          [ "$GITHUB_REF_TYPE" != tag ] || test "$(cudascout --version)" = "cudascout ${GITHUB_REF_NAME#v}"
      - name: Pack the program with its manual and completions
        env:
          NAME: cudascout-${{ matrix.name }}
        run: |
          python -m zipfile --extract dist/*.whl unpacked
          mkdir -p "$NAME/completions"
          install unpacked/*.data/scripts/cudascout* "$NAME"
          cp README.md LICENSE-* "$NAME"
          cudascout man "$NAME/man"
          cudascout schema >"$NAME/schema.json"
          for shell in bash fish powershell zsh; do
            cudascout completions "$shell" >"$NAME/completions/cudascout.$shell"
          done
          tar czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: |
            dist/*.whl
            *.tar.gz

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          mv dist/*.whl .
          sha256sum ./*.whl ./*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes ./*.whl ./*.tar.gz SHA256SUMS
