"""
The discovery functions of CUDAapi.jl, implemented with the `cudascout` program.

The program is the one that `CUDASCOUT_PROGRAM` names, else the one on `PATH`.
`JULIA_DEBUG=CudaScout` shows every searched directory.
"""
module CudaScout

using Libdl

export find_toolkit, find_toolkit_version, parse_toolkit_version
export find_cuda_library, load_cuda_library, find_cuda_binary, find_libdevice, find_libcudadevrt
export has_cuda, has_cuda_gpu, usable_cuda_gpus

include("program.jl")
include("discovery.jl")
include("driver.jl")

precompile(find_toolkit, ())
precompile(find_cuda_library, (String, Vector{String}))
precompile(find_cuda_binary, (String, Vector{String}))

end
