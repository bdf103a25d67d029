# A project with no cudascout integration: `cudascout run -- cmake -B build` builds it.
cmake_minimum_required(VERSION 3.25)
project(stock_example CXX)

enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

add_executable(stock_example main.cpp kernel.cu)
set_target_properties(stock_example PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
target_link_libraries(stock_example PRIVATE CUDA::cudart)
