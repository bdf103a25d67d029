const Path = Union{String,Nothing}

"""
    find_toolkit() -> Vector{String}

The root of the selected toolkit, or an empty list. The other functions take it as `dirs`.
"""
function find_toolkit()::Vector{String}
    root = query_first("toolkit", [String[]])
    return root === nothing ? String[] : [root]
end

"""
    find_toolkit_version(dirs = find_toolkit()) -> VersionNumber

The version of the first toolkit in `dirs`, read from its files. Throws if there is none.
"""
function find_toolkit_version(dirs::AbstractVector = find_toolkit())::VersionNumber
    attempts = Vector{String}[["--json", "--cuda=$(abspath(dir))"] for dir in dirs]
    output = query_first("toolkit", attempts)
    version = match(r"\"version\": \"(\d+(\.\d+){0,2})", something(output, ""))
    version === nothing && error("there is no CUDA toolkit in $dirs")
    return VersionNumber(version[1])
end

"""
    parse_toolkit_version(tool) -> VersionNumber

The version that a tool of the toolkit, such as ptxas, prints when it is run.
"""
function parse_toolkit_version(tool::AbstractString)::VersionNumber
    banner = read(addenv(`$tool --version`, "LC_ALL" => "C"), String)
    version = match(r"\bV(\d+\.\d+\.\d+)", banner)
    version === nothing && error("$tool printed no CUDA version: $(repr(banner))")
    return VersionNumber(version[1])
end

"""
    find_cuda_library(name, dirs = [], versions = []) -> Union{String,Nothing}

The path of a library compatible with the toolkit in `dirs`. Other directories in `dirs` are
searched first.
No `versions` are needed. If some are given, as a list or a keyword, the library must have the major
version of one, and a copy with the minor version too is preferred.
"""
function find_cuda_library(
    name::AbstractString,
    dirs::AbstractVector = String[],
    positional_versions::AbstractVector = VersionNumber[];
    versions::AbstractVector = positional_versions,
)::Path
    name in ("cuda", "nvcuda") && return find_driver()
    name in ("nvml", "nvidia-ml") && return find_nvml()
    attempts = list_attempts(dirs)
    path = query_first(String(name), attempts)
    (path === nothing || isempty(versions)) && return path
    requested = sort!(VersionNumber.(versions); rev = true)
    minor_bounds = ["$(v.major).$(v.minor)" for v in requested]
    bounds = unique!([minor_bounds; ["$(v.major)" for v in requested]])
    for bound in bounds
        path = query_first("$name@$bound", attempts)
        path === nothing || return path
    end
    return nothing
end

"""
    load_cuda_library(name, dirs = []) -> Ptr{Cvoid}

Opens a library after its sub-libraries and its dependencies from the same set, regardless of the
loader's search path. Throws, with the findings, if there is none.
"""
function load_cuda_library(name::AbstractString, dirs::AbstractVector = String[])::Ptr{Cvoid}
    attempts = Vector{String}[[options; "--load-order"] for options in list_attempts(dirs)]
    files = query_first(String(name), attempts)
    files === nothing && error(run_find(String(name), attempts[end])[3])
    return last(map(dlopen, split(files, '\n')))
end

"""
    find_cuda_binary(name, dirs = []) -> Union{String,Nothing}

The path of a tool of the toolkit, such as `ptxas`.
"""
find_cuda_binary(name::AbstractString, dirs::AbstractVector = String[])::Path =
    query_first(String(name), list_attempts(dirs))

"""
    find_libdevice([targets,] dirs) -> Union{String,Nothing}

The path of the device library. One file supports all `targets`.
"""
find_libdevice(dirs::AbstractVector = String[])::Path = query_first("libdevice", list_attempts(dirs))
find_libdevice(_targets, dirs::AbstractVector)::Path = find_libdevice(dirs)

"""
    find_libcudadevrt(dirs) -> Union{String,Nothing}

The path of the static device runtime.
"""
find_libcudadevrt(dirs::AbstractVector = String[])::Path = query_first("cudadevrt", list_attempts(dirs))
