find_driver()::Path = query_first("driver", [String[]])

"Returns the path of NVML, which is installed in the directory of the driver library."
function find_nvml()::Path
    driver = find_driver()
    driver === nothing && return nothing
    path = joinpath(dirname(driver), Sys.iswindows() ? "nvml.dll" : "libnvidia-ml.so.1")
    return isfile(path) ? path : nothing
end

"""
    has_cuda() -> Bool

Whether there is a driver library. A link-time stub does not count.
"""
has_cuda()::Bool = find_driver() !== nothing

"""
    has_cuda_gpu() -> Bool

Whether the driver reports a GPU. This initialises the driver in this process.
"""
has_cuda_gpu()::Bool = usable_cuda_gpus() > 0

"""
    usable_cuda_gpus(; suppress_output = false) -> Int

The number of GPUs: 0 without a driver, and -1, with a warning, if it cannot be initialised.
This initialises the driver in this process.
"""
function usable_cuda_gpus(; suppress_output::Bool = false)::Int
    # `--load-order` refuses a library in the working directory.
    files = query_first("driver", [["--load-order"]])
    files === nothing && return 0
    driver, count = dlopen(last(split(files, '\n'))), Ref{Cint}(0)
    status = ccall(dlsym(driver, :cuInit), Cint, (Cuint,), 0)
    if status == 0
        status = ccall(dlsym(driver, :cuDeviceGetCount), Cint, (Ref{Cint},), count)
    end
    status == 0 && return count[]
    suppress_output || @warn "The CUDA driver failed with error code $status; run `cudascout doctor` for the cause."
    return -1
end
