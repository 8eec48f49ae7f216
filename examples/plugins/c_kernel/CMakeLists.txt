# A stand-alone project: cmake -S . -B build -DCMAKE_PREFIX_PATH=where/tenon/is/installed
cmake_minimum_required(VERSION 3.22)
project(c_softmax LANGUAGES C)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
find_package(tenon 1 REQUIRED)

tenon_add_plugin(c_softmax softmax.c)
target_link_libraries(tenon_c_softmax PRIVATE m)
# Tenon tries every file of a plugin folder, so the plugin gets one to itself.
set_target_properties(tenon_c_softmax PROPERTIES LIBRARY_OUTPUT_DIRECTORY plugins)

enable_testing()
set(finds_plugin TENON_PLUGIN_PATH=${PROJECT_BINARY_DIR}/plugins)

# Among all of the CPU's plugins, the log names this kernel, and no other, for each f32 softmax.
add_test(NAME overrides_the_built_in_kernel COMMAND tenon::command check --op softmax)
set_tests_properties(overrides_the_built_in_kernel PROPERTIES
                     ENVIRONMENT "${finds_plugin};TENON_BACKEND=cpu;TENON_LOG=debug"
                     PASS_REGULAR_EXPRESSION "softmax\\(f32[^\n]*: c_softmax/plain"
                     FAIL_REGULAR_EXPRESSION " softmax\\(f32[^\n]*: cpu_")

add_test(NAME agrees_with_the_reference COMMAND tenon::command check --op softmax --op log_softmax)
set_tests_properties(agrees_with_the_reference PROPERTIES
                     ENVIRONMENT "${finds_plugin};TENON_BACKEND=c_softmax"
                     PASS_REGULAR_EXPRESSION "\n[1-9][0-9]* passed, 0 failed")
