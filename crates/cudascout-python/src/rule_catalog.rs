//! The rules on installed Python packages.

cudascout_core::declare_rules! {
    /// A file or argument that decides which packages are installed was not found or not understood.
    PROJECT_INPUT_NOT_CHECKED {
        id: "project-input-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "base.txt was not checked: the file was not found",
    }

    /// A required or locked package may have GPU code, and the catalog does not describe that build.
    PROJECT_PACKAGE_NOT_CHECKED {
        id: "project-package-not-checked",
        code: NotChecked,
        impact: Unknown,
        example: "the GPU code of flash-attn 2.8.3 was not checked: it is not in the catalog",
    }

    /// `pyproject.toml` requires another build of a GPU package than the lock file has. The
    /// installer would lock again or fail, so the verdict may not apply.
    PROJECT_LOCK_OUTDATED {
        id: "project-lock-outdated",
        code: NotChecked,
        impact: Unknown,
        example: "the lock file is out of date: the project requires torch==2.7.1, and the lock file has 2.16.0",
    }

    /// A framework's wheel does not include or require its CUDA libraries, and no other package of
    /// the project installs them. It is a warning if the project installs another major version.
    PROJECT_LIBRARIES_NOT_INCLUDED {
        id: "project-libraries-not-included",
        code: LibraryNotFound,
        impact: Load,
        example: "ctranslate2 4.6.0 loads the libraries of CUDA 12, which no package of the project installs",
    }

    /// A framework's wheel does not include or require the major version of cuDNN that it loads, and
    /// no other package of the project installs it. It is a warning if the project installs another.
    PROJECT_CUDNN_NOT_INCLUDED {
        id: "project-cudnn-not-included",
        code: LibraryNotFound,
        impact: Load,
        example: "ctranslate2 4.4.0 loads cuDNN 8, which no package of the project installs",
    }

    /// The installed build of a framework has no CUDA support. `torch.cuda.is_available()` is
    /// `False`, and torch raises "Torch not compiled with CUDA enabled". Other frameworks fall back
    /// to the CPU.
    FRAMEWORK_BUILT_WITHOUT_CUDA {
        id: "framework-built-without-cuda", code: FrameworkCpuOnly, impact: Launch,
        example: "torch 2.8.0+cpu is built without CUDA, so it cannot use RTX 4090 (compute capability 8.9)",
    }

    /// A library, a program or the `__init__.py` that a GPU package installed is missing, truncated or not a
    /// binary. The import fails with "cannot open shared object file", "file too short", "invalid
    /// ELF header", "has no attribute" or a bus error.
    FRAMEWORK_LIBRARY_DAMAGED {
        id: "framework-library-damaged", code: LibraryNotFound, impact: Load,
        example: "torch 2.8.0 cannot load libtorch_cuda.so: it is truncated",
    }

    /// A framework has files but no `.dist-info/RECORD`, which is what an interrupted installation
    /// leaves. The import can fail with "No module named", and installers cannot uninstall it.
    FRAMEWORK_METADATA_MISSING {
        id: "framework-metadata-missing", code: LibraryNotFound, impact: Load,
        example: "torch 2.8.0 may be partly installed: it has no .dist-info/RECORD",
    }

    /// A package through which another reaches CUDA is not installed: cuda-pathfinder, or a part of
    /// JAX's CUDA plug-in. The import fails with "No module named", or JAX uses only the CPU.
    CUDA_REQUIREMENT_MISSING {
        id: "cuda-requirement-missing", code: LibraryNotFound, impact: Load,
        example: "jax-cuda12-plugin 0.12.2 requires jax-cuda12-pjrt==0.12.2, which is not installed",
    }

    /// A package that a framework requires is not installed, for example after `--no-deps` or the
    /// removal of another package's dependencies. The framework can fail with "No module named".
    FRAMEWORK_REQUIREMENT_MISSING {
        id: "framework-requirement-missing", code: LibraryNotFound, impact: Load,
        example: "torch 2.8.0 requires typing-extensions>=4.10.0, which is not installed",
    }

    /// A framework or one of its requirements is built for another release of Python, because it was
    /// copied from another environment or is on `PYTHONPATH`. The import fails with "No module
    /// named" or "Failed to load PyTorch C extensions".
    PACKAGE_FOR_OTHER_PYTHON {
        id: "package-for-other-python", code: WrongPlatform, impact: Load,
        example: "torch 2.8.0 is built for Python 3.12, and this Python is another release",
    }

    /// NumPy is too new for a framework: NumPy 2 for one that is built for NumPy 1, or NumPy 2.6 for
    /// TensorFlow up to 2.22.1. The import fails with "A module that was compiled using NumPy 1.x
    /// cannot be run in NumPy 2" or "has no attribute '_tf_api_names'", or torch reports "Numpy is
    /// not available".
    NUMPY_TOO_NEW {
        id: "numpy-too-new", code: LibraryVersionMismatch, impact: Load,
        example: "onnxruntime-gpu 1.18.1 needs numpy<2, but 2.6.0 is installed",
    }

    /// Triton is older than the release that torch pins, usually because another package downgraded
    /// it. `torch.compile` can fail on a GPU.
    TRITON_TOO_OLD {
        id: "triton-too-old", code: LibraryVersionMismatch, impact: Launch,
        example: "torch 2.16.0 needs triton==3.9.0, but 3.1.0 is installed",
    }

    /// Installing another package replaced a dependency with a version that a framework does not
    /// support: an older release than it declares, or a newer Triton, jaxlib, NumPy, protobuf, Keras or
    /// `cuda-bindings`. The import fails, for example with "cannot import name".
    FRAMEWORK_DEPENDENCY_INCOMPATIBLE {
        id: "framework-dependency-incompatible", code: LibraryVersionMismatch, impact: Load,
        example: "cupy-cuda12x 14.3.0 needs numpy>=2.0,<2.7, but 1.26.4 is installed",
    }

    /// The libraries of a framework are built for another CPU or operating system. The import fails
    /// with "cannot open shared object file" or "is not a valid Win32 application".
    FRAMEWORK_WRONG_PLATFORM {
        id: "framework-wrong-platform", code: WrongPlatform, impact: Load,
        example: "bitsandbytes 0.41.1 cannot load libbitsandbytes_cpu.so: it is built for Linux",
    }

    /// torchvision is a CPU build, and torch is a CUDA build. Operators fail with "Could not run
    /// 'torchvision::nms' with arguments from the 'CUDA' backend".
    TORCH_EXTENSION_WITHOUT_CUDA {
        id: "torch-extension-without-cuda", code: FrameworkCpuOnly, impact: Launch,
        example: "torchvision 0.23.0+cpu is built without CUDA, so its operators fail on the GPU tensors of torch 2.8.0",
    }

    /// A torch extension is built for another CUDA version than torch. It fails with "libcudart.so.12:
    /// cannot open shared object file", "CUDA binary not found" or "Detected that PyTorch and
    /// torchvision were compiled with different CUDA versions".
    INSTALLED_TORCH_EXTENSION_CUDA_MISMATCH {
        id: "installed-torch-extension-cuda-mismatch", code: FrameworkCudaMismatch, impact: Load,
        example: "torchvision 0.23.0 is built for CUDA 12.8, but torch 2.11.0 for CUDA 13.0",
    }

    /// A package such as flash-attn, xformers, vLLM or torchvision is built for another release of
    /// torch. It fails with "undefined symbol" or "operator torchvision::nms does not exist".
    TORCH_EXTENSION_VERSION_MISMATCH {
        id: "torch-extension-version-mismatch", code: LibraryVersionMismatch, impact: Load,
        example: "torchvision 0.23.0 is built for torch 2.8.0, but torch 2.9.0 is installed",
    }

    /// A torch extension links torch's CUDA libraries, and the installed torch has none. It fails
    /// with "libtorch_cuda.so: cannot open shared object file".
    TORCH_EXTENSION_NEEDS_CUDA_TORCH {
        id: "torch-extension-needs-cuda-torch", code: FrameworkCpuOnly, impact: Load,
        example: "vllm 0.11.0 is built for a torch with CUDA, but torch 2.8.0+cpu has none",
    }

    /// A package links libtorch, and the environment has no torch. It fails with "No module named
    /// 'torch'" or "libc10.so: cannot open shared object file".
    TORCH_NOT_INSTALLED {
        id: "torch-not-installed", code: LibraryNotFound, impact: Load,
        example: "flash-attn 2.8.3 links libtorch, but torch is not installed",
    }

    /// The CUDA plugin of JAX and jaxlib have different versions. JAX reports that the plugin "is
    /// not compatible with the installed jaxlib version", and falls back to the CPU.
    JAX_PLUGIN_VERSION_MISMATCH {
        id: "jax-plugin-version-mismatch", code: LibraryVersionMismatch, impact: Launch,
        example: "jax-cuda12-plugin 0.4.35 does not match jaxlib 0.6.2, so JAX may not use the GPU",
    }

    /// The wheels of one NVIDIA library for two CUDA major versions are installed. They contain the
    /// same paths, so one has overwritten the other, and a framework may load a build for the wrong
    /// CUDA.
    LIBRARY_WHEELS_OVERLAP {
        id: "library-wheels-overlap", code: LibraryCudaMismatch, impact: Load,
        example: "nvidia-cudnn-cu12 9.10.2.21 and nvidia-cudnn-cu13 9.19.0.56 install the same files, so one has overwritten the other",
    }

    /// The CPU and GPU packages of one framework are both installed, and contain the same paths. If
    /// the CPU package was installed last, the GPU is not used: onnxruntime reports that
    /// "CUDAExecutionProvider" is not in the available provider names.
    CPU_AND_GPU_PACKAGES_OVERLAP {
        id: "cpu-and-gpu-packages-overlap", code: FrameworkCpuOnly, impact: Launch,
        example: "onnxruntime 1.22.0 and onnxruntime-gpu 1.22.0 install the same files, and those of onnxruntime were written last",
    }

    /// Several builds of one framework are installed, and contain the same paths. CuPy warns that
    /// "multiple CuPy packages are installed in your environment".
    FRAMEWORK_PACKAGES_OVERLAP {
        id: "framework-packages-overlap", code: FrameworkCudaMismatch, impact: Load,
        example: "cupy-cuda11x 13.6.0 and cupy-cuda12x 13.6.0 install the same files, so one has overwritten the other",
    }

    /// CuPy 14 or later gets its libraries from cuda-pathfinder, which prefers the wheels of the
    /// newest CUDA major version. `cupy.fft` fails with "libcufft.so.11: cannot open shared object
    /// file", and NVRTC may reject the GPU.
    CUPY_LOADS_OTHER_CUDA {
        id: "cupy-loads-other-cuda", code: LibraryCudaMismatch, impact: Launch,
        example: "cupy-cuda12x 14.3.0 is built for CUDA 12, but cuda-pathfinder loads NVRTC of CUDA 13 for it",
    }

    /// torch, JAX or TensorFlow loads an older cuDNN than it was built with, although a sufficient
    /// one is installed. It fails with "cuDNN version incompatibility" or "Loaded runtime CuDNN
    /// library".
    FRAMEWORK_CUDNN_SHADOWED {
        id: "framework-cudnn-shadowed", code: LibraryShadowed, impact: Load,
        example: "torch 2.8.0 needs cuDNN 9.10 or later, but loads 9.1.0",
    }

    /// Every installed cuDNN is older than the one that torch, JAX or TensorFlow was built with. It
    /// fails with "cuDNN version incompatibility" or "Loaded runtime CuDNN library".
    FRAMEWORK_CUDNN_TOO_OLD {
        id: "framework-cudnn-too-old", code: LibraryVersionMismatch, impact: Load,
        example: "tensorflow 2.18.0 needs cuDNN 9.3 or later, but loads 9.1.0",
    }

    /// An NVIDIA wheel is older than the version that torch pins, usually because another package
    /// downgraded it. The import can fail with "undefined symbol".
    TORCH_WHEEL_TOO_OLD {
        id: "torch-wheel-too-old", code: LibraryVersionMismatch, impact: Load,
        example: "torch 2.8.0 is built with nvidia-nccl-cu12 2.27.3, but 2.21.5 is installed",
    }

    /// A framework is built with a CUDA version that cannot have compiled code for a GPU. Kernels
    /// fail with "no kernel image is available for execution on the device".
    FRAMEWORK_WITHOUT_GPU_CODE {
        id: "framework-without-gpu-code", code: ArchNotBuilt, impact: Launch,
        example: "torch 2.11.0 is built with CUDA 13.0, which has no code for Tesla V100 (compute capability 7.0)",
    }

    /// JAX or CuPy compiles kernels at run time with a CUDA version that no longer supports a GPU.
    /// NVRTC fails with "invalid value for --gpu-architecture".
    RUNTIME_COMPILER_DROPPED_GPU {
        id: "runtime-compiler-dropped-gpu", code: ArchUnsupported, impact: Launch,
        example: "cupy-cuda13x 14.0.0 is built with CUDA 13, which no longer supports Tesla V100 (compute capability 7.0)",
    }

    /// CUDA builds of frameworks are installed on a machine that has no NVIDIA GPU with a driver.
    /// `torch.cuda.is_available()` is `False`, and torch raises "Found no NVIDIA driver on your
    /// system".
    FRAMEWORK_WITHOUT_DRIVER {
        id: "framework-without-driver", code: DriverMissing, impact: Launch,
        example: "this machine has no NVIDIA GPU with a driver, so torch cannot use CUDA",
    }

    /// JAX or TensorFlow runs an older ptxas instead of the one in its wheel. Compilation fails
    /// with "Unsupported .version".
    XLA_WHEEL_PTXAS_SHADOWED {
        id: "xla-wheel-ptxas-shadowed", code: ToolkitMixed, impact: Launch,
        example: "jax 0.4.35 runs the ptxas of CUDA 12.1 instead of the one in its wheel, of CUDA 12.6",
    }

    /// JAX for CUDA 13 or later runs the ptxas of CUDA 11.8, which XLA accepts although it is too
    /// old. JAX can abort when it compiles.
    XLA_PTXAS_TOO_OLD {
        id: "xla-ptxas-too-old", code: ToolkitMixed, impact: Launch,
        example: "jax 0.7.2 is built for CUDA 13, but runs the ptxas of CUDA 11.8",
    }

    /// XLA, the compiler in JAX and TensorFlow, cannot find ptxas or libdevice. Compilation fails
    /// with "libdevice not found at ./libdevice.10.bc" or "Couldn't invoke ptxas".
    XLA_TOOLS_MISSING {
        id: "xla-tools-missing", code: ToolkitIncomplete, impact: Launch,
        example: "tensorflow 2.18.0 cannot find libdevice, so compilation with XLA fails",
    }

    /// CuPy compiles kernels at run time, and cannot find the CUDA runtime headers. NVRTC fails
    /// with `cannot open source file "vector_types.h"`.
    RUNTIME_COMPILER_HEADERS_MISSING {
        id: "runtime-compiler-headers-missing", code: LibraryHeadersMissing, impact: Launch,
        example: "cupy-cuda12x 13.6.0 cannot find the CUDA headers, which it needs to compile kernels",
    }

    /// The files of a framework do not state its CUDA version, and its release is not in the
    /// tables. It was not compared with the driver and the GPUs.
    FRAMEWORK_CUDA_UNKNOWN {
        id: "framework-cuda-unknown", code: NotChecked, impact: Unknown,
        example: "tensorflow 2.99.0 was not checked against the driver and GPUs: its files give no CUDA version",
    }

    /// The libraries that a framework opens at run time were not resolved, because their names or
    /// its search order are not known. It may still fail with "cannot open shared object file".
    FRAMEWORK_LIBRARIES_NOT_CHECKED {
        id: "framework-libraries-not-checked", code: NotChecked, impact: Unknown,
        example: "the libraries that jax 9.0.0 opens at run time were not checked: CUDA 15 is newer than this cudascout's tables",
    }

    /// No GPU code was found in the libraries of a framework, or a GPU is newer than the tables. It
    /// may still fail with "no kernel image is available for execution on the device".
    FRAMEWORK_GPU_NOT_CHECKED {
        id: "framework-gpu-not-checked", code: NotChecked, impact: Unknown,
        example: "the GPU code of torch 2.8.0 was not checked for RTX 4090 (compute capability 8.9): none was found in its libraries",
    }

    /// A variable has a value that torch, Triton, JAX, XLA, CuPy, NCCL or bitsandbytes rejects. The
    /// finding quotes the error.
    VARIABLE_INVALID {
        id: "variable-invalid", code: SettingInvalid, impact: Launch,
        example: "PYTORCH_CUDA_ALLOC_CONF has `max_split_size_mb=128`, which is not in the form `key:value`",
    }

    /// `ulimit -v` limits the address space, of which CUDA reserves many gigabytes. It fails with
    /// "out of memory" on an empty GPU.
    ADDRESS_SPACE_LIMITED {
        id: "address-space-limited", code: SettingInvalid, impact: Launch,
        example: "`ulimit -v` limits the address space to 7.6 GiB, and CUDA reserves far more than it uses",
    }

    /// A variable makes the driver ignore either PTX or SASS. A program fails if it has only that
    /// kind of code for the GPU; `cudascout inspect` checks a program.
    JIT_VARIABLE_SET {
        id: "jit-variable-set", code: SettingInvalid, impact: Launch,
        example: "CUDA_DISABLE_PTX_JIT=1 makes every program fail that has only PTX for the GPU",
    }

    /// `TORCH_CUDA_ARCH_LIST` is malformed, has an entry that the toolkit cannot build, or has none
    /// for a GPU. An extension fails with "Unknown CUDA arch", "Unsupported gpu architecture" or "no
    /// kernel image is available for execution on the device".
    TORCH_ARCH_LIST_INVALID {
        id: "torch-arch-list-invalid", code: SettingInvalid, impact: Launch,
        example: "TORCH_CUDA_ARCH_LIST=8.0 builds no code that H100 (compute capability 9.0) can run",
    }

    /// `VIRTUAL_ENV` names no directory, so `python` is another interpreter. The `activate` script of
    /// a moved environment still has the old path.
    VENV_NOT_FOUND {
        id: "venv-not-found", code: SettingInvalid, impact: Load,
        example: "VIRTUAL_ENV is /src/old/.venv, which does not exist",
    }

    /// The base interpreter of a virtual environment was removed, or upgraded to another release.
    /// `python` is not found, or imports fail with "No module named".
    VENV_INTERPRETER_CHANGED {
        id: "venv-interpreter-changed", code: SettingInvalid, impact: Load,
        example: "/opt/venv/bin/python is Python 3.13, but the environment's packages are installed for 3.12",
    }

    /// Triton compiles a C module on first use, and there is no C compiler. Triton and
    /// `torch.compile` fail with "Failed to find C compiler".
    TRITON_COMPILER_MISSING {
        id: "triton-compiler-missing", code: SettingInvalid, impact: Launch,
        example: "Triton and torch.compile need a C compiler, and there is no gcc or clang on PATH",
    }

    /// Triton compiles a C module on first use, and Python's headers are not installed. Triton and
    /// `torch.compile` fail with "Python.h: No such file or directory".
    TRITON_HEADER_MISSING {
        id: "triton-header-missing", code: SettingInvalid, impact: Launch,
        example: "Triton and torch.compile need /usr/include/python3.12/Python.h, which does not exist",
    }
}
