//! The rules that combine a log with other facts. `entry_rules` has those of the log catalog.

cudascout_core::declare_rules! {
    /// A test failed, and the build's architecture list contains only compute capabilities below
    /// 5.3. A newer GPU runs such a build from PTX that has no half precision support, so float16
    /// kernels compute wrong results without any CUDA error.
    TEST_FAILED_WITH_OLD_ARCH_LIST {
        id: "log-test-failed-with-old-arch-list",
        code: ArchJitOnly,
        impact: Results,
        example: "CMAKE_CUDA_ARCHITECTURES=52 is the likely cause: a newer GPU runs only its old PTX, which has no half precision",
    }

    /// CMake's test of the CUDA compiler failed ("Failed to detect a default CUDA architecture"),
    /// and the toolkit is older than the GPU, so nvcc rejects the GPU's architecture.
    COMPILER_TEST_FAILED_FOR_NEWER_GPU {
        id: "log-compiler-test-failed-for-newer-gpu",
        code: ArchUnsupported,
        impact: Compile,
        example: "CUDA 12.4 is older than the GPU, so nvcc does not support the GPU's architecture",
    }

    /// The compiler reported "No such file or directory" for a CUDA header that is distributed as a
    /// separate package, and the selected toolkit does not have that package.
    HEADER_PACKAGE_MISSING {
        id: "log-header-package-missing",
        code: LibraryHeadersMissing,
        impact: Compile,
        example: "CUDA 12.4.131 does not have cuda_profiler_api.h, which is a separate package",
    }

    /// The compiler reported "No such file or directory" for a CUDA header that is installed. Its
    /// directory is not on the build's include path.
    HEADER_NOT_ON_INCLUDE_PATH {
        id: "log-header-not-on-include-path",
        code: LibraryHeadersMissing,
        impact: Compile,
        example: "cudnn.h is installed in /opt/cudnn/include, which is not on the build's include path",
    }

    /// The linker ("cannot find -lcudnn") or CMake ("Could NOT find CUDNN") did not find a library
    /// that is installed. The build does not search its directory, or requires the unversioned file
    /// name.
    INSTALLED_LIBRARY_NOT_FOUND {
        id: "log-installed-library-not-found",
        code: LibraryNotFound,
        impact: Link,
        example: "the build cannot find cuDNN 9.14.0, which is installed",
    }
}
