# The plugin lies in a folder where Tenon does not look by itself. The test links it too, to ask what was planned.
find_package(CUDAToolkit REQUIRED)
set(plugin_folder ${PROJECT_BINARY_DIR}/lib/planned)
add_library(tenon_planned SHARED planned_device.cpp)
target_link_libraries(tenon_planned PUBLIC tenon_cuda_custom_planning)
set_target_properties(tenon_planned PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${plugin_folder})

add_executable(gpu_limits_tests cubin.cpp limits_test.cpp problems.cpp selection.cpp)
target_link_libraries(gpu_limits_tests PRIVATE tenon_planned tenon_check tenon_workloads GTest::gtest)
target_compile_definitions(gpu_limits_tests PRIVATE PLUGIN_FOLDER="${plugin_folder}"
                                                    KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels"
                                                    KERNEL_FOLDER="${PROJECT_SOURCE_DIR}/plugins/cuda_custom")
add_dependencies(gpu_limits_tests tenon_cpu_reference)
add_test(NAME gpu_limits_tests COMMAND gpu_limits_tests)
