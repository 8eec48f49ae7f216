if(NOT TARGET tenon_cpu_mpi)
  message(STATUS "Without cpu_mpi, ranks cannot find each other: leaving out cuda_nccl")
  return()
endif()

# NCCL ships no CMake package. Set NCCL_ROOT if it is neither beside the CUDA toolkit nor in a system folder.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES libnccl.so.2 # NVIDIA's Python wheels have no unversioned name
             HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY OR NOT TARGET CUDA::cuda_driver)
  message(STATUS "NCCL was not found (set NCCL_ROOT): leaving out cuda_nccl")
  return()
endif()

tenon_add_plugin(cuda_nccl plugin.cpp)
target_include_directories(tenon_cuda_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
# The driver comes first, so that it is the library that the loader names on a machine without one.
target_link_libraries(tenon_cuda_nccl PRIVATE CUDA::cuda_driver ${NCCL_LIBRARY})
