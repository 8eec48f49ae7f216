cmake_minimum_required(VERSION 3.22)
project(tenon VERSION 0.1.0 DESCRIPTION "A C++20 deep-learning library whose backends are plugins" LANGUAGES C CXX)

option(TENON_CUDA "Build the CUDA plugins if the toolkit is found" ON)
option(TENON_ONEDNN "Build cpu_onednn if its libraries are found" ON)
option(TENON_MPI "Build cpu_mpi if MPI is found, and cuda_nccl if NCCL is too" ON)
option(TENON_PROGRAMS "Build the tenon command, the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TENON_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TENON_WERROR "Treat compiler warnings as errors" OFF)
set(TENON_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
list(APPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/prefix) # filled by scripts/setup
include(BuildSettings)
include(AddPlugin)

if(TENON_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
endif()

add_subdirectory(core)
add_subdirectory(api)
add_subdirectory(plugins)

if(TENON_PROGRAMS OR TENON_TESTS)
  find_package(CLI11 REQUIRED)
  add_subdirectory(tools)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
if(TENON_TESTS)
  add_subdirectory(tests)
endif()
