cmake_minimum_required(VERSION 3.25)
project(tenon_opencl LANGUAGES CXX)

find_package(tenon 1 REQUIRED)
find_package(OpenCL 1.2 REQUIRED)

tenon_add_plugin(opencl plugin.cpp discovery.cpp device.cpp compiled_kernel.cpp plan.cpp ops.cpp)
set_target_properties(tenon_opencl PROPERTIES LIBRARY_OUTPUT_DIRECTORY plugins)
target_link_libraries(tenon_opencl PRIVATE OpenCL::OpenCL)
add_subdirectory(kernels)

option(BUILD_TESTING "Build the tests" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
