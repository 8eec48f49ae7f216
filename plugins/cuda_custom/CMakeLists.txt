include(EmbedFiles)

file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*.cu kernels/*.cuh kernels/*.hpp)
set(embedded_kernels ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.inc)
tenon_embed_files(${embedded_kernels} ${kernel_files})

# All that needs no driver, so that it can be tested on any machine.
add_library(tenon_cuda_custom_planning STATIC
  compiler/compiler.cpp ${embedded_kernels}
  ops/batch_norm.cpp ops/expression.cpp ops/fused_map.cpp ops/geometry.cpp ops/indexing.cpp ops/map.cpp
  ops/map_each.cpp ops/map_reduce.cpp ops/matmul.cpp ops/pooling.cpp ops/product.cpp ops/product_ops.cpp
  ops/hopper_convolution.cpp ops/hopper_tiling.cpp ops/tiled_matmul.cpp
  ops/recurrence.cpp ops/reduce.cpp ops/region.cpp ops/scan.cpp ops/softmax.cpp ops/sort.cpp ops/stem.cpp
  ops/convolution.cpp ops/sliced_tiling.cpp ops/interpolate.cpp ops/group_norm.cpp ops/layer_norm.cpp ops/limits.cpp)
target_include_directories(tenon_cuda_custom_planning PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tenon_cuda_custom_planning PUBLIC tenon::plugin CUDA::toolkit)

# Not CUDA::nvrtc, which in some versions of CMake brings the driver with it.
target_link_libraries(tenon_cuda_custom_planning PRIVATE ${CUDA_nvrtc_LIBRARY})

tenon_add_plugin(cuda_custom plugin.cpp runtime/capture.cpp runtime/device.cpp runtime/loaded_recipe.cpp runtime/queue.cpp)
target_link_libraries(tenon_cuda_custom PRIVATE CUDA::cuda_driver tenon_cuda_custom_planning)

if(TENON_TESTS)
  find_package(GTest REQUIRED)
  set(test_folder ${PROJECT_SOURCE_DIR}/tests/plugins/cuda_custom)
  add_executable(cuda_custom_tests ${test_folder}/caching.cpp ${test_folder}/planning.cpp)
  target_link_libraries(cuda_custom_tests PRIVATE tenon_cuda_custom_planning GTest::gtest_main)
  add_test(NAME cuda_custom_tests COMMAND cuda_custom_tests)
endif()
