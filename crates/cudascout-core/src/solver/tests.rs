use super::*;
use crate::{
    Version,
    catalog::FrameworkName,
    inventory::{CompilerFamily, Gpu, Package},
    platform::{Cpu, Os, Platform},
    request::RuntimeTarget,
};

/// The inputs of the solver. By default: Linux x86-64, Python 3.12, and only GCC 12 installed.
struct Case {
    goal: Goal,
    installed: InstalledStack,
    target: StackTarget,
}

impl Case {
    /// `names` and `capabilities` are separated by spaces. `driver` may be empty.
    fn new(names: &str, capabilities: &str, driver: &str) -> Self {
        let create_gpu = |text: &str| Gpu::new(&format!("sm_{text}"), text.parse().unwrap());
        let gpus = capabilities.split_whitespace().map(create_gpu).collect();
        let runtime =
            RuntimeTarget { gpus, driver: driver.parse().ok(), is_local: false, os: Os::Linux };
        let mut target =
            StackTarget::new(Platform { os: Os::Linux, cpu: Some(Cpu::X86_64) }, runtime);
        target.python = Some(Version::new(&[3, 12]));
        let requirements = names.split_whitespace().map(|name| name.parse().unwrap()).collect();
        let goal = Goal { requirements, ..Goal::default() };
        Self { goal, installed: InstalledStack::default(), target }.with_gcc("12.2")
    }

    fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    fn with_cuda(self, cuda: &str) -> Self {
        self.with(|case| case.goal.cuda = cuda.parse().unwrap())
    }

    /// An empty `version` means that no compiler is installed.
    fn with_gcc(self, version: &str) -> Self {
        let family = CompilerFamily::Gcc;
        let gcc = version.parse().map(|version| InstalledCompiler {
            family,
            version,
            has_own_sysroot: false,
        });
        self.with(|case| case.installed.compilers = Some(Vec::from_iter(gcc)))
    }

    fn with_windows(mut self) -> Self {
        (self.target.platform.os, self.target.runtime.os) = (Os::Windows, Os::Windows);
        self.with_gcc("")
    }

    /// `package` is `name==version`. An empty `cuda` means a CPU build.
    fn with_framework(mut self, name: &str, package: &str, cuda: &str) -> Self {
        self.installed.frameworks.push(InstalledFramework {
            name: FrameworkName::from_name(name).unwrap(),
            package: parse_package(package),
            cuda: cuda.parse().ok(),
            targets: Vec::new(),
            lacks_libraries: false,
        });
        self
    }

    fn with_wheels(self, wheels: &str) -> Self {
        self.with(|case| case.installed.wheels.extend(wheels.split(' ').map(parse_package)))
    }

    fn with_default_torch(self) -> Self {
        self.with_framework("torch", "torch==2.16.0", "13.2")
            .with_wheels("nvidia-cudnn-cu13==9.28.1.4 nvidia-nccl-cu13==2.32.3")
    }

    fn with_toolkit(mut self, cuda: &str, names: &str) -> Self {
        let components = names.split(' ').map(|name| (goal::get_component(name), None)).collect();
        self.installed.toolkits.push(InstalledToolkit { cuda: cuda.parse().unwrap(), components });
        self
    }

    /// Formats the release, the packages, the removals with `-` and the manual steps; or the conflicts.
    fn solve(&self) -> String {
        let stack = match solve_stack(&self.goal, &self.installed, &self.target) {
            Ok(stack) => stack,
            Err(conflicts) => {
                return Vec::from_iter(conflicts.iter().map(Conflict::to_string)).join("\n");
            }
        };
        let packages = stack
            .packages
            .iter()
            .map(|package| format!("{}=={}", package.format_name_with_extras(), package.version));
        let removals = stack.removals.iter().map(|name| format!("-{name}"));
        let steps = stack.manual_steps.iter().map(|step| format!("({step})"));
        format!(
            "{}: {}",
            stack.cuda,
            Vec::from_iter(packages.chain(removals).chain(steps)).join(" ")
        )
    }

    /// Asserts that the result of `solve` contains each `|`-separated part of `expected`. A part
    /// that starts with `!` must be absent.
    #[track_caller]
    fn assert_result(&self, expected: &str) {
        let actual = self.solve();
        for part in expected.split('|') {
            let is_present = actual.contains(part.trim_prefix('!'));
            assert_eq!(is_present, !part.starts_with('!'), "`{part}` in: {actual}");
        }
    }
}

fn parse_package(requirement: &str) -> Package {
    let (name, version) = requirement.split_once("==").unwrap();
    Package { name: name.to_owned(), version: version.to_owned() }
}

#[test]
fn leaves_overwritten_wheels_to_the_pins_of_torch_from_its_index() {
    Case::new("torch", "60", "560")
        .with_default_torch()
        .with_wheels(
            "nvidia-nccl-cu12==2.26.2 nvidia-cusparselt-cu12==0.6.3 nvidia-cusparselt-cu13==0.8.1",
        )
        .assert_result("+cu126|-nvidia-nccl-cu12|-nvidia-cusparselt-cu13|!nvidia-nccl-cu12==");
}

#[test]
fn selects_cudnn_that_supports_volta() {
    Case::new("nvcc cudnn", "70", "535").assert_result(
        "12.2: cuda-nvcc-impl==12.2.140|nvidia-cudnn-cu12==9.10.2.21|libcublas-dev|!gxx",
    );
    Case::new("nvcc cudnn", "70 90", "").assert_result("12.9: |nvidia-cudnn-cu12==9.10.2.21");
}

#[test]
fn pins_nvvm_and_crt_to_the_release_of_nvcc() {
    Case::new("nvcc", "120", "580").assert_result(
        "13.0: |nvidia-cuda-nvcc==13.0.88|nvidia-nvvm==13.0.88|nvidia-cuda-crt==13.0.88|cccl==13.0.85",
    );
}

#[test]
fn selects_cudnn_that_the_driver_supports() {
    Case::new("cudnn", "120", "580")
        .assert_result("nvidia-cudnn-cu13==9.25.1.1|nvidia-cublas==13.1.");
    Case::new("cudnn@9.29", "120", "580").assert_result("9.29.0.40|install driver 615 or newer");
}

#[test]
fn uses_only_available_sources() {
    let without_pypi = |case: &mut Case| case.goal.sources.pypi = false;
    Case::new("nvcc cudnn", "120", "620")
        .with(without_pypi)
        .assert_result("13.2: | cudnn==9.20|!nvidia-");
    Case::new("nvcc cudnn", "70", "535")
        .with(without_pypi)
        .assert_result(" cudnn==9.10.2.21|!nvidia-");
    Case::new("nvcc cuobjdump", "90", "580")
        .assert_result("nvidia-cuda-nvcc==13.0.|nvidia-cuda-cuobjdump==13.");
    let without_conda = |case: &mut Case| case.goal.sources.conda_forge = false;
    Case::new("nvcc", "70", "535").with(without_conda).assert_result("12.2: (install CUDA 12.2");
    Case::new("nvcc", "90", "580")
        .with_gcc("")
        .with(without_conda)
        .assert_result("(install g++ 15");
}

#[test]
fn adds_gcc_only_if_needed_or_requested() {
    Case::new("nvcc", "70", "535").with_gcc("13.3").assert_result("gxx_impl_linux-64==12.|sysroot");
    Case::new("nvcc", "90", "580").with_gcc("").assert_result("gxx_impl_linux-64==15.");
    Case::new("nvcc gcc@11", "90", "580").assert_result("gxx_impl_linux-64==11.");
    Case::new("nvcc gcc@12", "90", "580").assert_result("!gxx");
    Case::new("nvcc gcc@14", "70", "535").assert_result("12.9: |gxx_impl_linux-64==14.");
    Case::new("cublas", "90", "580").with_gcc("").assert_result("!gxx");
    let with_new_glibc = |case: &mut Case| case.target.glibc = Some(Version::new(&[2, 42]));
    Case::new("nvcc", "90", "580").with(with_new_glibc).assert_result("13.0: |gxx");
}

#[test]
fn lists_manual_steps() {
    Case::new("nvcc cudnn", "70", "")
        .with_cuda("11.8")
        .assert_result("nvidia-cudnn-cu11|(install CUDA 11.8");
    Case::new("nvcc", "89", "581")
        .with_windows()
        .assert_result("nvidia-cuda-nvcc==13.0|VisualStudio.2022");
    Case::new("tensorrt", "89", "580").assert_result("(install TensorRT for CUDA 13");
    let on_this_machine = |case: &mut Case| case.target.runtime.is_local = true;
    Case::new("nvcc", "90", "").with(on_this_machine).assert_result("(install driver 620 or newer");
    Case::new("nvcc", "70", "590")
        .with(on_this_machine)
        .assert_result("12.9: |(install driver 580 from");
}

#[test]
fn prefers_smallest_change() {
    let create_case =
        |names| Case::new(names, "90", "620").with_toolkit("12.4", "nvcc cudart cublas nvrtc");
    assert_eq!(create_case("nvcc cublas").solve(), "12.4: ");
    create_case("nvcc cudnn").assert_result("12.4: nvidia-cudnn-cu12|!cublas|!nvcc");
    Case::new("nvcc cudnn", "90", "620")
        .with_default_torch()
        .with_toolkit("13.2", "cudart cudnn")
        .assert_result("13.2: nvidia-cuda-nvcc==13.2.|!cudnn|!torch");
    assert_eq!(Case::new("torch", "90", "580").with_default_torch().solve(), "13.2: ");
}

#[test]
fn selects_torch_by_gpu_and_driver() {
    let pypi_only = |case: &mut Case| case.goal.pypi_only = true;
    assert_eq!(Case::new("torch", "90", "580").solve(), "13.2: torch==2.16.0");
    assert_eq!(Case::new("torch", "70", "535").solve(), "12.6: torch==2.14.1+cu126");
    assert_eq!(Case::new("torch", "70", "535").with(pypi_only).solve(), "12.8: torch==2.10.0");
    assert_eq!(Case::new("torch", "61", "580").with(pypi_only).solve(), "12.6: torch==2.7.1");
    assert_eq!(Case::new("torch", "120", "570").solve(), "12.8: torch==2.11.0+cu128");
    assert_eq!(Case::new("torch", "70 120", "580").solve(), "12.8: torch==2.10.0");
    assert_eq!(Case::new("torch", "89", "621").with_windows().solve(), "13.2: torch==2.16.0+cu132");
    Case::new("torch nvcc", "70", "535").assert_result("12.6: cuda-nvcc-impl==12.6.");
}

#[test]
fn replaces_torch_with_its_extensions_and_overlapping_wheels() {
    Case::new("torch", "70", "535").with_default_torch().with_wheels("torchvision==0.29.2").assert_result(
        "torch==2.14.1+cu126|torchvision==0.29.2+cu126|-torch |-nvidia-cudnn-cu13|-nvidia-nccl-cu13",
    );
    let cpu_case = Case::new("torch", "90", "580").with_framework("torch", "torch==2.5.1+cpu", "");
    assert_eq!(cpu_case.solve(), "12.4: torch==2.5.1 -torch");
}

#[test]
fn selects_one_cuda_major_for_frameworks_that_share_cudnn() {
    Case::new("torch jax", "90", "580").assert_result("torch==2.16.0 jax[cuda13]|!cudnn");
    Case::new("torch tensorflow", "90", "580")
        .assert_result("torch==2.14.1+cu126 tensorflow[and-cuda]");
    Case::new("torch jax", "90", "580")
        .with_default_torch()
        .with_framework("jax", "jax==0.10.2", "12")
        .with_wheels("nvidia-cudnn-cu12==9.29.0.40")
        .assert_result(
            "jax[cuda13]==0.10.2|!torch|-jax-cuda12-plugin|-nvidia-cudnn-cu12|-nvidia-cudnn-cu13|nvidia-cudnn-cu13==9.28.1.4",
        );
}

#[test]
fn pins_cudnn_only_if_the_newest_is_unsuitable() {
    Case::new("jax", "70", "535").assert_result("jax[cuda12]|nvidia-cudnn-cu12==9.10.2.21");
    Case::new("tensorflow", "61", "580").assert_result("nvidia-cudnn-cu12==9.10.2.21");
    Case::new("jax", "90", "620").assert_result("jax[cuda13]|!cudnn");
    let case = Case::new("jax", "70", "535")
        .with_framework("jax", "jax==0.10.2", "12")
        .with_wheels("nvidia-cudnn-cu12==9.29.0.40");
    assert_eq!(case.solve(), "12: nvidia-cudnn-cu12==9.10.2.21");
}

#[test]
fn selects_other_frameworks_by_their_gpu_code() {
    Case::new("vllm", "90", "580").assert_result("13.0: torch==2.14.0 vllm==0.36.0");
    Case::new("cupy", "61", "580").assert_result("cupy-cuda12x[ctk]");
    Case::new("ctranslate2", "89", "580").assert_result("ctranslate2==|nvidia-cublas-cu12==12.9");
    Case::new("onnxruntime", "70", "580")
        .assert_result("onnxruntime-gpu[cuda,cudnn]==1.26.0|cu12==9.10.2.21");
    Case::new("onnxruntime", "100", "580").assert_result("onnxruntime-gpu[cuda,cudnn]==1.28.0");
}

#[test]
fn names_both_sides_of_a_conflict() {
    Case::new("nvcc", "70", "")
        .with_cuda("13")
        .assert_result("CUDA 13 conflicts with sm_70: |12.9");
    Case::new("nvcc", "", "535")
        .with_cuda("13")
        .assert_result("CUDA 13 conflicts with driver 535: |580");
    Case::new("nvcc", "", "").with_cuda("14").assert_result("CUDA 14 conflicts with the catalog");
    Case::new("nvcc@13", "70", "").assert_result("`nvcc@13` conflicts with sm_70");
    Case::new("nvcc", "120", "535").assert_result("sm_120 conflicts with driver 535");
    Case::new("cudnn>=9.20", "70", "").assert_result("`cudnn>=9.20` conflicts with sm_70");
    Case::new("cudnn@8", "", "").with_cuda("13").assert_result("`cudnn@8` conflicts with CUDA 13");
    Case::new("cudnn@8 cublas@13", "", "").assert_result("`cudnn@8` conflicts with `cublas@13`");
    Case::new("nvcc gcc@15", "70", "").assert_result("`gcc@15` conflicts with CUDA 12.9");
    Case::new("torch@2.16", "70", "").assert_result("`torch@2.16` conflicts with sm_70");
    Case::new("torch@2.0", "80", "").assert_result("`torch@2.0` conflicts with Python 3.12");
    Case::new("torch@2.16 tensorflow", "90", "")
        .assert_result("`torch@2.16` conflicts with `tensorflow`");
    Case::new("tensorflow", "90", "")
        .with_default_torch()
        .assert_result("with the installed torch 2.16.0");
    Case::new("jax", "90", "").with_windows().assert_result("`jax` conflicts with Windows");
}

#[test]
fn parses_and_formats_requirements() {
    for text in ["nvcc", "gcc@11", "cudnn>=9,<10", "torch@2.7", "vllm<0.30"] {
        assert_eq!(text.parse::<GoalRequirement>().unwrap().to_string(), text);
    }
    let get_error = |text: &str| text.parse::<GoalRequirement>().unwrap_err().to_string();
    assert!(get_error("troch").contains("did you mean `torch`"));
    assert!(get_error("driver").contains("cannot be installed"));
}
