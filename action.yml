name: Set up CUDA with cudascout
description: Installs the CUDA set in cudascout.lock, caches it, and exports the build environment.

inputs:
  working-directory:
    description: The directory with cudascout.lock, or one below it.
    default: "."
  cache:
    description: Whether to use the Actions cache, true or false.
    default: "true"
  export-environment:
    description: Whether to export the variables of `cudascout env` to later steps, true or false.
    default: "true"

outputs:
  toolkit:
    description: The root directory of the CUDA toolkit.
    value: ${{ steps.install.outputs.toolkit }}
  cache-hit:
    description: Whether the CUDA set was restored from the cache.
    value: ${{ steps.restore-store.outputs.cache-hit == 'true' }}

runs:
  using: composite
  # Inputs reach a script only as environment variables, so the shell never evaluates them.
  steps:
    - name: Locate the lock file
      id: prepare
      shell: bash
      env:
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
        USE_CACHE: ${{ inputs.cache }}
        EXPORT_ENVIRONMENT: ${{ inputs.export-environment }}
      run: |
        for value in "$USE_CACHE" "$EXPORT_ENVIRONMENT"; do
          if [[ ${value,,} != true && ${value,,} != false ]]; then
            printf 'error: cache and export-environment must be true or false, not %q\n' "$value" >&2
            exit 1
          fi
        done
        cd -- "$WORKING_DIRECTORY"
        until [[ -f cudascout.lock ]]; do
          if [[ . -ef .. ]]; then
            printf 'error: no cudascout.lock in or above %q; run "cudascout install" and commit it\n' "$WORKING_DIRECTORY" >&2
            exit 1
          fi
          cd ..
        done
        store=${CUDASCOUT_HOME:-$RUNNER_TEMP/cudascout/store}
        echo "CUDASCOUT_HOME=$store" >>"$GITHUB_ENV"
        {
          echo "store=$store"
          echo "lock-hash=$(sha256sum <cudascout.lock | cut -c-32)"
          if ! command -v cudascout >/dev/null; then
            cd -- "$GITHUB_ACTION_PATH"
            echo "source-hash=$(find Cargo.* crates -type f -print0 | sort -z | xargs -0 cat | sha256sum | cut -c-32)"
          fi
        } >>"$GITHUB_OUTPUT"

    - name: Cache the program
      if: steps.prepare.outputs.source-hash != '' && inputs.cache == 'true'
      uses: actions/cache@v6
      with:
        path: ${{ runner.temp }}/cudascout/bin
        key: cudascout-program-${{ runner.os }}-${{ runner.arch }}-${{ steps.prepare.outputs.source-hash }}

    - name: Build the program
      if: steps.prepare.outputs.source-hash != ''
      shell: bash
      run: |
        root=$RUNNER_TEMP/cudascout
        # The cache may be from an image with a newer glibc. The project's Rust may be older.
        if ! "$root/bin/cudascout" --version 2>/dev/null; then
          cd -- "$GITHUB_ACTION_PATH"
          cargo install --locked --force --path crates/cudascout-cli --root "$root" --target-dir "$root/target"
        fi
        echo "$root/bin" >>"$GITHUB_PATH"

    - name: Restore the CUDA set
      id: restore-store
      if: inputs.cache == 'true'
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.prepare.outputs.store }}
        key: cudascout-store-${{ runner.os }}-${{ runner.arch }}-${{ steps.prepare.outputs.lock-hash }}

    - name: Install the CUDA set
      id: install
      shell: bash
      env:
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: |
        cd -- "$WORKING_DIRECTORY"
        cudascout install --locked
        toolkit=$(cudascout find toolkit)
        echo "toolkit=$toolkit" >>"$GITHUB_OUTPUT"

    # Saved here and not after the job, so that a failed build does not repeat the download.
    - name: Save the CUDA set
      if: inputs.cache == 'true' && steps.restore-store.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.prepare.outputs.store }}
        key: ${{ steps.restore-store.outputs.cache-primary-key }}

    - name: Export the build environment
      if: inputs.export-environment == 'true'
      shell: bash
      env:
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: |
        cd -- "$WORKING_DIRECTORY"
        cudascout env --format github >>"$GITHUB_ENV"
