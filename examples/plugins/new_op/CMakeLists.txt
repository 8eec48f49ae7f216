# A stand-alone project: cmake -S . -B build -DCMAKE_PREFIX_PATH=where/tenon/is/installed
cmake_minimum_required(VERSION 3.22)
project(distances LANGUAGES CXX)

find_package(tenon 1 REQUIRED)

# The op is part of the program, and works on every backend without the plugin.
add_library(squared_distances STATIC squared_distances.cpp)
target_link_libraries(squared_distances PUBLIC tenon::tenon)

add_executable(cluster cluster.cpp)
target_link_libraries(cluster PRIVATE squared_distances)

# Tenon tries every file of a plugin folder, so the plugin gets one to itself.
tenon_add_plugin(distances kernel.cpp)
target_compile_features(tenon_distances PRIVATE cxx_std_20)
set_target_properties(tenon_distances PROPERTIES LIBRARY_OUTPUT_DIRECTORY plugins)

enable_testing()
add_executable(squared_distances_test squared_distances_test.cpp)
target_link_libraries(squared_distances_test PRIVATE squared_distances)

add_test(NAME op_with_the_plugin COMMAND squared_distances_test kernel)
add_test(NAME op_without_the_plugin COMMAND squared_distances_test decomposition)
add_test(NAME program_with_the_plugin COMMAND cluster)
add_test(NAME program_without_the_plugin COMMAND cluster)
# TENON_VERIFY compares each call of the kernel with the decomposition.
set_tests_properties(op_with_the_plugin program_with_the_plugin PROPERTIES
                     ENVIRONMENT "TENON_PLUGIN_PATH=${PROJECT_BINARY_DIR}/plugins;TENON_BACKEND=distances;TENON_VERIFY=1")
set_tests_properties(op_without_the_plugin program_without_the_plugin PROPERTIES
                     ENVIRONMENT "TENON_PLUGIN_PATH=;TENON_BACKEND=cpu")
