//! The rules of this crate. Each doc comment is the rule's text in the rule reference.

cudascout_core::declare_rules! {
    /// A toolkit is installed, but the build tool does not search its directory. CMake fails with
    /// "No CMAKE_CUDA_COMPILER could be found", torch with "CUDA_HOME environment variable is not
    /// set", and a shell with "nvcc: command not found".
    BUILD_TOOL_FINDS_NO_NVCC {
        id: "build-tool-finds-no-nvcc",
        code: ToolkitNotFound,
        impact: Compile,
        example: "CMake would find no nvcc, although CUDA 12.8 at /usr/local/cuda-12.8 is installed",
    }

    /// A build setting such as `CUDAToolkit_ROOT`, or `NVCC` in a Makefile, names a path that
    /// contains no CUDA toolkit.
    BUILD_SETTING_NAMES_NO_TOOLKIT {
        id: "build-setting-names-no-toolkit",
        code: HintInvalid,
        impact: Compile,
        example: "CUDAToolkit_ROOT is /opt/cuda, which contains no CUDA toolkit",
    }

    /// A build setting names a different CUDA release than the compiler. The build then mixes the
    /// headers or libraries of two toolkits, or ignores the setting.
    BUILD_SETTING_NAMES_OTHER_TOOLKIT {
        id: "build-setting-names-other-toolkit",
        code: ToolkitMixed,
        impact: Compile,
        example: "CUDAToolkit_ROOT is CUDA 11.8, but the compiler is CUDA 12.8, from CMAKE_CUDA_COMPILER",
    }

    /// The build uses NVIDIA's wheels directly. They have no `libcudart.so` symlink, so it fails
    /// with "cannot find -lcudart" or "Could NOT find CUDAToolkit (missing: CUDA_CUDART)".
    /// `cudascout run` creates the symlinks.
    BUILD_WHEELS_WITHOUT_PREFIX {
        id: "build-wheels-without-prefix",
        code: ToolkitIncomplete,
        impact: Link,
        example: "this build cannot use NVIDIA's wheels directly: they have no libcudart.so symlink",
    }

    /// A required library is installed outside the toolkit and the system directories, and no
    /// setting names its directory. The project's search fails, for example with "Could NOT find
    /// CUDNN".
    BUILD_LIBRARY_OUTSIDE_SEARCH_PATH {
        id: "build-library-outside-search-path",
        code: LibraryNotFound,
        impact: Compile,
        example: "cuDNN 9.8.0 is outside the build's search path, and no setting names its directory",
    }

    /// A required library has no unversioned `libNAME.so` or `NAME.lib`, as in a wheel. A search by
    /// name fails, for example with "Could NOT find CUDNN" or "cannot find -lcudnn".
    BUILD_LIBRARY_LINK_NAME_MISSING {
        id: "build-library-link-name-missing",
        code: LibraryNotFound,
        impact: Link,
        example: "a search for libcudnn.so would not find cuDNN 9.8.0",
    }

    /// The selected copy of a library has no unversioned `libNAME.so`, but another copy has one. A
    /// search by name can link that other version.
    BUILD_LIBRARY_SHADOWED {
        id: "build-library-shadowed",
        code: LibraryShadowed,
        impact: Link,
        example: "a search for libcudnn.so can find cuDNN 8.9.7 instead of cuDNN 9.8.0",
    }

    /// An architecture list is not in the syntax of its build tool, such as `7.5` for CMake or `75`
    /// for torch. The build fails, for example with "Unsupported gpu architecture" or "Unknown CUDA
    /// arch".
    BUILD_ARCH_LIST_MALFORMED {
        id: "build-arch-list-malformed",
        code: ArchInvalid,
        impact: Compile,
        example: "CMAKE_CUDA_ARCHITECTURES: CMake expects numbers such as 75 or 86-real, separated by `;`, not `7.5`",
    }

    /// The build detects the architecture of the local GPU, but the machine has none, as in `docker
    /// build`. torch fails with "IndexError: list index out of range". Other tools fail or build
    /// for nvcc's default architecture.
    BUILD_ARCH_NOT_DETECTABLE {
        id: "build-arch-not-detectable",
        code: ArchUnspecified,
        impact: Compile,
        example: "TORCH_CUDA_ARCH_LIST is not set, and this machine has no GPU to detect",
    }

    /// The GPU is newer than the toolkit, and no architecture list is set. A project that detects
    /// the GPU fails with "Unsupported gpu architecture".
    BUILD_DETECTED_GPU_UNSUPPORTED {
        id: "build-detected-gpu-unsupported",
        code: ArchUnsupported,
        impact: Compile,
        example: "CUDA 11.7 is older than GeForce RTX 4090 (8.9), and builds for 8.6 instead",
    }

    /// `CMAKE_CUDA_COMPILER` or `CUDACXX` names a directory. CMake requires the path of nvcc.
    CMAKE_COMPILER_IS_DIRECTORY {
        id: "cmake-compiler-is-directory",
        code: HintInvalid,
        impact: Compile,
        example: "CMAKE_CUDA_COMPILER is the directory /usr/local/cuda, but CMake requires the path of nvcc",
    }

    /// FindCUDAToolkit searches a conda environment for `libcudart.so` before the compiler's
    /// directories, and finds that of another CUDA release.
    CMAKE_FINDS_OTHER_RUNTIME {
        id: "cmake-finds-other-runtime",
        code: ToolkitMixed,
        impact: Link,
        example: "FindCUDAToolkit would combine nvcc 12.8 with the runtime of CUDA 11.8",
    }

    /// The installed CMake does not support the value of `CMAKE_CUDA_ARCHITECTURES`. The setting
    /// needs 3.18, `all` and `all-major` 3.23, `native` 3.24, and the `f` suffix 3.31.10 or 4.0.2.
    CMAKE_TOO_OLD_FOR_ARCH_LIST {
        id: "cmake-too-old-for-arch-list",
        code: BuildToolTooOld,
        impact: Compile,
        example: "CMake 3.22 does not support CMAKE_CUDA_ARCHITECTURES=native; that needs 3.24",
    }

    /// The command changes the compiler of a configured build directory. CMake before 4.0 then
    /// deletes the cache ("You have changed variables that require your cache to be deleted"), and
    /// may drop the other `-D` settings.
    CMAKE_DISCARDS_CACHE_ENTRIES {
        id: "cmake-discards-cache-entries",
        code: BuildToolTooOld,
        impact: Compile,
        example: "when CMAKE_CUDA_COMPILER changes, CMake 3.28 deletes the cache and may drop the other -D settings",
    }

    /// FindCUDAToolkit of CMake 3.25.0 and 3.25.1 fails without libnvToolsExt, which CUDA 12.9
    /// removed.
    CMAKE_REQUIRES_NVTX_LIBRARY {
        id: "cmake-requires-nvtx-library",
        code: BuildToolTooOld,
        impact: Compile,
        example: "FindCUDAToolkit of CMake 3.25.1 fails, because CUDA 13.0 at /usr/local/cuda-13.0 has no libnvToolsExt",
    }

    /// `CMakeLists.txt` requires a library of the toolkit that is not installed. CMake fails with
    /// "links to CUDA::NAME but the target was not found".
    CMAKE_REQUIRED_LIBRARY_MISSING {
        id: "cmake-required-library-missing",
        code: LibraryNotFound,
        impact: Compile,
        example: "CMakeLists.txt:4 requires cuFFT, which CUDA 13.0 at /usr/local/cuda-13.0 does not have",
    }

    /// `find_package(CUDAToolkit VERSION REQUIRED)` does not accept the toolkit's version. CMake
    /// fails with "Could NOT find CUDAToolkit: Found unsuitable version".
    CMAKE_REQUIRED_VERSION_MISMATCH {
        id: "cmake-required-version-mismatch",
        code: ToolkitNotFound,
        impact: Compile,
        example: "CMakeLists.txt:3 requires CUDA 13 or later, but CMake would find CUDA 12.8 at /usr/local/cuda-12.8",
    }

    /// The toolkit was upgraded or replaced after CMake configured the build directory. CMake does
    /// not detect the compiler again, so the project's version checks use the earlier release.
    CMAKE_TOOLKIT_CHANGED {
        id: "cmake-toolkit-changed",
        code: ToolkitMixed,
        impact: Compile,
        example: "/src/build was configured with CUDA 13.0, but its nvcc is now CUDA 13.5",
    }

    /// A Meson build directory was configured with another CUDA release. Meson then calls the nvcc on
    /// `PATH` with the headers and libraries of the earlier one.
    MESON_TOOLKIT_CHANGED {
        id: "meson-toolkit-changed",
        code: ToolkitMixed,
        impact: Compile,
        example: "build was configured with CUDA 12.9, but its nvcc is now CUDA 13.5",
    }

    /// A Python extension is compiled with the store's GCC, whose libstdc++ is newer than the system's. Its
    /// import can fail with "version `GLIBCXX_3.4.32' not found" after that of NumPy or torch.
    RUN_COMPILER_NEWER_THAN_LIBSTDCXX {
        id: "run-compiler-newer-than-libstdcxx",
        code: HostCompilerUnsupported,
        impact: Load,
        example: "gcc 14.4.0 is newer than the system's libstdc++, so a Python extension may fail to import",
    }

    /// The configure step succeeded, but did not find CUDA or a CUDA library that the project would
    /// use. The project is built without the features that depend on it.
    CMAKE_CONFIGURED_WITHOUT_COMPONENT {
        id: "cmake-configured-without-component",
        code: LibraryNotFound,
        impact: Performance,
        example: "the configure step did not find cuTENSOR, and the project is built without it",
    }

    /// The `config.log` of a `configure` script shows a failed search for a CUDA library that is not
    /// installed. The script fails, or the project is built without the features that depend on it.
    AUTOCONF_COMPONENT_NOT_FOUND {
        id: "autoconf-component-not-found",
        code: LibraryNotFound,
        impact: Performance,
        example: "configure did not find cuBLAS, which is not installed",
    }

    /// CMake rejects the preset: it does not exist, is hidden or disabled, or its file is invalid.
    CMAKE_PRESET_INVALID {
        id: "cmake-preset-invalid",
        code: HintInvalid,
        impact: Compile,
        example: "CMake rejects --preset gpu: the preset `gpu` names no configure preset",
    }

    /// The schema version or `cmakeMinimumRequired` of a presets file needs a newer CMake than the
    /// installed one.
    CMAKE_TOO_OLD_FOR_PRESET {
        id: "cmake-too-old-for-preset",
        code: BuildToolTooOld,
        impact: Compile,
        example: "CMake rejects --preset gpu: /src/CMakePresets.json (version 6) needs CMake 3.25 or later, not 3.22",
    }

    /// clang includes a cuRAND header in every CUDA file, and the toolkit has no cuRAND. Compiling
    /// fails with "'curand_mtgp32_kernel.h' file not found".
    CLANG_CURAND_HEADER_MISSING {
        id: "clang-curand-header-missing",
        code: LibraryHeadersMissing,
        impact: Compile,
        example: "clang needs cuRAND's curand_mtgp32_kernel.h for every CUDA file, and CUDA 12.8 at /usr/local/cuda-12.8 does not have it",
    }

    /// Visual Studio takes the toolkit from the `cuda=` toolset, or else from the newest MSBuild
    /// files that it has. That is a different release than the selected toolkit.
    VISUAL_STUDIO_USES_OTHER_TOOLKIT {
        id: "visual-studio-uses-other-toolkit",
        code: ToolkitMixed,
        impact: Compile,
        example: "Visual Studio would compile with CUDA 12.8, not with CUDA 11.8 at C:\\CUDA\\v11.8",
    }

    /// A library that `-l` names is installed, but no directory that the linker searches contains
    /// its `.so` or `.a` file. Linking fails with "cannot find -lNAME".
    NVCC_LIBRARY_NOT_LINKABLE {
        id: "nvcc-library-not-linkable",
        code: LibraryNotFound,
        impact: Link,
        example: "-lcudnn would not find cuDNN 9.8.0 (\"cannot find -lcudnn\")",
    }

    /// A file that nvcc's `--options-file` names does not exist, or includes itself.
    NVCC_OPTIONS_FILE_INVALID {
        id: "nvcc-options-file-invalid",
        code: HintInvalid,
        impact: Compile,
        example: "nvcc rejects --options-file /src/flags.rsp: it does not exist",
    }

    /// `CUDA_COMPUTE_CAP` is not one number such as `80`, so the build script of a kernel crate
    /// such as candle-kernels fails.
    CARGO_COMPUTE_CAP_MALFORMED {
        id: "cargo-compute-cap-malformed",
        code: ArchInvalid,
        impact: Compile,
        example: "CUDA_COMPUTE_CAP: the kernels' build script requires one number such as 80, not `8.6`",
    }

    /// ONNX Runtime's build script gets CUDA options, but not `--use_cuda`, so it builds no
    /// CUDAExecutionProvider.
    ONNXRUNTIME_CUDA_DISABLED {
        id: "onnxruntime-cuda-disabled",
        code: FrameworkCpuOnly,
        impact: Performance,
        example: "without --use_cuda, ONNX Runtime is built only for the CPU",
    }

    /// ONNX Runtime's build script does not search for a toolkit. It fails without `--cuda_home` or
    /// `CUDA_HOME`.
    ONNXRUNTIME_CUDA_HOME_UNSET {
        id: "onnxruntime-cuda-home-unset",
        code: ToolkitNotFound,
        impact: Compile,
        example: "the script does not search for CUDA: it needs --cuda_home or CUDA_HOME",
    }

    /// On Linux, ONNX Runtime's build script does not search for cuDNN. It fails without
    /// `--cudnn_home` or `CUDNN_HOME`.
    ONNXRUNTIME_CUDNN_HOME_UNSET {
        id: "onnxruntime-cudnn-home-unset",
        code: LibraryNotFound,
        impact: Compile,
        example: "the script does not search for cuDNN: it needs --cudnn_home or CUDNN_HOME",
    }

    /// `--cuda_version` differs from the toolkit. Without Visual Studio the option selects no
    /// toolkit, so the output is labelled with the wrong CUDA version.
    ONNXRUNTIME_CUDA_VERSION_MISMATCH {
        id: "onnxruntime-cuda-version-mismatch",
        code: ToolkitMixed,
        impact: Compile,
        example: "--cuda_version is 11.8, but the toolkit is CUDA 12.8 at /usr/local/cuda-12.8",
    }

    /// The toolkit has a different major version than the CUDA of the installed torch. The build
    /// fails with "The detected CUDA version mismatches the version that was used to compile
    /// PyTorch".
    TORCH_EXTENSION_CUDA_MISMATCH {
        id: "torch-extension-cuda-mismatch",
        code: FrameworkCudaMismatch,
        impact: Compile,
        example: "torch is built for CUDA 12.8, and cannot build extensions with CUDA 13.0 (\"mismatches the version that was used to compile PyTorch\")",
    }

    /// The installed torch is built without CUDA. The build of a CUDA extension fails with
    /// "CUDA_HOME environment variable is not set", even if it is set.
    TORCH_EXTENSION_CPU_ONLY_TORCH {
        id: "torch-extension-cpu-only-torch",
        code: FrameworkCpuOnly,
        impact: Compile,
        example: "the installed torch is built without CUDA, so it cannot build a CUDA extension",
    }

    /// `setup.py` reads `FORCE_CUDA`, which is not set, and the machine has no GPU. Such projects
    /// build only their CPU code, and fail later on a GPU.
    TORCH_EXTENSION_FORCE_CUDA_UNSET {
        id: "torch-extension-force-cuda-unset",
        code: FrameworkCpuOnly,
        impact: Launch,
        example: "this machine has no GPU, so setup.py may omit the CUDA code unless FORCE_CUDA is 1",
    }

    /// Without `--no-build-isolation`, pip installs a separate torch for the build. Its CUDA
    /// version may differ from that of the toolkit.
    TORCH_EXTENSION_ISOLATED_BUILD {
        id: "torch-extension-isolated-build",
        code: FrameworkCudaMismatch,
        impact: Compile,
        example: "the isolated build installs a separate torch, and fails unless that is built for CUDA 12",
    }

    /// `TORCH_CUDA_ARCH_LIST` has a leading, trailing or repeated separator. torch fails with
    /// "Unknown CUDA arch () or GPU not supported".
    TORCH_ARCH_LIST_EMPTY_ENTRY {
        id: "torch-arch-list-empty-entry",
        code: ArchInvalid,
        impact: Compile,
        example: "TORCH_CUDA_ARCH_LIST has an extra space or `;`, which torch rejects (\"Unknown CUDA arch\")",
    }

    /// `TORCH_CUDA_ARCH_LIST` is `All`, `Common` or `Auto`. Only torch's own CMake build accepts
    /// these. The build of an extension fails with "Unknown CUDA arch".
    TORCH_ARCH_LIST_CMAKE_KEYWORD {
        id: "torch-arch-list-cmake-keyword",
        code: ArchInvalid,
        impact: Compile,
        example: "TORCH_CUDA_ARCH_LIST=All: an extension's build fails with \"Unknown CUDA arch (All) or GPU not supported\"",
    }

    /// A project file is unreadable or too large, or has CUDA settings that only the build tool can
    /// evaluate. Problems in it are not reported.
    BUILD_FILE_NOT_CHECKED {
        id: "build-file-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "/src/build.rs was not checked: it calls nvcc, and Rust code is not evaluated",
    }

    /// The effective value of a build setting or preset cannot be determined without running the
    /// build tool.
    BUILD_SETTING_NOT_CHECKED {
        id: "build-setting-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "`CUDA_HOME=$(PREFIX)` was not checked: only make can expand its value",
    }

    /// The command was checked against a snapshot, which contains no project files.
    SNAPSHOT_PROJECT_NOT_CHECKED {
        id: "snapshot-project-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "the project was not checked: a snapshot contains no project files",
    }

    /// Part of a shell script needs a shell to evaluate it, such as a variable expansion, a loop or
    /// a subshell.
    SHELL_SCRIPT_NOT_CHECKED {
        id: "shell-script-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "`nvcc *.cu` was not checked: only a shell can expand its arguments",
    }

    /// The command is not a supported build command, so only the environment is checked.
    UNKNOWN_COMMAND_NOT_CHECKED {
        id: "unknown-command-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "the command `bazel` was not checked: its build settings are not known, so only the environment is checked",
    }

    /// The command builds in a container or on another machine, where the installed software is
    /// unknown.
    REMOTE_COMMAND_NOT_CHECKED {
        id: "remote-command-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "the command that docker starts was not checked: it runs in a container or on another machine; run `cudascout check` there",
    }

    /// A build under `run` asked nvcc for an architecture that the toolkit does not support. The
    /// wrapper removed it, and added the target GPUs if the remaining list did not cover them.
    RUN_ARCH_REMOVED {
        id: "run-arch-removed",
        code: ArchUnsupported,
        impact: Launch,
        example: "removed compute_53 and compute_60 from nvcc's arguments: not supported by this CUDA toolkit",
    }

    /// The command of `run` built a PyTorch extension without calling nvcc. Its `setup.py` tests
    /// `torch.cuda.is_available()`, and the machine has no GPU.
    RUN_EXTENSION_WITHOUT_CUDA {
        id: "run-extension-without-cuda",
        code: FrameworkCpuOnly,
        impact: Launch,
        example: "the build compiled no CUDA code, so the extension may be CPU-only",
    }

    /// The command of `run` succeeded, but a target GPU can run none of the CUDA code that it
    /// compiled or reused. The project has its own architecture list, or its build directory keeps
    /// the objects of an earlier build.
    RUN_OUTPUT_MISSING_GPU {
        id: "run-output-missing-gpu",
        code: ArchNotBuilt,
        impact: Launch,
        example: "the build has no code that H100 (9.0) can run, only sm_75",
    }

    /// The command of `run` compiled CUDA code without the wrapper, and the output was deleted or
    /// could not be read in time.
    RUN_OUTPUT_NOT_CHECKED {
        id: "run-output-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "the compiled architectures were not checked: /tmp/k.o cannot be read, and the build called /usr/local/cuda/bin/nvcc by its path",
    }
}
