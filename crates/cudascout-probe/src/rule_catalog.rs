//! The rules that `doctor --probe` reports.

cudascout_core::declare_rules! {
    /// A libcuda or cuDNN was not probed, because it is in the working directory or in an
    /// environment that the user has neither activated nor named. Loading a library runs its code.
    PROBE_LIBRARY_SKIPPED {
        id: "probe-library-skipped", code: NotChecked, impact: Unknown,
        example: "/src/.venv/lib/libcudnn.so.9 was not probed: its environment is not active",
    }

    /// The probe could not load libcuda. Programs fail with "libcuda.so.1: cannot open shared
    /// object file" or "Found no NVIDIA driver on your system".
    PROBE_LIBCUDA_NOT_LOADED {
        id: "probe-libcuda-not-loaded", code: DriverMissing, impact: Load,
        example: "the probe could not load the driver's libcuda",
    }

    /// The memory of a GPU is full, or another process has exclusive access to it. Programs fail
    /// with "out of memory" (error 2) or "CUDA-capable device(s) is/are busy or unavailable" (error
    /// 46).
    PROBE_GPU_BUSY {
        id: "probe-gpu-busy", code: DriverNotReady, impact: Launch,
        example: "the probe could not run a kernel on GPU 0: its memory is full, or another process has exclusive access",
    }

    /// The probe loaded the link-time stub of libcuda. Programs fail with "CUDA driver is a stub
    /// library" (error 34).
    PROBE_STUB_LIBCUDA {
        id: "probe-stub-libcuda", code: StubDriver, impact: Launch,
        example: "the probe could not run a kernel: libcuda is the link-time stub",
    }

    /// A driver or cuDNN call needs a newer driver. It fails with
    /// `CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER` (error 36) or
    /// `CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER`.
    PROBE_DRIVER_TOO_OLD {
        id: "probe-driver-too-old", code: DriverTooOld, impact: Launch,
        example: "the probe could not run a kernel: the driver is too old",
    }

    /// The driver loads, but gives the process no GPU. Programs fail with "no CUDA-capable device
    /// is detected" (error 100) or "invalid device ordinal" (error 101).
    PROBE_NO_DEVICE {
        id: "probe-no-device", code: GpuHidden, impact: Launch,
        example: "the probe could not run a kernel: the driver detects no GPU",
    }

    /// A virtual GPU has no license. Calls fail with `CUDA_ERROR_DEVICE_NOT_LICENSED` (error 102).
    PROBE_VGPU_UNLICENSED {
        id: "probe-vgpu-unlicensed", code: DriverNotReady, impact: Launch,
        example: "the probe could not run a kernel: the virtual GPU has no license",
    }

    /// The driver cannot produce code for the GPU from the probe's PTX. Programs fail with "no
    /// kernel image is available for execution on the device" (error 209).
    PROBE_NO_KERNEL_IMAGE {
        id: "probe-no-kernel-image", code: ArchNotBuilt, impact: Launch,
        example: "the probe could not run a kernel on GPU 0: the driver has no code for the GPU",
    }

    /// The driver is installed without its PTX JIT compiler. Programs that need PTX fail with "PTX
    /// JIT compiler library not found" (error 221).
    PROBE_JIT_COMPILER_MISSING {
        id: "probe-jit-compiler-missing", code: DriverMissing, impact: Launch,
        example: "the probe could not run a kernel on GPU 0: the driver's PTX JIT compiler is missing",
    }

    /// The driver rejects the PTX version of the probe's kernel. Programs fail with "the provided
    /// PTX was compiled with an unsupported toolchain" (error 222).
    PROBE_PTX_UNSUPPORTED {
        id: "probe-ptx-unsupported", code: PtxTooNew, impact: Launch,
        example: "the probe could not run a kernel on GPU 0: the driver cannot compile its PTX",
    }

    /// A driver service, usually Fabric Manager, is not running. Programs fail with "system not yet
    /// initialized" (error 802).
    PROBE_SYSTEM_NOT_READY {
        id: "probe-system-not-ready", code: DriverNotReady, impact: Launch,
        example: "the probe could not run a kernel: a driver service is not ready",
    }

    /// libcuda and the kernel module have different versions. Programs fail with "system has
    /// unsupported display driver / cuda driver combination" (error 803).
    PROBE_DRIVER_MISMATCH {
        id: "probe-driver-mismatch", code: DriverMismatch, impact: Launch,
        example: "the probe could not run a kernel: libcuda and the kernel module have different versions",
    }

    /// A forward-compatibility libcuda is loaded for a GPU that does not support it. Programs fail
    /// with "forward compatibility was attempted on non supported HW" (error 804).
    PROBE_COMPAT_UNSUPPORTED {
        id: "probe-compat-unsupported", code: DriverMismatch, impact: Launch,
        example: "the probe could not run a kernel: this GPU cannot use a forward-compatibility libcuda",
    }

    /// The Multi-Process Service (MPS) server is unreachable or rejects the client. Calls fail with
    /// `CUDA_ERROR_MPS_CONNECTION_FAILED` or another of errors 805 to 810.
    PROBE_MPS_FAILED {
        id: "probe-mps-failed", code: DriverNotReady, impact: Launch,
        example: "the probe could not run a kernel: the MPS server rejected the client",
    }

    /// A driver call returned an error that has no more specific rule, such as "unknown error"
    /// (error 999).
    PROBE_DRIVER_ERROR {
        id: "probe-driver-error", code: DriverNotReady, impact: Launch,
        example: "the probe could not run a kernel: the driver returned an error",
    }

    /// A kernel ran without an error, but did not store the expected value.
    PROBE_KERNEL_WRONG_RESULT {
        id: "probe-kernel-wrong-result", code: DriverNotReady, impact: Results,
        example: "a kernel on GPU 0 gave a wrong result",
    }

    /// The probe process crashed in a driver call.
    PROBE_DRIVER_CRASHED {
        id: "probe-driver-crashed", code: DriverNotReady, impact: Launch,
        example: "the driver crashed the probe",
    }

    /// A driver or cuDNN call did not return within `--probe-timeout`. Programs hang in the same
    /// call.
    PROBE_TIMED_OUT {
        id: "probe-timed-out", code: DriverNotReady, impact: Launch,
        example: "the driver ran no kernel within 20 s",
    }

    /// cuDNN cannot load a sub-library or another library that it needs. Programs fail with "Could
    /// not load library" or `CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED`.
    PROBE_CUDNN_DEPENDENCY_MISSING {
        id: "probe-cudnn-dependency-missing", code: LibraryNotFound, impact: Load,
        example: "the probe could not use cuDNN: it cannot load a library that it needs",
    }

    /// The sub-libraries of cuDNN are in its directory, but the loader does not search that
    /// directory. Programs abort with "Could not load library" or "Unable to load any of".
    PROBE_CUDNN_OUTSIDE_LOADER_PATH {
        id: "probe-cudnn-outside-loader-path", code: LibraryNotOnLoaderPath, impact: Load,
        example: "the probe could not use cuDNN: it cannot load its sub-libraries",
    }

    /// cuDNN loaded the sub-libraries of another version. Programs fail with
    /// `CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH` or "undefined symbol".
    PROBE_CUDNN_VERSIONS_MIXED {
        id: "probe-cudnn-versions-mixed", code: LibraryShadowed, impact: Load,
        example: "the probe could not use cuDNN: its sub-libraries have different versions",
    }

    /// This cuDNN version does not support the GPU. Calls fail with
    /// `CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH`.
    PROBE_CUDNN_GPU_UNSUPPORTED {
        id: "probe-cudnn-gpu-unsupported", code: ArchUnsupported, impact: Launch,
        example: "the probe could not use cuDNN: it does not support this GPU",
    }

    /// A cuDNN call failed while `CUDA_FORCE_PTX_JIT=1` makes the driver ignore SASS. cuDNN does
    /// not have PTX for all of its kernels.
    PROBE_CUDNN_JIT_FORCED {
        id: "probe-cudnn-jit-forced", code: ArchNotBuilt, impact: Launch,
        example: "the probe could not use cuDNN: CUDA_FORCE_PTX_JIT=1 makes the driver ignore its SASS",
    }

    /// A cuDNN call returned an error that has no more specific rule, such as
    /// `CUDNN_STATUS_NOT_INITIALIZED` or `CUDNN_STATUS_EXECUTION_FAILED`.
    PROBE_CUDNN_ERROR {
        id: "probe-cudnn-error", code: LibraryCudaMismatch, impact: Launch,
        example: "the probe could not use cuDNN: it does not work with this driver and GPU",
    }

    /// A cuDNN convolution ran without an error, but did not compute the expected value.
    PROBE_CUDNN_WRONG_RESULT {
        id: "probe-cudnn-wrong-result", code: LibraryVersionMismatch, impact: Results,
        example: "the probe could not use cuDNN: a convolution gave a wrong result",
    }

    /// The probe process crashed in a cuDNN call, which indicates a damaged or incomplete
    /// installation.
    PROBE_CUDNN_CRASHED {
        id: "probe-cudnn-crashed", code: LibraryNotFound, impact: Load,
        example: "the probe could not use cuDNN: it crashed, so it is damaged or incomplete",
    }

    /// The driver returned "out of memory" (error 2) while `ulimit -v` limits the address space.
    PROBE_ADDRESS_SPACE_EXHAUSTED {
        id: "probe-address-space-exhausted", code: SettingInvalid, impact: Launch,
        example: "the probe could not run a kernel: CUDA is out of memory under the address space limit of `ulimit -v`",
    }

    /// A small operation in a Python framework raised an exception or crashed, for a cause that no
    /// other rule identifies.
    PROBE_FRAMEWORK_FAILED {
        id: "probe-framework-failed", code: CauseUnknown, impact: Launch,
        example: "torch 2.8.0 failed with RuntimeError",
    }

    /// A framework uses a name that the installed release of another Python package does not have.
    /// It fails with "module 'numpy' has no attribute" or "cannot import name".
    PROBE_PYTHON_PACKAGE_MISMATCH {
        id: "probe-python-package-mismatch", code: LibraryVersionMismatch, impact: Launch,
        example: "numba-cuda 0.20.0 failed with AttributeError",
    }

    /// A small operation in a Python framework did not finish within `--probe-timeout`.
    PROBE_FRAMEWORK_TIMED_OUT {
        id: "probe-framework-timed-out", code: DriverNotReady, impact: Launch,
        example: "torch 2.8.0 did not finish within 120 s",
    }

    /// Python was not started, because its environment is neither activated nor named, or has no
    /// working interpreter.
    PROBE_FRAMEWORK_SKIPPED {
        id: "probe-framework-skipped", code: NotChecked, impact: Unknown,
        example: "torch 2.8.0 was not probed",
    }
}
