//! The rules that only `inspect` reports.

cudascout_core::declare_rules! {
    /// A file, directory or archive member that may contain GPU code was skipped or not read in
    /// full, so the verdicts do not cover it.
    PATH_NOT_INSPECTED {
        id: "path-not-inspected",
        code: NotChecked,
        impact: Unknown,
        example: "lib/libops.so was not checked: it is a Git LFS pointer, not the file itself",
    }

    /// The simulation of the dynamic loader could not read a library or a loader configuration
    /// file, or reached a limit. A program may load other libraries than those reported.
    LOADER_INPUT_NOT_CHECKED {
        id: "loader-input-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "/etc/ld.so.cache was not checked: Permission denied (os error 13)",
    }

    /// A member of a wheel or archive has an absolute RPATH or RUNPATH outside the system
    /// directories. On other machines, loading fails with "cannot open shared object file", or
    /// uses whatever library is at that path.
    ABSOLUTE_RPATH_IN_ARCHIVE {
        id: "absolute-rpath-in-archive",
        code: RpathNotPortable,
        impact: Load,
        example: "ops.whl has an absolute RUNPATH that other machines do not have: /home/ci/cuda/lib in ops/_C.so",
    }

    /// A file links a library of the NVIDIA driver, and the machine has neither a driver nor a GPU.
    /// Loading fails with "libcuda.so.1: cannot open shared object file".
    LINKED_DRIVER_LIBRARY_MISSING {
        id: "linked-driver-library-missing",
        code: DriverMissing,
        impact: Load,
        example: "app does not load on this machine: it links libcuda.so.1, which is part of the NVIDIA driver",
    }

    /// A shared library calls a CUDA library that it does not link, or its device link step was
    /// omitted. Loading fails with "undefined symbol: __cudaRegisterFatBinary", or another symbol.
    CUDA_SYMBOL_UNDEFINED {
        id: "cuda-symbol-undefined",
        code: LibraryNotFound,
        impact: Load,
        example: "libops.so has the undefined symbol cublasCreate_v2: it does not link libcublas",
    }

    /// No linked file of an input is built for the CPU and operating system of the machine.
    /// Loading fails with "Exec format error" or "cannot open shared object file".
    INSPECTED_FILE_WRONG_PLATFORM {
        id: "inspected-file-wrong-platform",
        code: WrongPlatform,
        impact: Load,
        example: "libops.so is built for Linux aarch64, and this machine is Linux x86-64",
    }

    /// A wheel links a library of one CUDA major version, and its `Requires-Dist` names the NVIDIA
    /// wheel of another. After installation, the import fails with "cannot open shared object file".
    WHEEL_REQUIRES_OTHER_CUDA {
        id: "wheel-requires-other-cuda",
        code: LibraryCudaMismatch,
        impact: Load,
        example: "ops.whl needs libcublas.so.13 of CUDA 13, but requires nvidia-cublas-cu12",
    }

    /// A wheel requires NVIDIA's wheels, but its extension module has no RUNPATH into `site-packages/nvidia`,
    /// and its Python code does not load their libraries. The import fails with "cannot open shared
    /// object file", unless the machine has a toolkit.
    WHEEL_REQUIREMENT_UNREACHABLE {
        id: "wheel-requirement-unreachable",
        code: LibraryNotOnLoaderPath,
        impact: Load,
        example: "ops.whl requires NVIDIA's wheels, but ops/_C.so has no RUNPATH that leads to them",
    }

    /// A wheel links a CUDA library that it neither contains nor lists in `Requires-Dist`. It loads
    /// only on machines that already have that library.
    WHEEL_REQUIREMENT_UNDECLARED {
        id: "wheel-requirement-undeclared",
        code: LibraryNotFound,
        impact: Load,
        example: "ops.whl links libcudart.so.13, which it neither contains nor lists in Requires-Dist",
    }
}
