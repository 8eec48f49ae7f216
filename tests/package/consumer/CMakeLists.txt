# Somebody else's project. It takes the installed package, or with -DTENON_GIT_URL=... fetches and builds the source.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)
enable_testing()
option(PROGRAMS_ONLY "Leave out the checks of the installed tree")
set(BACKEND cpu_onednn CACHE STRING "What the programs run on")

if(TENON_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(tenon GIT_REPOSITORY ${TENON_GIT_URL} GIT_TAG ${TENON_GIT_TAG})
  FetchContent_MakeAvailable(tenon)
else()
  find_package(tenon 1.0 REQUIRED)
endif()

# Hidden visibility is the harder case for exceptions and base classes that come from the library.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
foreach(source ../../tools/sample.cpp models.cpp surroundings.cpp)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tenon::tenon)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
target_compile_definitions(models PRIVATE TENON_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/../../samples")
# By name, or the programs would pass on cpu_reference although the tuned plugin did not load.
set_tests_properties(sample models PROPERTIES ENVIRONMENT TENON_BACKEND=${BACKEND})
if(TENON_GIT_URL OR PROGRAMS_ONLY)
  return()
endif()

foreach(check pkg_config headers exports size libraries)
  add_test(NAME ${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_tree ${check} $<TARGET_FILE:tenon::tenon>)
  set_tests_properties(${check} PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endforeach()
