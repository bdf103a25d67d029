//! The child process: the only code of the probe that loads NVIDIA's libraries.

#![expect(clippy::disallowed_methods, reason = "runs in the child process of a probe")]

use std::{
    env,
    error::Error,
    ffi::{c_char, c_int, c_uint, c_void},
    mem::ManuallyDrop,
    path::{Path, PathBuf},
    process::ExitCode,
    ptr::{null, null_mut},
};

use anyhow::Result;
use clap::Args;
use cudascout_core::rules::device_code::JitSettings;
use libloading::Library;

use crate::{
    driver_api::{LIBCUDA, call, get_error_string, read_c_string},
    event::{ApiError, Event, Failure},
};

type Handle = *mut c_void;
type Address = u64;
type StepResult<T = ()> = Result<T, Failure>;

/// A kernel that stores 42. Every driver since 384 compiles it, for any GPU.
const KERNEL_PTX: &str = ".version 6.0\n.target TARGET\n.address_size 64
.visible .entry probe(.param .u64 target) {
  .reg .u64 address; .reg .u32 value;
  ld.param.u64 address, [target];
  mov.u32 value, 42;
  st.u32 [address], value;
  ret;
}\0";

#[derive(Debug, Args)]
pub struct ChildArguments {
    /// The cuDNN to call; without it, a kernel is launched on each GPU.
    cudnn: Option<PathBuf>,
}

/// Runs the probe that `arguments` select, and prints its events.
pub fn run_child(arguments: &ChildArguments) -> Result<ExitCode> {
    // SAFETY: no other thread has started.
    unsafe {
        // The driver would cache the compiled kernel in the user's home directory.
        env::set_var("CUDA_CACHE_DISABLE", "1");
        JitSettings::DISABLE_VARIABLES.iter().for_each(|name| env::remove_var(name));
        // On Windows, cuDNN finds its sub-libraries only through PATH.
        if let Some(directory) =
            arguments.cudnn.as_deref().and_then(Path::parent).filter(|_| cfg!(windows))
        {
            let path = env::var_os("PATH").unwrap_or_default();
            env::set_var(
                "PATH",
                env::join_paths([directory.to_owned()].into_iter().chain(env::split_paths(&path)))?,
            );
        }
    }
    let run_probe = || {
        let driver = Driver(load_library(Path::new(LIBCUDA))?);
        let gpu_count = driver.initialize()?;
        match &arguments.cudnn {
            Some(cudnn) => run_convolution(&driver, gpu_count, cudnn),
            None => {
                (0..gpu_count).for_each(|gpu| {
                    print_event(driver.probe_gpu(gpu).map_or_else(Event::Failed, Event::Launched))
                });
                Ok(())
            }
        }
    };
    run_probe().unwrap_or_else(|failure| print_event(Event::Failed(failure)));
    print_event(Event::Finished);
    Ok(ExitCode::SUCCESS)
}

/// Prints `event` on a new line, because a library may have printed an unterminated one.
fn print_event(event: Event) {
    println!("\n{}", serde_json::to_string(&event).unwrap_or_default());
}

/// Loads the library at `path` and never unloads it: unloading a driver with running threads can crash.
fn load_library(path: &Path) -> StepResult<ManuallyDrop<Library>> {
    // SAFETY: these libraries are designed to be loaded by any program.
    Ok(ManuallyDrop::new(unsafe { Library::new(path) }?))
}

impl From<libloading::Error> for Failure {
    fn from(error: libloading::Error) -> Self {
        Self::Load(error.source().map_or_else(|| error.to_string(), ToString::to_string))
    }
}

/// Calls `$name` of `$api`, and converts a nonzero status to a [`Failure`].
macro_rules! call_checked {
    ($api:expr, $name:literal $($arguments:tt)*) => {
        match call!($api.0, $name $($arguments)*)? {
            0 => Ok(()),
            status => Err($api.create_failure($name, status)),
        }
    };
}

struct Driver(ManuallyDrop<Library>);

impl Driver {
    fn create_failure(&self, function: &str, status: c_int) -> Failure {
        let mut name = null();
        let _ = call!(self.0, "cuGetErrorName", status => c_int, &mut name => *mut *const c_char);
        let error =
            ApiError { function: function.to_owned(), status, status_name: read_c_string(name) };
        Failure::Driver { error, gpu: None }
    }

    /// Initializes the driver, and returns the number of GPUs, which is at least one.
    fn initialize(&self) -> StepResult<c_int> {
        const NO_DEVICE: c_int = 100;
        let mut count = 0;
        call_checked!(self, "cuInit", 0 => c_uint)?;
        call_checked!(self, "cuDeviceGetCount", &mut count => *mut c_int)?;
        if count > 0 { Ok(count) } else { Err(self.create_failure("cuDeviceGetCount", NO_DEVICE)) }
    }

    /// Makes the primary context of the GPU at `index` current, and returns its device handle.
    fn activate_context(&self, index: c_int) -> StepResult<c_int> {
        let (mut device, mut context) = (0, null_mut());
        call_checked!(self, "cuDeviceGet", &mut device => *mut c_int, index => c_int)?;
        call_checked!(self, "cuDevicePrimaryCtxRetain", &mut context => *mut Handle, device => c_int)?;
        call_checked!(self, "cuCtxSetCurrent", context => Handle)?;
        Ok(device)
    }

    fn copy_to_device<T>(&self, values: &[T]) -> StepResult<Address> {
        let (mut address, size) = (0, size_of_val(values));
        call_checked!(self, "cuMemAlloc_v2", &mut address => *mut Address, size => usize)?;
        call_checked!(self, "cuMemcpyHtoD_v2", address => Address, values.as_ptr() => *const T, size => usize)?;
        Ok(address)
    }

    fn copy_from_device<T: Default>(&self, address: Address) -> StepResult<T> {
        let mut value = T::default();
        call_checked!(self, "cuCtxSynchronize")?;
        call_checked!(self, "cuMemcpyDtoH_v2", &mut value => *mut T, address => Address, size_of::<T>() => usize)?;
        Ok(value)
    }

    /// Runs the kernel on the GPU at `index`, verifies the result, and returns the name of the GPU.
    fn probe_gpu(&self, index: c_int) -> StepResult<String> {
        let name = format!("GPU {index}");
        match self.run_kernel(index) {
            Ok(42) => Ok(name),
            Ok(_) => Err(Failure::WrongResult(format!("a kernel on {name}"))),
            Err(Failure::Driver { error, .. }) => Err(Failure::Driver { error, gpu: Some(name) }),
            Err(failure) => Err(failure),
        }
    }

    fn run_kernel(&self, index: c_int) -> StepResult<u32> {
        const CAPABILITY_MAJOR: c_int = 75;
        let device = self.activate_context(index)?;
        let (mut major, mut module, mut function) = (0, null_mut(), null_mut());
        call_checked!(self, "cuDeviceGetAttribute", &mut major => *mut c_int, CAPABILITY_MAJOR => c_int, device => c_int)?;
        let ptx = KERNEL_PTX
            .replace("TARGET", &format!("sm_{}0", if major < 5 { 3 } else { major.min(7) }));
        call_checked!(self, "cuModuleLoadData", &mut module => *mut Handle, ptx.as_ptr() => *const u8)?;
        call_checked!(self, "cuModuleGetFunction", &mut function => *mut Handle, module => Handle, c"probe".as_ptr() => *const c_char)?;
        let mut address = self.copy_to_device(&[0_u32])?;
        let mut arguments: [Handle; 1] = [(&raw mut address).cast()];
        call_checked!(self, "cuLaunchKernel", function => Handle,
            1 => c_uint, 1 => c_uint, 1 => c_uint, 1 => c_uint, 1 => c_uint, 1 => c_uint,
            0 => c_uint, null_mut() => Handle, arguments.as_mut_ptr() => *mut Handle, null_mut() => *mut Handle)?;
        self.copy_from_device(address)
    }
}

struct Cudnn(ManuallyDrop<Library>);

impl Cudnn {
    fn create_failure(&self, function: &str, status: c_int) -> Failure {
        let status_name = get_error_string(&self.0, "cudnnGetErrorString", status);
        Failure::Cudnn(ApiError { function: function.to_owned(), status, status_name })
    }

    /// Creates the descriptor of one float image of `side` by `side` pixels.
    fn create_tensor_descriptor(&self, side: c_int) -> StepResult<Handle> {
        let mut descriptor = null_mut();
        call_checked!(self, "cudnnCreateTensorDescriptor", &mut descriptor => *mut Handle)?;
        call_checked!(self, "cudnnSetTensor4dDescriptor", descriptor => Handle, NCHW => c_int, FLOAT => c_int,
            1 => c_int, 1 => c_int, side => c_int, side => c_int)?;
        Ok(descriptor)
    }
}

const NCHW: c_int = 0;
const FLOAT: c_int = 0;

/// Runs a convolution with the cuDNN at `path`, which makes it load all of its sub-libraries.
fn run_convolution(driver: &Driver, gpu_count: c_int, path: &Path) -> StepResult {
    const CROSS_CORRELATION: c_int = 1;
    const IMPLICIT_GEMM: c_int = 0;
    // The kernel probe has already reported the GPUs whose context cannot be activated.
    (1..gpu_count).fold(driver.activate_context(0), |result, gpu| {
        result.or_else(|_| driver.activate_context(gpu))
    })?;
    let cudnn = Cudnn(load_library(path)?);
    // SAFETY: the signature is that of cuDNN's header.
    let version = unsafe { cudnn.0.get::<unsafe extern "C" fn() -> usize>("cudnnGetVersion")?() };
    print_event(Event::CudnnVersion(version as u32));
    let (mut handle, mut filter, mut convolution) = (null_mut(), null_mut(), null_mut());
    call_checked!(cudnn, "cudnnCreate", &mut handle => *mut Handle)?;
    // cuDNN 9 deprecates these functions, so a later version may not have them.
    // SAFETY: the symbol is only looked up.
    if unsafe { cudnn.0.get::<Handle>("cudnnConvolutionForward") }.is_err() {
        print_event(Event::CudnnRan { has_convolved: false });
        return Ok(());
    }
    let (input, output) = (cudnn.create_tensor_descriptor(2)?, cudnn.create_tensor_descriptor(1)?);
    call_checked!(cudnn, "cudnnCreateFilterDescriptor", &mut filter => *mut Handle)?;
    call_checked!(cudnn, "cudnnSetFilter4dDescriptor", filter => Handle, FLOAT => c_int, NCHW => c_int,
        1 => c_int, 1 => c_int, 2 => c_int, 2 => c_int)?;
    call_checked!(cudnn, "cudnnCreateConvolutionDescriptor", &mut convolution => *mut Handle)?;
    call_checked!(cudnn, "cudnnSetConvolution2dDescriptor", convolution => Handle, 0 => c_int, 0 => c_int,
        1 => c_int, 1 => c_int, 1 => c_int, 1 => c_int, CROSS_CORRELATION => c_int, FLOAT => c_int)?;
    let (values, sum) =
        (driver.copy_to_device(&[1.0_f32, 2.0, 3.0, 4.0])?, driver.copy_to_device(&[0.0_f32])?);
    call_checked!(cudnn, "cudnnConvolutionForward", handle => Handle, &1.0 => *const f32,
        input => Handle, values => Address, filter => Handle, values => Address, convolution => Handle,
        IMPLICIT_GEMM => c_int, null_mut() => Handle, 0 => usize, &0.0 => *const f32, output => Handle, sum => Address)?;
    if driver.copy_from_device::<f32>(sum)? != 30.0 {
        return Err(Failure::WrongResult("a convolution".to_owned()));
    }
    print_event(Event::CudnnRan { has_convolved: true });
    Ok(())
}
