"`Sys.which` also searches relative `PATH` entries and, on Windows, the working directory."
function find_program(name::String)::Union{String,Nothing}
    isempty(dirname(name)) || return Sys.which(name)
    for directory in split(get(ENV, "PATH", ""), Sys.iswindows() ? ';' : ':')
        path = isabspath(directory) ? Sys.which(joinpath(directory, name)) : nothing
        path === nothing || return path
    end
    return nothing
end

function get_program_path()::String
    override = get(ENV, "CUDASCOUT_PROGRAM", "")
    path = find_program(isempty(override) ? "cudascout" : override)
    path === nothing || return path
    isempty(override) || error("CUDASCOUT_PROGRAM is `$override`, which is not an executable")
    error("the program `cudascout` is not on PATH; install it, or set CUDASCOUT_PROGRAM")
end

"The exit code, stdout and stderr of `cudascout find`."
function run_find(name::String, options::Vector{String})::Tuple{Int,String,String}
    output, errors = Pipe(), Pipe()
    command = Cmd([get_program_path(); "find"; options; "--"; name])
    process = run(command, devnull, output, errors; wait = false)
    close(output.in)
    close(errors.in)
    # Reading stderr first cannot deadlock: stdout is written last and fits in the pipe buffer.
    error_text = read(errors, String)
    output_text = read(output, String)
    wait(process)
    return (process.termsignal != 0 ? 2 : process.exitcode, chomp(output_text), chomp(error_text))
end

"Returns the stdout of `cudascout find name` for the first of `attempts` that succeeds."
function query_first(name::String, attempts::Vector{Vector{String}})::Union{String,Nothing}
    for options in attempts
        @debug "cudascout find $name $(join(options, ' '))\n" * run_find(name, [options; "--why"])[3]
        code, output_text, errors = run_find(name, options)
        code == 0 && return output_text
        if code != 1
            @warn first(split(errors, "\n\nFor more information"))
            break
        end
    end
    return nothing
end

"Returns option lists: one per non-toolkit directory in `dirs`, then one per toolkit (at least one)."
function list_attempts(dirs::AbstractVector)::Vector{Vector{String}}
    toolkits, others = Vector{String}[], String[]
    for dir in dirs
        is_toolkit = run_find("toolkit", ["--cuda=$(abspath(dir))"])[1] == 0
        is_toolkit ? push!(toolkits, ["--cuda=$(abspath(dir))"]) : push!(others, "--in=$dir")
    end
    isempty(toolkits) && push!(toolkits, String[])
    return append!(Vector{String}[[toolkits[1]; other] for other in others], toolkits)
end
