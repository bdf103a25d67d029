//! The rules that `cudascout fleet` applies to its input and to the fleet as a whole.

cudascout_core::declare_rules! {
    /// A host produced an error message, a damaged snapshot or no output instead of a snapshot.
    /// Its GPUs and driver are missing from the recommendation. The evidence quotes its output,
    /// such as "cudascout: command not found" or "ssh exited with exit code 255".
    FLEET_SNAPSHOT_MISSING {
        id: "fleet-snapshot-missing",
        code: SnapshotUnusable,
        impact: Load,
        example: "no usable snapshot from gpu[03-04]",
    }

    /// Ansible reported `UNREACHABLE!` or `FAILED` for a host, so its GPUs and driver are missing
    /// from the recommendation.
    FLEET_ANSIBLE_TASK_FAILED {
        id: "fleet-ansible-task-failed",
        code: SnapshotUnusable,
        impact: Unknown,
        example: "no usable snapshot from gpu07",
    }

    /// The output of a host contains a usable snapshot and also other lines, such as a login
    /// banner or an error message. Those lines were not interpreted.
    FLEET_LINES_SKIPPED {
        id: "fleet-lines-skipped",
        code: NotChecked,
        impact: Unknown,
        example: "lines that are not snapshots were skipped in the output of gpu01",
    }

    /// An input directory contains hidden files or directories. `fleet` does not read them, so a
    /// snapshot in one of them is not counted.
    FLEET_HIDDEN_FILE_SKIPPED {
        id: "fleet-hidden-file-skipped",
        code: NotChecked,
        impact: Unknown,
        example: "hidden files were not read",
    }

    /// An input directory contains a directory symlink, a dangling symlink, a pipe or a device.
    /// `fleet` does not read them, because a pipe can block and a symlink can form a cycle.
    FLEET_SPECIAL_FILE_SKIPPED {
        id: "fleet-special-file-skipped",
        code: NotChecked,
        impact: Unknown,
        example: "directory symlinks, dangling symlinks and special files were not read",
    }

    /// A host list such as `gpu[01-04]` is malformed, or the input names more than 1,000,000
    /// hosts. The list is counted as one host, so the host counts are too low.
    FLEET_HOST_LIST_INVALID {
        id: "fleet-host-list-invalid",
        code: NotChecked,
        impact: Unknown,
        example: "host lists that are malformed or exceed the limits were counted as one host",
    }

    /// No single CUDA release supports every GPU and the oldest driver of the fleet. One build
    /// fails on some hosts, with "no kernel image is available for execution on the device" or
    /// "CUDA driver version is insufficient for CUDA runtime version".
    FLEET_NO_COMMON_RELEASE {
        id: "fleet-no-common-release",
        code: ArchUnsupported,
        impact: Launch,
        example: "no CUDA release supports all of Tesla K80 (compute capability 3.7) and NVIDIA H100 (compute capability 9.0)",
    }

    /// A snapshot records a GPU without its compute capability, because the GPU is newer than the
    /// tables and the driver could not be queried. No architecture list can be computed.
    FLEET_GPU_CAPABILITY_UNKNOWN {
        id: "fleet-gpu-capability-unknown",
        code: ArchUnspecified,
        impact: Launch,
        example: "the compute capability of a GPU on gpu09 is unknown",
    }

    /// A snapshot does not record GPUs, for example because it was taken with `--root` of a file
    /// system without `/sys`. The architecture list may not cover that host.
    FLEET_GPUS_NOT_RECORDED {
        id: "fleet-gpus-not-recorded",
        code: NotChecked,
        impact: Unknown,
        example: "the snapshots of image1 do not record GPUs, so the architecture list may not cover them",
    }

    /// A host has no visible GPU although other hosts do. Either it is a login or CPU-only node,
    /// or the job or container that took the snapshot did not request GPUs. In the second case the
    /// architecture list may not cover its GPUs.
    FLEET_HOST_WITHOUT_GPU {
        id: "fleet-host-without-gpu",
        code: ArchUnspecified,
        impact: Launch,
        example: "no GPU was found on login1, although other hosts have GPUs",
    }
}
