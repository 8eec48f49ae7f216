# cmake -S . -B build -DCMAKE_PREFIX_PATH=where/tenon/is/installed && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.22)
project(my_plugin LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
find_package(tenon 1 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp kernels/*.cpp)
tenon_add_plugin(my_plugin ${sources})
# Tenon tries every file of a plugin folder, so the plugin gets one to itself.
set_target_properties(tenon_my_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/plugins)

# Each test leaves reports in the build folder: JUnit for a CI, and a page for you.
enable_testing()
add_test(NAME ops COMMAND tenon::command check --junit ops.xml --html ops.html)
add_test(NAME models COMMAND tenon::command check --models --junit models.xml --html models.html)
set_tests_properties(ops models PROPERTIES
                     ENVIRONMENT "TENON_PLUGIN_PATH=${PROJECT_BINARY_DIR}/plugins;TENON_BACKEND=my_plugin")
