# `ranks` holds tests that every process of a job runs. `distributed_tests` launches it.
add_executable(ranks collectives.cpp faults.cpp training.cpp)
target_link_libraries(ranks PRIVATE tenon_test_support)
tenon_precompile(ranks <filesystem> <fstream> <gtest/gtest.h>)

add_executable(distributed_tests launching.cpp)
target_link_libraries(distributed_tests PRIVATE tenon_test_support)
add_test(NAME distributed_tests COMMAND distributed_tests)

if(TARGET tenon_cuda_nccl)
  find_package(CUDAToolkit REQUIRED)
  tenon_add_plugin(slow_collective slow_collective.cpp)
  target_link_libraries(tenon_slow_collective PRIVATE CUDA::cuda_driver)
  set_target_properties(tenon_slow_collective PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/slow_collective)
endif()
