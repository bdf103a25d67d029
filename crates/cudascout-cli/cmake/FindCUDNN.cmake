#
# find_package(CUDNN [version] [EXACT] [REQUIRED] [QUIET]) finds the cuDNN that is compatible
# with CMake's CUDA toolkit. Set CUDNN_ROOT to select a specific installation.
#
# Target: CUDNN::cudnn, which also provides the toolkit's include directories.
# Variables: CUDNN_FOUND, CUDNN_VERSION, CUDNN_INCLUDE_DIRS, CUDNN_LIBRARIES, CUDNN_NOT_FOUND_REASON.

include("${CMAKE_CURRENT_LIST_DIR}/CudaScoutFind.cmake")
cudascout_find(CUDNN NAME cudnn STEM cudnn HEADER cudnn.h VERSION_HEADER cudnn_version.h MACROS CUDNN)
