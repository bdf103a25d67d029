//! The rules of `install`.

cudascout_core::declare_rules! {
    /// A package manager failed, a download had the wrong hash, the store could not be written, or
    /// the new set could not compile a program. The store and the lock file are unchanged.
    INSTALL_FAILED {
        id: "install-failed", code: InstallFailed, impact: Compile,
        example: "uv failed (exit status: 1)",
    }
    /// `install` or `fix` would change Python packages, but no environment is active or named by
    /// `--python`. A system Python that is externally managed (PEP 668) is never changed.
    PYTHON_ENVIRONMENT_NOT_ACTIVE {
        id: "python-environment-not-active", code: InstallFailed, impact: Load,
        example: "no virtual or conda environment is active",
    }
    /// `fix` applied a change, found that it did not remove its finding, caused a new error or
    /// violated the requirements of another installed package, and reverted it.
    FIX_ROLLED_BACK {
        id: "fix-rolled-back", code: InstallFailed, impact: Load,
        example: "the change caused new errors, and was reverted",
    }
    /// None of uv, pip, micromamba, mamba, conda and pixi is on `PATH`. cudascout downloads only
    /// through these, so that the user's mirrors, credentials and proxies apply.
    INSTALLER_NOT_FOUND {
        id: "installer-not-found", code: InstallFailed, impact: Compile,
        example: "no package manager is on PATH; any one of uv, pip, micromamba, mamba, conda and pixi is enough",
    }
    /// `cudascout.lock` cannot be parsed, is incomplete, names a package that is not part of CUDA,
    /// or was written by a later cudascout. It is neither used nor overwritten.
    LOCK_FILE_INVALID {
        id: "lock-file-invalid", code: InstallFailed, impact: Compile,
        example: "/src/cudascout.lock has format version 2, but this cudascout reads only version 1",
    }
    /// `install --locked` found no lock file, no entry for this platform, or an entry that was solved
    /// for other settings than the project file now has.
    LOCK_FILE_OUTDATED {
        id: "lock-file-outdated", code: RequirementsConflict, impact: Compile,
        example: "/src/cudascout.lock is out of date: `cuda` was `12.9` when it was written, and the project file now has `13`",
    }
    /// `install` could not compile its test program, so the set is installed but unproven.
    PROOF_SKIPPED {
        id: "install-not-proven", code: NotChecked, impact: Unknown,
        example: "no test program was compiled with CUDA 13.5, because there is no host compiler that it supports",
    }
    /// The planned set needs another driver, which only an administrator can install.
    MANUAL_DRIVER_STEP {
        id: "install-needs-driver", code: DriverTooOld, impact: Launch,
        example: "neither PyPI nor conda-forge has the driver that CUDA 12.8 needs; install it manually",
    }
    /// The catalog has no package of nvcc, or of another requested part of the toolkit, for this CUDA release and platform.
    MANUAL_TOOLKIT_STEP {
        id: "install-needs-toolkit", code: ToolkitNotFound, impact: Compile,
        example: "the catalog has only part of the requested CUDA 11.8 toolkit for this platform; install it manually",
    }
    /// Neither PyPI nor conda-forge has the requested library, with its headers, for this platform.
    MANUAL_LIBRARY_STEP {
        id: "install-needs-library", code: LibraryNotFound, impact: Compile,
        example: "neither PyPI nor conda-forge has TensorRT for this platform; install it manually",
    }
    /// The planned set needs a host compiler that no registry has, such as MSVC.
    MANUAL_COMPILER_STEP {
        id: "install-needs-compiler", code: HostCompilerMissing, impact: Compile,
        example: "neither PyPI nor conda-forge has MSVC, which nvcc needs; install it manually",
    }
}
