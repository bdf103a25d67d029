#
# find_package(NCCL [version] [EXACT] [REQUIRED] [QUIET]) finds the NCCL that is compatible
# with CMake's CUDA toolkit. Set NCCL_ROOT to select a specific installation.
#
# Target: NCCL::nccl, which also provides the toolkit's include directories.
# Variables: NCCL_FOUND, NCCL_VERSION, NCCL_INCLUDE_DIRS, NCCL_LIBRARIES, NCCL_NOT_FOUND_REASON.

include("${CMAKE_CURRENT_LIST_DIR}/CudaScoutFind.cmake")
cudascout_find(NCCL NAME nccl STEM nccl HEADER nccl.h VERSION_HEADER nccl.h MACROS NCCL)
