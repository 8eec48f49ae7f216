# cuDNN ships no CMake package. Set CUDNN_ROOT if it is neither beside the CUDA toolkit nor in a system folder.
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h # new in cuDNN 9
          HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 # NVIDIA's Python wheels have no unversioned name
             HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)

if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "cuDNN 9 was not found (set CUDNN_ROOT): leaving out cuda_cudnn")
  return()
endif()
if(NOT TARGET CUDA::cublasLt OR NOT TARGET CUDA::cuda_driver)
  message(STATUS "The CUDA toolkit lacks cuBLASLt or the driver's stub library: leaving out cuda_cudnn")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/attention\\.cpp$")
tenon_add_plugin(cuda_cudnn ${sources})
target_include_directories(tenon_cuda_cudnn SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
# The driver comes first, so that it is the library that the loader names on a machine without one.
target_link_libraries(tenon_cuda_cudnn PRIVATE CUDA::cuda_driver CUDA::cublasLt ${CUDNN_LIBRARY})

find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDNN_INCLUDE_DIR} ${PROJECT_SOURCE_DIR}/.deps/cudnn/include)
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  message(STATUS "cudnn-frontend was not found: cuda_cudnn leaves attention to be decomposed")
  return()
endif()
target_sources(tenon_cuda_cudnn PRIVATE attention.cpp)
set_source_files_properties(attention.cpp PROPERTIES COMPILE_OPTIONS -O0) # it only builds graphs, and is slow to optimise
target_include_directories(tenon_cuda_cudnn SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
target_compile_definitions(tenon_cuda_cudnn PRIVATE TENON_CUDNN_ATTENTION CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(tenon_cuda_cudnn PRIVATE CUDA::cudart_static CUDA::nvrtc)
