include(EmbedFiles)

# Kernels know each other by their names alone, whatever their folders.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS *.cu *.cuh *parameters.hpp)
set(embedded_kernels ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.inc)
tenon_embed_files(${embedded_kernels} ${kernel_files})

# All that needs no driver, so that it can be tested on any machine.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/(libraries|runtime)/[^/]*$")
add_library(tenon_cuda_custom_planning STATIC ${sources} ${embedded_kernels})
target_include_directories(tenon_cuda_custom_planning PUBLIC . planning PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tenon_cuda_custom_planning PUBLIC tenon::plugin CUDA::toolkit)

# Not CUDA::nvrtc, which in some versions of CMake brings the driver with it.
target_link_libraries(tenon_cuda_custom_planning PRIVATE ${CUDA_nvrtc_LIBRARY})

tenon_add_plugin(cuda_custom plugin.cpp runtime/capture.cpp runtime/device.cpp runtime/loaded_recipe.cpp runtime/queue.cpp)
target_link_libraries(tenon_cuda_custom PRIVATE CUDA::cuda_driver tenon_cuda_custom_planning)

# Only their headers are needed here.
if(TARGET CUDA::cusolver AND TARGET CUDA::cufft)
  target_sources(tenon_cuda_custom PRIVATE libraries/cusolver.cpp libraries/fft.cpp)
  target_compile_definitions(tenon_cuda_custom PRIVATE TENON_CUDA_LIBRARIES)
  target_link_libraries(tenon_cuda_custom PRIVATE ${CMAKE_DL_LIBS})
else()
  message(STATUS "The CUDA toolkit lacks cuSOLVER or cuFFT: linalg and fft will run on the host")
endif()

if(TENON_TESTS)
  find_package(GTest REQUIRED)
  set(test_folder ${PROJECT_SOURCE_DIR}/tests/plugins/cuda_custom)
  add_executable(cuda_custom_tests ${test_folder}/caching.cpp ${test_folder}/planning.cpp)
  target_link_libraries(cuda_custom_tests PRIVATE tenon_cuda_custom_planning GTest::gtest_main)
  add_test(NAME cuda_custom_tests COMMAND cuda_custom_tests)
endif()
