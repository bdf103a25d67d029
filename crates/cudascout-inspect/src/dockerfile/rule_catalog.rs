//! The rules for Dockerfiles.

cudascout_core::declare_rules! {
    /// A `RUN` instruction compiles CUDA code in a stage that has no nvcc, such as a `runtime` or
    /// `base` image. It fails with "nvcc: not found" or "CUDA Toolkit not found".
    DOCKERFILE_NVCC_MISSING {
        id: "dockerfile-nvcc-missing", code: ToolkitIncomplete, impact: Compile,
        example: "cmake -DGGML_CUDA=ON needs nvcc, which nvidia/cuda:12.4.1-runtime-ubuntu22.04 does not have",
    }

    /// A `RUN` instruction detects the architecture of the local GPU, and an image is built without
    /// one. torch fails with "IndexError: list index out of range". Other tools fail or build for
    /// nvcc's default architecture.
    DOCKERFILE_ARCH_NOT_DETECTABLE {
        id: "dockerfile-arch-not-detectable", code: ArchUnspecified, impact: Compile,
        example: "CMAKE_CUDA_ARCHITECTURES=native detects the local GPU, but an image is built without one",
    }

    /// An architecture list in a Dockerfile is not in the syntax of the tool that reads it.
    DOCKERFILE_ARCH_LIST_MALFORMED {
        id: "dockerfile-arch-list-malformed", code: ArchInvalid, impact: Compile,
        example: "CMAKE_CUDA_ARCHITECTURES: CMake expects numbers such as 75 or 86-real, separated by `;`, not `7.5`",
    }

    /// torch is built for another CUDA major version than the nvcc of its stage. The build of an
    /// extension fails with "The detected CUDA version mismatches the version that was used to
    /// compile PyTorch". torch itself works, since it has its own CUDA libraries.
    DOCKERFILE_TORCH_CUDA_MISMATCH {
        id: "dockerfile-torch-cuda-mismatch", code: FrameworkCudaMismatch, impact: Compile,
        example: "setup.py builds an extension with CUDA 11.8, and torch 2.5.1 is built for CUDA 12.4",
    }

    /// A package or a compiled program loads the CUDA libraries of the image, which are of another
    /// major version. It fails with "cannot open shared object file".
    DOCKERFILE_RUNTIME_CUDA_MISMATCH {
        id: "dockerfile-runtime-cuda-mismatch", code: LibraryCudaMismatch, impact: Load,
        example: "cupy-cuda11x needs the libraries of CUDA 11, and nvidia/cuda:12.4.1-runtime-ubuntu22.04 has CUDA 12.4",
    }

    /// A package loads a major version of cuDNN that neither the base image nor another package has.
    /// ONNX Runtime and TensorFlow then fall back to the CPU.
    DOCKERFILE_CUDNN_MISSING {
        id: "dockerfile-cudnn-missing", code: LibraryNotFound, impact: Load,
        example: "onnxruntime-gpu 1.20.1 (CUDA 12.2) needs cuDNN 9, and nvidia/cuda:12.2.2-cudnn8-runtime-ubuntu22.04 has cuDNN 8",
    }

    /// A base image, command or stage of a Dockerfile may involve CUDA, and was not evaluated.
    DOCKERFILE_PART_NOT_CHECKED {
        id: "dockerfile-part-not-checked", code: NotChecked, impact: Unknown,
        example: "the base image example/gpu-base:3 was not checked: its contents are unknown",
    }
}
