#
# find_package(TensorRT [version] [EXACT] [REQUIRED] [QUIET]) finds the TensorRT that is compatible
# with CMake's CUDA toolkit. Set TensorRT_ROOT to select a specific installation.
#
# Target: TensorRT::nvinfer, which also provides the toolkit's include directories.
# Variables: TensorRT_FOUND, TensorRT_VERSION, TensorRT_INCLUDE_DIRS, TensorRT_LIBRARIES, TensorRT_NOT_FOUND_REASON.

include("${CMAKE_CURRENT_LIST_DIR}/CudaScoutFind.cmake")
cudascout_find(TensorRT NAME tensorrt STEM nvinfer HEADER NvInfer.h VERSION_HEADER NvInferVersion.h
  MACROS "NV_TENSORRT|TRT")

# Create TensorRT::nvinfer_plugin and TensorRT::nvonnxparser if they are in the same directory.
if(TensorRT_FOUND)
  foreach(_tensorrt_component nvinfer_plugin nvonnxparser)
    string(REGEX REPLACE "nvinfer([^/]*)$" "${_tensorrt_component}\\1" _tensorrt_library "${TensorRT_LIBRARY}")
    if(EXISTS "${_tensorrt_library}" AND NOT TARGET TensorRT::${_tensorrt_component})
      add_library(TensorRT::${_tensorrt_component} UNKNOWN IMPORTED)
      set_target_properties(TensorRT::${_tensorrt_component} PROPERTIES
        IMPORTED_LOCATION "${_tensorrt_library}" INTERFACE_LINK_LIBRARIES TensorRT::nvinfer)
    endif()
  endforeach()
  unset(_tensorrt_library)
  if(NOT TARGET TensorRT::TensorRT)
    add_library(TensorRT::TensorRT ALIAS TensorRT::nvinfer)
  endif()
endif()
