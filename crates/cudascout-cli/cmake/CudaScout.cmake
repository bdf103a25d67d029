#
# Include this before project(). It sets CMAKE_CUDA_COMPILER, CUDAToolkit_ROOT,
# CMAKE_CUDA_HOST_COMPILER and CMAKE_CUDA_ARCHITECTURES to compatible values.
# Values that are already set are kept and checked. The project's cudascout.toml applies too.
#
#   CUDASCOUT_GPU        GPUs to build for, instead of the local ones
#   CUDASCOUT_REQUIRE    required libraries and tools, such as cudnn@9
#   CUDASCOUT_KEEP_ARCH  do not set CMAKE_CUDA_ARCHITECTURES
#   CUDASCOUT_OPTIONAL   continue if there is no usable toolkit

include("${CMAKE_CURRENT_LIST_DIR}/CudaScoutFind.cmake")

# Warns if the project file no longer accepts `toolkit`, which an earlier configure step selected.
function(_cudascout_check_cached_toolkit toolkit)
  # The project file takes precedence over CUDACXX, but not over --cuda.
  execute_process(COMMAND "${CUDASCOUT_EXECUTABLE}" find toolkit "--cuda=${toolkit}"
    WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}" OUTPUT_VARIABLE cached_root ERROR_QUIET OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND "${CUDASCOUT_EXECUTABLE}" find toolkit "--env=CUDACXX=${toolkit}"
    WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}" OUTPUT_VARIABLE project_root ERROR_QUIET OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(cached_root AND NOT cached_root STREQUAL project_root)
    message(WARNING "cudascout: this build tree uses a toolkit that does not satisfy the project file.\n"
      " toolkit: ${cached_root}\n project file: ${_CUDASCOUT_PROJECT_FILE}\n"
      "To select another, run `cudascout install` if it is missing, and configure with `cmake --fresh`.")
  endif()
endfunction()

function(_cudascout_select_toolkit)
  if(NOT CUDASCOUT_EXECUTABLE)
    message(STATUS "cudascout is not installed, so CMake's own search for the CUDA toolkit is used")
    return()
  endif()
  _cudascout_get_toolkit_arguments(arguments)
  if(NOT arguments MATCHES "^--cuda=([^;]*)")
    set(_CUDASCOUT_SELECTS_TOOLKIT ON CACHE INTERNAL "")
  elseif(_CUDASCOUT_SELECTS_TOOLKIT AND _CUDASCOUT_PROJECT_FILE)
    _cudascout_check_cached_toolkit("${CMAKE_MATCH_1}")
  endif()
  foreach(requirement IN LISTS CUDASCOUT_REQUIRE)
    list(APPEND arguments "--require=${requirement}")
  endforeach()
  if(CUDASCOUT_KEEP_ARCH)
    list(APPEND arguments --keep-arch)
  endif()
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND arguments "--env=CUDAHOSTCXX=${CMAKE_CUDA_HOST_COMPILER}")
  endif()
  # Discard a cached list that an earlier run computed for another CUDASCOUT_GPU or project file.
  # Existing build directories contain these two cache variables, so their names are fixed.
  if("${_CUDASCOUT_CHOSEN}" STREQUAL "$CACHE{CMAKE_CUDA_ARCHITECTURES}"
      AND NOT "${_CUDASCOUT_CHOSEN_FOR}" STREQUAL "${CUDASCOUT_GPU}${_CUDASCOUT_PROJECT_HASH}")
    unset(CMAKE_CUDA_ARCHITECTURES CACHE)
  endif()
  set(initial_architectures "${CMAKE_CUDA_ARCHITECTURES}")
  if(CMAKE_CUDA_ARCHITECTURES)
    string(REPLACE ";" "\\;" architectures "${CMAKE_CUDA_ARCHITECTURES}")
    list(APPEND arguments "--env=CUDAARCHS=${architectures}")
  endif()
  execute_process(COMMAND "${CUDASCOUT_EXECUTABLE}" env --format cmake "--env=CMAKE_COMMAND=${CMAKE_COMMAND}" ${arguments}
    WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}"
    RESULT_VARIABLE result OUTPUT_VARIABLE settings ERROR_VARIABLE report ERROR_STRIP_TRAILING_WHITESPACE)
  if(result EQUAL 0)
    # Each find module selects its library itself, for the version passed to find_package().
    string(REGEX REPLACE "set\\((CUDNN|NCCL|TensorRT)_ROOT [^\n]*" "" settings "${settings}")
    cmake_language(EVAL CODE "${settings}")
    if("${initial_architectures}" STREQUAL "")
      set(_CUDASCOUT_CHOSEN "${CMAKE_CUDA_ARCHITECTURES}" CACHE INTERNAL "")
      set(_CUDASCOUT_CHOSEN_FOR "${CUDASCOUT_GPU}${_CUDASCOUT_PROJECT_HASH}" CACHE INTERNAL "")
    endif()
    message(STATUS "${report}")
  elseif(CUDASCOUT_OPTIONAL)
    message(STATUS "cudascout: no usable CUDA toolkit\n${report}")
  else()
    _cudascout_indent_lines(report)
    message(FATAL_ERROR "cudascout: no CUDA toolkit is usable for this build.\n${report}")
  endif()
endfunction()

_cudascout_select_toolkit()
