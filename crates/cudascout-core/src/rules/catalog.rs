//! The rules of this crate. The doc comment and example of each are its entry in the rule reference.

crate::declare_rules! {
    // Variables and flags. The subject is `Variable`.

    /// A variable or flag, such as `CUDA_HOME`, `CUDNN_PATH` or `--cuda`, names a path that does
    /// not exist, cannot be read, or does not contain the toolkit or library. cudascout does not
    /// replace an explicit choice with another installation.
    OVERRIDE_NOT_FOUND {
        id: "override-not-found", code: HintInvalid, impact: Load,
        example: "CUDA_HOME is /usr/local/cuda-11.8, which does not exist",
    }

    /// The value of a variable is not one plain path: for example, it contains quotes or a list of
    /// paths. Build tools use the value literally.
    OVERRIDE_MALFORMED {
        id: "override-malformed", code: HintInvalid, impact: Load,
        example: "CUDA_HOME is a list of paths: `/usr/local/cuda:/opt/cuda`",
    }

    /// A variable such as `CUDA_HOME` names a Python environment instead of the directory of the
    /// CUDA wheels in it. cudascout finds the wheels, but other tools look for `bin/nvcc` directly
    /// under that path.
    OVERRIDE_NAMES_ENVIRONMENT {
        id: "override-names-environment", code: HintInvalid, impact: Compile,
        example: "CUDA_HOME is /srv/venv, which has no bin/nvcc for other tools to find",
    }

    /// `CUDA_HOME`, `CUDA_PATH`, `CUDACXX` and the nvcc on `PATH` select different CUDA releases.
    /// CMake uses `PATH` and torch uses `CUDA_HOME`, so one build can mix two toolkits.
    TOOLKIT_SETTINGS_CONFLICT {
        id: "toolkit-settings-conflict", code: ToolkitMixed, impact: Compile,
        example: "CUDA_HOME is CUDA 12.4, but nvcc on PATH is CUDA 11.8",
    }

    // Toolkits. The subject is `Toolkit`, or `Machine` if none is installed.

    /// The selected toolkit is not the one that a build uses without `cudascout run`.
    TOOLKIT_NOT_DEFAULT {
        id: "toolkit-not-default", code: ToolkitMixed, impact: Compile,
        example: "CUDA 12.9 was selected, but a build without cudascout would use nvcc on PATH, CUDA 13.0",
    }

    /// No CUDA toolkit is installed or active. Builds fail with "nvcc: command not found" or "Could
    /// not find nvcc". Prebuilt Python packages do not need one.
    TOOLKIT_NOT_INSTALLED {
        id: "toolkit-not-installed", code: ToolkitNotFound, impact: Load,
        example: "no CUDA toolkit is installed",
    }

    /// No active toolkit has the version that `--cuda` or `--require` specifies.
    TOOLKIT_VERSION_NOT_FOUND {
        id: "toolkit-version-not-found", code: ToolkitNotFound, impact: Load,
        example: "no CUDA 12.4 is installed",
    }

    /// The selected toolkit is built for another CPU or operating system. Its programs fail with
    /// "Exec format error".
    TOOLKIT_WRONG_PLATFORM {
        id: "toolkit-wrong-platform", code: WrongPlatform, impact: Load,
        example: "CUDA 12.4 at /opt/cuda is built for linux-aarch64, but this machine is linux-x86_64",
    }

    /// The selected toolkit is missing nvcc, the runtime headers, libdevice or another part of the
    /// compiler. Builds fail with errors such as "cuda_runtime.h: No such file or directory".
    TOOLKIT_CANNOT_COMPILE {
        id: "toolkit-cannot-compile", code: ToolkitIncomplete, impact: Compile,
        example: "CUDA 12.4 at /opt/cuda cannot compile CUDA code: it lacks nvcc",
    }

    /// The toolkit has no CCCL headers. Plain kernels compile, but code that includes CUB, Thrust
    /// or `cuda_fp16.h` fails with "nv/target: No such file or directory".
    TOOLKIT_MISSING_CCCL {
        id: "toolkit-missing-cccl", code: ToolkitIncomplete, impact: Compile,
        example: "CUDA 13.0 at /opt/cuda lacks CCCL, which CUB, Thrust and cuda_fp16.h need",
    }

    /// nvcc, cicc, ptxas and the runtime headers are from different releases, usually after their
    /// packages were upgraded separately. Builds fail with "Unsupported .version" or "CUDA compiler
    /// and CUDA toolkit headers are incompatible".
    TOOLKIT_RELEASES_MIXED {
        id: "toolkit-releases-mixed", code: ToolkitMixed, impact: Compile,
        example: "/opt/cuda has nvcc 13.0 with cicc 13.2",
    }

    /// The toolkit's `bin` directory is not on `PATH`. Makefiles fail with "nvcc: command not
    /// found", and CMake with "No CMAKE_CUDA_COMPILER could be found".
    NVCC_NOT_ON_PATH {
        id: "nvcc-not-on-path", code: ToolkitIncomplete, impact: Compile,
        example: "nvcc is not on PATH, where makefiles and CMake's CUDA language look for it",
    }

    /// The nvcc of an installation that was not selected cannot run. This matters if it is first on
    /// `PATH`.
    UNSELECTED_NVCC_DAMAGED {
        id: "unselected-nvcc-damaged", code: ToolkitIncomplete, impact: Compile,
        example: "/usr/bin/nvcc does not work: it is an empty file",
    }

    /// The nvcc of an installation that was not selected is built for another CPU or operating
    /// system. It fails with "Exec format error".
    UNSELECTED_NVCC_WRONG_PLATFORM {
        id: "unselected-nvcc-wrong-platform", code: WrongPlatform, impact: Compile,
        example: "/opt/cuda/bin/nvcc does not work: it is built for linux-aarch64",
    }

    /// A toolkit of higher priority was skipped because it is built for another CPU or operating
    /// system.
    SKIPPED_TOOLKIT_WRONG_PLATFORM {
        id: "skipped-toolkit-wrong-platform", code: WrongPlatform, impact: Compile,
        example: "skipped CUDA 12.4 at /opt/cuda: it is built for linux-aarch64",
    }

    /// A toolkit of higher priority was skipped because it cannot compile CUDA code.
    SKIPPED_TOOLKIT_INCOMPLETE {
        id: "skipped-toolkit-incomplete", code: ToolkitIncomplete, impact: Compile,
        example: "skipped CUDA 12.4 at /opt/cuda: it lacks nvcc",
    }

    /// A toolkit of higher priority was skipped because it does not have the required version.
    SKIPPED_TOOLKIT_VERSION_MISMATCH {
        id: "skipped-toolkit-version-mismatch", code: ToolkitNotFound, impact: Compile,
        example: "skipped CUDA 11.8 at /opt/cuda: it is not the required version",
    }

    /// A toolkit of higher priority was skipped because a required library is built for another
    /// CUDA major version. Other tools still use the skipped toolkit.
    SKIPPED_TOOLKIT_LIBRARY_MISMATCH {
        id: "skipped-toolkit-library-mismatch", code: LibraryCudaMismatch, impact: Load,
        example: "skipped CUDA 13.0 at /opt/cuda: cuDNN is incompatible, because it is built for another CUDA",
    }

    /// A toolkit of higher priority was skipped because no usable copy of a required library goes
    /// with it.
    SKIPPED_TOOLKIT_LIBRARY_MISSING {
        id: "skipped-toolkit-library-missing", code: LibraryNotFound, impact: Compile,
        example: "skipped CUDA 12.4 at /opt/cuda: it lacks cuBLAS",
    }

    /// A toolkit of higher priority was skipped because torch is built for another CUDA major
    /// version. An extension build with it fails with "The detected CUDA version mismatches the
    /// version that was used to compile PyTorch".
    SKIPPED_TOOLKIT_TORCH_MISMATCH {
        id: "skipped-toolkit-torch-mismatch", code: FrameworkCudaMismatch, impact: Compile,
        example: "skipped CUDA 13.0 at /opt/cuda: torch was built for CUDA 12.8",
    }

    /// A toolkit of higher priority was skipped because it cannot compile for one of the GPUs.
    SKIPPED_TOOLKIT_GPU_UNSUPPORTED {
        id: "skipped-toolkit-gpu-unsupported", code: ArchUnsupported, impact: Compile,
        example: "skipped CUDA 13.0 at /opt/cuda: it cannot target Tesla V100",
    }

    /// A toolkit of higher priority was skipped because the driver does not support it.
    SKIPPED_TOOLKIT_TOO_NEW {
        id: "skipped-toolkit-too-new", code: DriverTooOld, impact: Launch,
        example: "skipped CUDA 13.0 at /opt/cuda: it is too new for the driver",
    }

    // Libraries and tools. The subject is `Component`.

    /// A required library is not installed, is only in an inactive environment, or belongs to
    /// another toolkit. CMake reports this as, for example, "Could NOT find CUDNN".
    LIBRARY_NOT_INSTALLED {
        id: "library-not-installed", code: LibraryNotFound, impact: Load,
        example: "cuDNN was not found",
    }

    /// The selected toolkit does not contain a required tool, header or static library.
    TOOLKIT_COMPONENT_MISSING {
        id: "toolkit-component-missing", code: ToolkitIncomplete, impact: Load,
        example: "CUDA 12.4 at /opt/cuda has no cuobjdump",
    }

    /// A tool or static library of the toolkit is empty, truncated, a broken symlink or otherwise
    /// unusable.
    TOOLKIT_COMPONENT_DAMAGED {
        id: "toolkit-component-damaged", code: ToolkitIncomplete, impact: Load,
        example: "/opt/cuda/bin/ptxas cannot be used: it is an empty file",
    }

    /// A shared library is empty, truncated, a broken symlink or not a binary. Programs fail with
    /// "file too short" or "invalid ELF header".
    LIBRARY_DAMAGED {
        id: "library-damaged", code: LibraryNotFound, impact: Load,
        example: "/usr/lib/libcudnn.so.9 cannot be used: it is an empty file",
    }

    /// The only copy of a library is built for another CPU or operating system. Programs fail with
    /// "cannot open shared object file" or "wrong ELF class".
    LIBRARY_WRONG_PLATFORM {
        id: "library-wrong-platform", code: WrongPlatform, impact: Load,
        example: "/opt/cudnn/lib/libcudnn.so.9 cannot be used: it is built for linux-aarch64",
    }

    /// No copy of a library has the version that `--require` specifies.
    LIBRARY_VERSION_UNSATISFIED {
        id: "library-version-unsatisfied", code: LibraryVersionMismatch, impact: Load,
        example: "cuDNN >=9 is required, but the installed version is 8.9.7",
    }

    /// A library is built for another CUDA version than the toolkit or the program that loads it.
    /// It needs the libraries of its own CUDA version at run time.
    LIBRARY_BUILT_FOR_OTHER_CUDA {
        id: "library-built-for-other-cuda", code: LibraryCudaMismatch, impact: Load,
        example: "cuDNN 9.1.0 is built for CUDA 11.8, but the toolkit is CUDA 12.4",
    }

    /// A library is installed without its headers. Builds fail with errors such as "cudnn.h: No
    /// such file or directory".
    LIBRARY_WITHOUT_HEADERS {
        id: "library-without-headers", code: LibraryHeadersMissing, impact: Compile,
        example: "cuDNN 9.1.0 has no cudnn.h with cudnn_version.h, which a build needs",
    }

    /// Only some headers of a library were copied. Builds fail with errors such as
    /// "cudnn_version.h: No such file or directory".
    LIBRARY_HEADERS_INCOMPLETE {
        id: "library-headers-incomplete", code: LibraryHeadersMissing, impact: Compile,
        example: "/usr/local/cuda/include has cudnn.h without cudnn_version.h",
    }

    /// The headers and the binary of a library are from different releases, so a build compiles
    /// against one version and links another.
    LIBRARY_HEADERS_MISMATCH {
        id: "library-headers-mismatch", code: LibraryVersionMismatch, impact: Compile,
        example: "cuDNN 9.1.0 has the headers of 8.9.7",
    }

    /// This cuDNN release has dropped the compute capability of a GPU. Calls fail with
    /// "CUDNN_STATUS_ARCH_MISMATCH" or "CUDNN_STATUS_EXECUTION_FAILED".
    CUDNN_GPU_UNSUPPORTED {
        id: "cudnn-gpu-unsupported", code: ArchUnsupported, impact: Launch,
        example: "cuDNN 9.12.0 does not support Tesla V100: it needs compute capability 7.5 or later",
    }

    /// The driver is older than the minimum in NVIDIA's support matrix for this cuDNN release.
    CUDNN_DRIVER_TOO_OLD {
        id: "cudnn-driver-too-old", code: DriverTooOld, impact: Launch,
        example: "cuDNN 9.1.0 requires driver 525.60.13 or newer, but the driver is 520.61.05",
    }

    /// This TensorRT release does not build engines for a GPU. It fails with "Target GPU SM is not
    /// supported by this TensorRT release".
    TENSORRT_GPU_UNSUPPORTED {
        id: "tensorrt-gpu-unsupported", code: ArchUnsupported, impact: Launch,
        example: "TensorRT 10.8.0 does not support Tesla V100, which needs 10.4 or earlier",
    }

    // Loading. The subject is the library: `Component` if cudascout knows it, else `File` with its file name.

    /// A program or library needs a shared library that is not installed. It fails with "cannot
    /// open shared object file: No such file or directory", or on Windows with "DLL load failed".
    DEPENDENCY_MISSING {
        id: "dependency-missing", code: LibraryNotFound, impact: Load,
        example: "app needs libcudnn.so.9, which is not installed",
    }

    /// A binary needs one major version of a library such as cuDNN, and only another is installed.
    /// It fails with "cannot open shared object file".
    DEPENDENCY_MAJOR_MISMATCH {
        id: "dependency-major-mismatch", code: LibraryVersionMismatch, impact: Load,
        example: "app needs libcudnn.so.8, but only libcudnn.so.9 is installed",
    }

    /// A binary needs the toolkit libraries of one CUDA major version, and only those of another
    /// are installed. It fails with "cannot open shared object file".
    DEPENDENCY_CUDA_MISMATCH {
        id: "dependency-cuda-mismatch", code: LibraryCudaMismatch, impact: Load,
        example: "app needs libcublas.so.12 of CUDA 12, but only libcublas.so.13 is installed",
    }

    /// The copy of a library that the loader finds is too old to define a symbol that a binary
    /// needs. It fails with "undefined symbol".
    DEPENDENCY_MISSING_SYMBOL {
        id: "dependency-missing-symbol", code: LibraryVersionMismatch, impact: Load,
        example: "app loads a libnvJitLink.so.12 that lacks __nvJitLinkAddData_12_4, which libcusparse.so.12 needs",
    }

    /// A library is installed in a directory that the loader does not search. Programs without a
    /// RUNPATH to it fail with "cannot open shared object file", or on Windows with "DLL load
    /// failed".
    LIBRARY_OUTSIDE_LOADER_PATH {
        id: "library-outside-loader-path", code: LibraryNotOnLoaderPath, impact: Load,
        example: "app needs libcublas.so.12, which is installed in /opt/cuda/lib64, not on LD_LIBRARY_PATH",
    }

    // Shadowing. The subject is `File`, with the path of the copy that should be used and is not.

    /// The loader finds an older, damaged or incompatible copy of a library before the correct one,
    /// usually through `LD_LIBRARY_PATH`. Programs fail with "undefined symbol" or a version error.
    LIBRARY_SHADOWED_AT_LOAD {
        id: "library-shadowed-at-load", code: LibraryShadowed, impact: Load,
        example: "app loads cuDNN 9.1.0 instead of cuDNN 9.10.2",
    }

    /// A variable or flag selects one copy of a library, but conda's compilers search the
    /// environment's `lib` first, so `-l` links another major version.
    LIBRARY_SHADOWED_AT_LINK {
        id: "library-shadowed-at-link", code: LibraryShadowed, impact: Link,
        example: "NCCL_ROOT names NCCL 3.0.1, but `-lnccl` can find the environment's NCCL 2.27.3 first",
    }

    // The driver. The subject is `Driver`, unless a variable or GPU is named.

    /// A driver is required, and none is installed. Programs fail with "libcuda.so.1: cannot open
    /// shared object file" or "Found no NVIDIA driver on your system".
    DRIVER_NOT_INSTALLED {
        id: "driver-not-installed", code: DriverMissing, impact: Launch,
        example: "no NVIDIA driver is installed",
    }

    /// The driver does not have the version that `--require` specifies.
    DRIVER_VERSION_UNSATISFIED {
        id: "driver-version-unsatisfied", code: DriverTooOld, impact: Launch,
        example: "driver >=570 is required, but the version is 535.183.01",
    }

    /// The driver does not support the CUDA version of a toolkit, package or binary, which is the
    /// subject. Programs fail with "CUDA driver version is insufficient for CUDA runtime version"
    /// (error 35).
    DRIVER_TOO_OLD_FOR_CUDA {
        id: "driver-too-old-for-cuda", code: DriverTooOld, impact: Launch,
        example: "driver 535.183.01 supports CUDA up to 12.2, too old for CUDA 13.0",
    }

    /// The driver was released before a target GPU, which is the subject, and does not detect it.
    DRIVER_TOO_OLD_FOR_GPU {
        id: "driver-too-old-for-gpu", code: DriverTooOld, impact: Launch,
        example: "driver 535 is older than RTX 5090, which needs driver 570 or newer",
    }

    /// The driver branch no longer supports a GPU, which is the subject. `nvidia-smi` reports "No
    /// devices were found".
    DRIVER_DROPPED_GPU {
        id: "driver-dropped-gpu", code: DriverMissing, impact: Launch,
        example: "driver 590 no longer supports GTX 1080; the last branch for Pascal GPUs is 580",
    }

    /// The driver is from an earlier minor release than the toolkit, which is the subject. It runs
    /// the toolkit's SASS, but its PTX fails with "the provided PTX was compiled with an
    /// unsupported toolchain" (error 222).
    DRIVER_SASS_ONLY {
        id: "driver-sass-only", code: PtxTooNew, impact: Launch,
        example: "driver 535.183.01 runs SASS from CUDA 12.4 but cannot compile its PTX",
    }

    /// The driver is installed, but a query of it failed or timed out.
    DRIVER_NOT_RESPONDING {
        id: "driver-not-responding", code: DriverNotReady, impact: Launch,
        example: "the driver does not respond",
    }

    /// GPUs that are connected by NVSwitches need the Fabric Manager service. Without it, programs
    /// fail with "system not yet initialized" (error 802).
    FABRIC_MANAGER_NOT_RUNNING {
        id: "fabric-manager-not-running", code: DriverNotReady, impact: Launch,
        example: "Fabric Manager is not running, so programs fail with \"system not yet initialized\" (error 802)",
    }

    /// The machine has an NVIDIA GPU, but the `nvidia` kernel module is not loaded. `nvidia-smi`
    /// reports that it "couldn't communicate with the NVIDIA driver".
    KERNEL_MODULE_NOT_LOADED {
        id: "kernel-module-not-loaded", code: DriverMissing, impact: Launch,
        example: "no NVIDIA driver is loaded for RTX 4090",
    }

    /// The kernel module is loaded, but `libcuda.so.1` is not installed. Programs fail with
    /// "libcuda.so.1: cannot open shared object file".
    LIBCUDA_MISSING {
        id: "libcuda-missing", code: DriverMissing, impact: Load,
        example: "kernel module 550.54.14 is loaded, but libcuda.so.1 is not installed",
    }

    /// The only `libcuda.so.1` is an empty file, as in an image that was saved from a container
    /// with a GPU. Programs fail with "file too short".
    LIBCUDA_EMPTY {
        id: "libcuda-empty", code: DriverMissing, impact: Load,
        example: "/usr/lib/libcuda.so.1 is an empty file: programs fail with \"file too short\"",
    }

    /// The loader finds an empty `libcuda.so.1` before the driver's. Programs fail with "file too
    /// short".
    LIBCUDA_SHADOWED {
        id: "libcuda-shadowed", code: LibraryShadowed, impact: Load,
        example: "/usr/lib/libcuda.so.1 is an empty file: programs fail with \"file too short\"",
    }

    /// The driver's libcuda is in a directory that the loader does not search. Programs fail with
    /// "libcuda.so.1: cannot open shared object file".
    LIBCUDA_OUTSIDE_LOADER_PATH {
        id: "libcuda-outside-loader-path", code: LibraryNotOnLoaderPath, impact: Load,
        example: "the driver's libcuda is installed in /usr/lib/wsl/lib, not on LD_LIBRARY_PATH",
    }

    /// The loader finds the toolkit's link-time stub of libcuda. Every call fails with "CUDA driver
    /// is a stub library" (error 34).
    LIBCUDA_STUB_LOADED {
        id: "libcuda-stub-loaded", code: StubDriver, impact: Launch,
        example: "programs would load the stub of libcuda, which fails every call with \"CUDA driver is a stub library\" (error 34)",
    }

    /// libcuda and the kernel module have different versions, usually after a driver upgrade
    /// without a reboot. Programs fail with "system has unsupported display driver / cuda driver
    /// combination" (error 803), and `nvidia-smi` with "Driver/library version mismatch".
    LIBCUDA_VERSION_MISMATCH {
        id: "libcuda-version-mismatch", code: DriverMismatch, impact: Launch,
        example: "libcuda is 550.90.07, but the kernel module is 550.54.14",
    }

    /// The loader finds a forward-compatibility libcuda that does not support the kernel module
    /// (error 803) or the GPU: "forward compatibility was attempted on non supported HW" (error
    /// 804).
    COMPAT_LIBCUDA_UNSUPPORTED {
        id: "compat-libcuda-unsupported", code: DriverMismatch, impact: Launch,
        example: "the compatibility libcuda 550.54.14 does not support RTX 4090",
    }

    /// The container was started without GPU access. Programs fail with "no CUDA-capable device is
    /// detected" or find no driver.
    CONTAINER_WITHOUT_GPU {
        id: "container-without-gpu", code: GpuHidden, impact: Launch,
        example: "this container was started without the GPU",
    }

    /// `CUDA_VISIBLE_DEVICES` selects no GPU. Programs fail with "no CUDA-capable device is
    /// detected" (error 100), and `torch.cuda.is_available()` is False.
    VISIBLE_DEVICES_HIDE_GPUS {
        id: "visible-devices-hide-gpus", code: GpuHidden, impact: Launch,
        example: "CUDA_VISIBLE_DEVICES=\"1\" hides every GPU",
    }

    /// `CUDA_DEVICE_ORDER` is neither `PCI_BUS_ID` nor `FASTEST_FIRST`. Programs fail with "invalid
    /// device ordinal" (error 101).
    DEVICE_ORDER_INVALID {
        id: "device-order-invalid", code: GpuHidden, impact: Launch,
        example: "CUDA_DEVICE_ORDER=\"pci_bus_id\" hides every GPU: programs fail with \"invalid device ordinal\" (error 101)",
    }

    /// `--require gpu` is given, and no NVIDIA GPU is detected.
    REQUIRED_GPU_MISSING {
        id: "required-gpu-missing", code: DriverMissing, impact: Launch,
        example: "a GPU is required, but this machine has no NVIDIA GPU",
    }

    /// No GPU has the compute capability that `--require` specifies.
    REQUIRED_CAPABILITY_MISSING {
        id: "required-capability-missing", code: ArchUnsupported, impact: Launch,
        example: "a GPU of compute capability >=8.0 is required, but there is only Tesla T4",
    }

    // Architectures. The subject is the toolkit, or the `Variable` that contains the list.

    /// The toolkit can no longer compile for a GPU, and its libraries have no code for it. nvcc
    /// fails with "Unsupported gpu architecture", and programs with "no kernel image is available
    /// for execution on the device".
    TOOLKIT_DROPPED_GPU {
        id: "toolkit-dropped-gpu", code: ArchUnsupported, impact: Launch,
        example: "CUDA 13.0 cannot build for Tesla V100; the last release that can is CUDA 12.9",
    }

    /// The toolkit was released before a GPU, so it can build only PTX for it. The driver compiles
    /// that PTX when the program first starts, which is slow.
    TOOLKIT_OLDER_THAN_GPU {
        id: "toolkit-older-than-gpu", code: ArchJitOnly, impact: Performance,
        example: "CUDA 12.4 is older than RTX 5090, and supports it only through PTX for 9.0",
    }

    /// No CUDA release builds SASS for all of the GPUs, because the oldest was dropped before the
    /// newest was added.
    NO_COMMON_TOOLKIT {
        id: "no-common-toolkit", code: ArchUnsupported, impact: Compile,
        example: "no CUDA release supports all of these GPUs: Tesla K80 needs 11.8 or earlier, and RTX 5090 needs 12.8 or later",
    }

    /// An architecture list cannot be computed, because no GPU is detected or its compute
    /// capability is unknown.
    TARGET_GPU_UNKNOWN {
        id: "target-gpu-unknown", code: ArchUnspecified, impact: Load,
        example: "this machine has no GPU to build for",
    }

    /// An architecture list contains a value that the toolkit does not accept. nvcc fails with
    /// "Unsupported gpu architecture".
    ARCH_LIST_UNSUPPORTED {
        id: "arch-list-unsupported", code: ArchUnsupported, impact: Compile,
        example: "CMAKE_CUDA_ARCHITECTURES=52 requests 5.2, which CUDA 13.0 cannot build: the last release that supports it is CUDA 12.9",
    }

    /// An architecture list produces no code that is guaranteed to run on a target GPU. The build
    /// succeeds, and each kernel then fails with "no kernel image is available for execution on the
    /// device".
    ARCH_LIST_MISSING_GPU {
        id: "arch-list-missing-gpu", code: ArchNotBuilt, impact: Launch,
        example: "CMAKE_CUDA_ARCHITECTURES=90 builds no code that RTX 3090 can run",
    }

    /// An architecture list produces only PTX for a target GPU. The driver compiles it when the
    /// program first starts, and code for an older architecture does not use newer instructions.
    ARCH_LIST_PTX_ONLY {
        id: "arch-list-ptx-only", code: ArchJitOnly, impact: Performance,
        example: "CMAKE_CUDA_ARCHITECTURES=75 has only PTX for 7.5 for RTX 3090, which the driver compiles at the first start",
    }

    /// An architecture list produces only PTX below compute capability 5.3 for a target GPU.
    /// Half-precision code is compiled out, so those kernels fail or give wrong results.
    ARCH_LIST_DROPS_HALF_PRECISION {
        id: "arch-list-drops-half-precision", code: ArchJitOnly, impact: Results,
        example: "CMAKE_CUDA_ARCHITECTURES=52 has only PTX for 5.2 for RTX 3090, from which half precision is compiled out",
    }

    /// The only code for a GPU is PTX from a later CUDA than the driver supports. Kernels fail with
    /// "the provided PTX was compiled with an unsupported toolchain" (error 222).
    PTX_NEWER_THAN_DRIVER {
        id: "ptx-newer-than-driver", code: PtxTooNew, impact: Launch,
        example: "app has only PTX from CUDA 12.8 for RTX 4090, which driver 535.183.01 cannot compile",
    }

    // The device code of a file. The subject is `File`.

    /// A file, or some of its modules, has no SASS or PTX that is guaranteed to run on a GPU. Those
    /// kernels fail with "no kernel image is available for execution on the device" (error 209).
    DEVICE_CODE_MISSING_GPU {
        id: "device-code-missing-gpu", code: ArchNotBuilt, impact: Launch,
        example: "app has no code that RTX 5090 can run",
    }

    /// A file has only PTX for a GPU. The driver compiles it when the program first starts, which
    /// can take minutes.
    DEVICE_CODE_PTX_ONLY {
        id: "device-code-ptx-only", code: ArchJitOnly, impact: Performance,
        example: "app has only PTX for 7.5 for RTX 4090, which the driver compiles at the first start",
    }

    /// The device code is compressed with `nvcc --compress-mode` or `--concat`, which the driver
    /// does not support. Kernels fail with "device kernel image is invalid".
    DEVICE_CODE_COMPRESSION_UNSUPPORTED {
        id: "device-code-compression-unsupported", code: DriverTooOld, impact: Launch,
        example: "driver 535.183.01 cannot decompress the code that app has for RTX 4090",
    }

    /// Part of the device code could not be evaluated: an entry of unknown kind, LTO code that is
    /// not linked yet, or modules that probably belong to a statically linked NVIDIA library.
    DEVICE_CODE_NOT_CHECKED {
        id: "device-code-not-checked", code: NotChecked, impact: Unknown,
        example: "whether app runs on RTX 4090 is unknown: it has a fatbin entry of an unknown kind",
    }

    // JIT variables. The subject is `Variable`.

    /// `CUDA_FORCE_PTX_JIT` or `CUDA_FORCE_JIT` makes the driver ignore SASS, and the file has no
    /// PTX for the GPU. Kernels fail with "no kernel image is available for execution on the
    /// device".
    JIT_FORCED_WITHOUT_PTX {
        id: "jit-forced-without-ptx", code: ArchNotBuilt, impact: Launch,
        example: "CUDA_FORCE_PTX_JIT=1 excludes all the code that app has for RTX 4090",
    }

    /// `CUDA_DISABLE_PTX_JIT` or `CUDA_DISABLE_JIT` stops the driver from compiling PTX, and the
    /// file has no SASS for the GPU. Kernels fail with "PTX JIT compilation was disabled" (error
    /// 223).
    JIT_DISABLED_WITHOUT_SASS {
        id: "jit-disabled-without-sass", code: ArchJitOnly, impact: Launch,
        example: "CUDA_DISABLE_PTX_JIT=1 excludes all the code that app has for RTX 4090",
    }

    // Host compilers. The subject is `Compiler`.

    /// The C++ compiler that nvcc would run does not exist. nvcc fails with "gcc: No such file or
    /// directory" or "Cannot find compiler 'cl.exe' in PATH".
    HOST_COMPILER_NOT_FOUND {
        id: "host-compiler-not-found", code: HostCompilerMissing, impact: Compile,
        example: "nvcc needs a C++ compiler, and `gcc` is not on PATH",
    }

    /// No installed compiler has the family and version of `host-compiler` in the project file.
    HOST_COMPILER_VERSION_NOT_FOUND {
        id: "host-compiler-version-not-found", code: HostCompilerMissing, impact: Compile,
        example: "the project's host compiler, gcc@11, is not installed",
    }

    /// The host compiler is installed without its C++ front end. nvcc fails with "cannot execute
    /// 'cc1plus'".
    HOST_COMPILER_WITHOUT_CXX {
        id: "host-compiler-without-cxx", code: HostCompilerMissing, impact: Compile,
        example: "gcc 13.2.0 cannot compile C++, which nvcc needs",
    }

    /// The toolkit does not support the version of the host compiler, its C++ standard library or
    /// glibc. nvcc fails with "unsupported GNU version" or with errors in system headers.
    HOST_COMPILER_INCOMPATIBLE {
        id: "host-compiler-incompatible", code: HostCompilerUnsupported, impact: Compile,
        example: "the host compiler is gcc 14.2.0, but CUDA 12.4 accepts gcc up to 13",
    }

    /// Visual Studio does not have the MSBuild files of the toolkit, usually because it was
    /// installed after CUDA. CMake's Visual Studio generators fail with "No CUDA toolset found".
    MSBUILD_FILES_MISSING {
        id: "msbuild-files-missing", code: VsIntegrationMissing, impact: Compile,
        example: "Visual Studio at C:/VS lacks the MSBuild files of CUDA 12.4",
    }

    // What was not checked.

    /// No CUDA release, library or framework build satisfies both of two requirements. One of them
    /// can be a GPU, the driver, the platform or the Python version.
    REQUIREMENTS_CONFLICT {
        id: "requirements-conflict", code: RequirementsConflict, impact: Launch,
        example: "CUDA 13 conflicts with Tesla V100 (compute capability 7.0): CUDA 13.5 no longer supports it; the last release that does is 12.9",
    }

    /// A file or directory was skipped, truncated or could not be parsed, so the report can be
    /// incomplete.
    INPUT_NOT_CHECKED {
        id: "input-not-checked", code: NotChecked, impact: Unknown,
        example: "/etc/ld.so.cache was not checked: permission denied",
    }

    /// The compute capability of a GPU is unknown, so architecture support was not checked for it.
    GPU_CAPABILITY_UNKNOWN {
        id: "gpu-capability-unknown", code: NotChecked, impact: Unknown,
        example: "architecture support was not checked for NVIDIA X100: its compute capability is unknown",
    }

    /// The toolkit is of a later major version than cudascout's tables, and neither its files nor
    /// the driver supply the missing facts.
    TOOLKIT_NEWER_THAN_TABLES {
        id: "toolkit-newer-than-tables", code: NotChecked, impact: Unknown,
        example: "CUDA 14.0 is newer than this cudascout's tables, so its support for the GPUs was not checked",
    }
}

#[test]
fn declares_unique_kebab_case_rule_ids() {
    let mut ids = std::collections::HashSet::new();
    for rule in RULES {
        assert!(ids.insert(rule.id), "{} is declared twice", rule.id);
        assert!(rule.id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'-')), "{}", rule.id);
    }
}
