# Compiler settings and output folders for every target of the project.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_SANITIZE "-O0 -g1")
# A project that includes this one and names no build type would otherwise get kernels that are many times slower.
add_compile_options("$<$<CONFIG:>:-O2;-DNDEBUG>")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, a clone in another folder shares the cache.
  # The sloppiness is what ccache needs to work with precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
                                  CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers)
# clang blames us for a deprecated function that std::stable_sort calls in libstdc++ 12.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
# It also reports each hint to unroll that it does not follow.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
if(TENON_WERROR)
  add_compile_options(-Werror)
endif()
if(TENON_SANITIZE)
  add_compile_options(-fsanitize=${TENON_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENON_SANITIZE})
endif()
# Debian's g++ leaves out unused libraries by itself, but not with a sanitizer, and clang never does.
add_link_options(LINKER:--as-needed)

# tenon_precompile(TARGET [HEADER...]) parses the standard headers, and any others, once for a target with many files.
# Tenon's own stay out, so that editing one rebuilds only what includes it.
function(tenon_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <atomic> <cmath> <functional> <map> <memory> <mutex> <optional>
                                              <span> <stdexcept> <string> <unordered_map> <vector> ${ARGN})
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
                                           "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

# tenon_compile_by_folder(TARGET) compiles the files of each folder as one, so that templates are instantiated once.
# Names in their anonymous namespaces must therefore differ. CMake leaves out a file that has options of its own.
function(tenon_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENON_UNITY} UNITY_BUILD_MODE GROUP)
  # g++ takes the included files for headers, in which an anonymous namespace would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "in_${group}")
  endforeach()
endfunction()

# Settings for code that goes into libtenon.so, which exports only what the installed headers declare.
function(tenon_library_part target)
  target_compile_definitions(${target} PRIVATE TENON_PREFERRED_DEVICE="${TENON_PREFERRED_DEVICE}")
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  tenon_precompile(${target})
  tenon_compile_by_folder(${target})
endfunction()
