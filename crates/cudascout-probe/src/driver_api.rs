//! Calls NVML and the CUDA driver API. A broken driver can hang, so this runs only in a child process.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    ptr,
};

use anyhow::Result;
use libloading::Library;

type Device = *mut c_void;

/// `NVML_ERROR_DRIVER_NOT_LOADED` and `NVML_ERROR_GPU_NOT_FOUND`, which are normal without a GPU.
const NO_GPU_STATUSES: [c_int; 2] = [9, 28];

/// `NVML_ERROR_NO_PERMISSION`. NVML counts the GPUs that a cgroup denies, but returns no handle for them.
const NO_PERMISSION: c_int = 4;

const NVML_NAMES: &[&str] = match cfg!(windows) {
    true => &["nvml.dll", r"C:\Program Files\NVIDIA Corporation\NVSMI\nvml.dll"],
    false => &["libnvidia-ml.so.1", "/usr/lib/wsl/lib/libnvidia-ml.so.1"],
};

/// Calls the C function `$name` of `$library`, which returns a status.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $type:ty)*) => {
        // SAFETY: each use states the function's signature as NVIDIA's header declares it,
        // and passes pointers to buffers that outlive the call.
        unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>($name).map(|function| function($($argument),*)) }
    };
}

pub(crate) use call;

pub(crate) const LIBCUDA: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// Loads the first of `names` that the loader finds.
fn load_library(names: &[&str]) -> Option<Library> {
    // SAFETY: the driver's libraries are designed to be loaded by any program.
    names.iter().find_map(|name| unsafe { Library::new(*name) }.ok())
}

/// Queries the GPUs and the driver version, and returns the lines that discovery parses.
pub fn query_driver() -> Result<String> {
    let mut lines = match load_library(NVML_NAMES) {
        Some(nvml) => query_devices(&nvml)?,
        None => Vec::new(),
    };
    if let Some(cuda) = load_library(&[LIBCUDA]) {
        let mut version_code = 0;
        call!(cuda, "cuDriverGetVersion", &mut version_code => *mut c_int)?;
        lines.push(format!("cuda, {version_code}"));
    }
    Ok(lines.join("\n"))
}

/// Returns one line for each accessible GPU, or for each error.
fn query_devices(nvml: &Library) -> Result<Vec<String>> {
    match call!(nvml, "nvmlInit_v2")? {
        0 => {}
        status if NO_GPU_STATUSES.contains(&status) => return Ok(Vec::new()),
        status => {
            return Ok(vec![format!("fault, nvmlInit failed: {}", format_status(nvml, status))]);
        }
    }
    let version = read_buffer(
        |buffer, size| call!(nvml, "nvmlSystemGetDriverVersion", buffer => *mut c_char, size => c_uint),
    )?;
    let mut count = 0;
    call!(nvml, "nvmlDeviceGetCount_v2", &mut count => *mut c_uint)?;
    let query_device = |index| {
        let (mut device, mut major, mut minor) = (ptr::null_mut(), 0, 0);
        let status = call!(nvml, "nvmlDeviceGetHandleByIndex_v2", index => c_uint, &mut device => *mut Device)?;
        match status {
            0 => {}
            NO_PERMISSION => return Ok(None),
            _ => {
                return Ok(Some(format!(
                    "fault, GPU {index} cannot be reached: {}",
                    format_status(nvml, status)
                )));
            }
        }
        call!(nvml, "nvmlDeviceGetCudaComputeCapability", device => Device, &mut major => *mut c_int, &mut minor => *mut c_int)?;
        let uuid = read_buffer(
            |buffer, size| call!(nvml, "nvmlDeviceGetUUID", device => Device, buffer => *mut c_char, size => c_uint),
        )?;
        let name = read_buffer(
            |buffer, size| call!(nvml, "nvmlDeviceGetName", device => Device, buffer => *mut c_char, size => c_uint),
        )?;
        Ok(Some(format!("{version}, {major}.{minor}, {uuid}, {name}")))
    };
    (0..count).map(query_device).filter_map(Result::transpose).collect()
}

fn format_status(nvml: &Library, status: c_int) -> String {
    format!("{} (code {status})", get_error_string(nvml, "nvmlErrorString", status))
}

/// Returns the text for `status` from `function`, the error string function of NVML or cuDNN.
pub(crate) fn get_error_string(library: &Library, function: &str, status: c_int) -> String {
    // SAFETY: the signature is that of both headers.
    read_c_string(unsafe {
        let symbol = library.get::<unsafe extern "C" fn(c_int) -> *const c_char>(function);
        symbol.map_or(ptr::null(), |function| function(status))
    })
}

/// Copies the C string at `pointer`. A null pointer gives an empty string.
pub(crate) fn read_c_string(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: NVIDIA's libraries return error names as static strings.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// Returns the C string that `fill_buffer` writes, given a buffer and its size.
fn read_buffer(
    fill_buffer: impl FnOnce(*mut c_char, c_uint) -> Result<c_int, libloading::Error>,
) -> Result<String> {
    let mut buffer = [0u8; 256];
    fill_buffer(buffer.as_mut_ptr().cast(), 255)?;
    Ok(CStr::from_bytes_until_nul(&buffer)?.to_string_lossy().into_owned())
}
