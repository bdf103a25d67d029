# A plain C++ project that uses cuDNN unless USE_CUDNN is off.
cmake_minimum_required(VERSION 3.25)
project(cudnn_example CXX)

option(USE_CUDNN "Build with cuDNN" ON)

# A project keeps its own copy of the modules, which `cudascout cmake cmake` writes. In cudascout's
# repository, the example uses the original modules.
list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake" "${PROJECT_SOURCE_DIR}/../../crates/cudascout-cli/cmake")

add_executable(cudnn_example main.cpp)

if(USE_CUDNN)
  find_package(CUDNN 7 QUIET)
  if(NOT CUDNN_FOUND)
    message(FATAL_ERROR "USE_CUDNN is on, but no cuDNN can be used.\n${CUDNN_NOT_FOUND_REASON}\n"
      "Set -DCUDNN_ROOT=<directory>, or build without cuDNN: -DUSE_CUDNN=0")
  endif()
  message(STATUS "Using cuDNN ${CUDNN_VERSION}: ${CUDNN_LIBRARIES}")
  target_link_libraries(cudnn_example PRIVATE CUDNN::cudnn)
  target_compile_definitions(cudnn_example PRIVATE USE_CUDNN)
endif()
