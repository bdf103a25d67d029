# `cargo xtask test --julia` runs this with the wheels of CUDA 13 as the active environment.

using CudaScout, Libdl, Test

const WHEELS = joinpath(only(readdir("$(ENV["VIRTUAL_ENV"])/lib"; join = true)), "site-packages/nvidia")

"Runs `script` in a new Julia process, and returns its stdout and stderr."
function run_julia(script, variables...)
    command = `$(Base.julia_cmd()) --project=$(Base.active_project()) -e $script`
    output = IOBuffer()
    run(pipeline(addenv(command, variables...); stdout = output, stderr = output))
    return String(take!(output))
end

"Creates a directory with a mock driver whose `cuInit` returns `status`."
function create_mock_driver(status)
    directory = mktempdir()
    source = "int cuInit(unsigned f) { return $status; } int cuDeviceGetCount(int *n) { *n = 2; return 0; }
              int cuDriverGetVersion(int *v) { *v = 13050; return 0; }"
    build = `gcc -shared -fPIC -xc - -Wl,--no-as-needed,-soname,libcuda.so.1 -o $directory/libcuda.so.1`
    run(pipeline(build; stdin = IOBuffer(source)))
    return directory
end

@testset "CudaScout" begin
    dirs = find_toolkit()
    cudnn = "$WHEELS/cudnn/lib/libcudnn.so.9"

    @testset "finds the toolkit and its files" begin
        @test dirs == ["$WHEELS/cu13"]
        @test find_toolkit_version(dirs) == v"13.5.79"
        @test parse_toolkit_version(find_cuda_binary("ptxas", dirs)) == v"13.5.79"
        @test find_libdevice(dirs) == "$WHEELS/cu13/nvvm/libdevice/libdevice.10.bc"
        @test find_libdevice([v"7.5"], dirs) == find_libdevice(dirs)
        @test find_libcudadevrt(dirs) == "$WHEELS/cu13/lib/libcudadevrt.a"
        @test_throws "no CUDA toolkit" find_toolkit_version([mktempdir()])
        @test_throws "no CUDA version" parse_toolkit_version("true")
    end

    @testset "finds libraries with and without versions" begin
        @test find_cuda_library("cudnn", dirs) == cudnn
        @test find_cuda_library("cudnn") == cudnn
        @test find_cuda_library("cudnn", dirs, [v"7.6", v"9"]) == cudnn
        @test find_cuda_library("cudnn", dirs; versions = [v"9.29.0"]) == cudnn
        @test find_cuda_library("cudnn", dirs, [v"8"]) === nothing
        @test find_cuda_library("cufft", dirs) === nothing
        @test (@test_logs (:warn, r"`cudnn`") find_cuda_library("cudn")) === nothing
    end

    @testset "searches non-toolkit directories first" begin
        directory = mkdir(joinpath(mktempdir(), "it's \$here"))
        symlink("$WHEELS/nccl/lib/libnccl.so.2", "$directory/libnccl.so.2")
        @test find_cuda_library("nccl", [dirs; directory]) == "$directory/libnccl.so.2"
        @test find_cuda_library("cudnn", [dirs; directory]) == cudnn
    end

    @testset "uses the project file and the store" begin
        store, project = mktempdir(), mktempdir()
        set = joinpath(store, "sets/cuda-12.9")
        mkpath("$set/lib64"), mkpath("$set/include")
        write("$set/.cudascout-set.json", "{}")
        write("$set/include/cuda_runtime_api.h", "#define CUDART_VERSION 12090\n")
        run(`gcc -shared -xc /dev/null -Wl,-soname,libcudart.so.12 -o $set/lib64/libcudart.so.12`)
        withenv("CUDASCOUT_HOME" => store) do
            cd(project) do
                @test find_toolkit() == dirs
                write("cudascout.toml", "cuda = '12.9'")
                @test find_toolkit() == [set]
                @test find_toolkit_version() == v"12.9"
                @test find_cuda_library("cudart") == "$set/lib64/libcudart.so.12"
                @test find_cuda_library("cudnn", dirs) == cudnn
                write("cudascout.toml", "cuda = '/opt'")
                @test (@test_logs (:warn, r"cudascout.toml:1") find_toolkit()) == []
            end
        end
    end

    @testset "calls into cuDNN" begin
        @test ccall(dlsym(dlopen(cudnn), :cudnnGetVersion), Csize_t, ()) == 92900
        create = dlsym(load_cuda_library("cudnn", dirs), :cudnnCreateTensorDescriptor)
        tensor = Ref(C_NULL)
        @test ccall(create, Cint, (Ref{Ptr{Cvoid}},), tensor) == 0 && tensor[] != C_NULL
        @test any(endswith("libcublasLt.so.13"), dllist())
        @test_throws "library-not-found" load_cuda_library("cufft", dirs)
    end

    @testset "queries the driver" begin
        report = "using CudaScout; print((has_cuda(), usable_cuda_gpus(suppress_output = true)))"
        @test has_cuda() || (usable_cuda_gpus(), has_cuda_gpu()) == (0, false)
        @test run_julia(report, "LD_LIBRARY_PATH" => create_mock_driver(0)) == "(true, 2)"
        @test run_julia(report, "LD_LIBRARY_PATH" => create_mock_driver(100)) == "(true, -1)"
    end

    @testset "logs the search with JULIA_DEBUG" begin
        log = run_julia("using CudaScout; find_cuda_library(\"cudnn\")", "JULIA_DEBUG" => "CudaScout")
        @test contains(log, "VIRTUAL_ENV") && contains(log, cudnn)
    end

    @testset "reports a missing program" begin
        withenv("CUDASCOUT_PROGRAM" => "/no/such") do
            @test_throws "CUDASCOUT_PROGRAM" find_toolkit()
        end
    end

    @testset "runs the documented examples" begin
        page = read(joinpath(@__DIR__, "../../../docs/python-and-julia.md"), String)
        @test run_julia(only(match(r"^```julia\n(.*?)^```"ms, page))) == "92900\n"
    end
end
