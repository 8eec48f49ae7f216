# Writes sources.hpp, in which each .cl file is a string. Editing one makes the next build write it again.

# OpenCL C cannot include abi.h, but it can read that header's enums: the dtypes, opcodes and faults.
get_target_property(folders tenon::plugin INTERFACE_INCLUDE_DIRECTORIES)
find_file(abi_header tenon/plugin/abi.h HINTS ${folders} REQUIRED NO_CACHE)
file(READ ${abi_header} text)
string(REGEX MATCHALL "\nenum {[^}]*}" enums "${text}")
set(strings "inline constexpr const char* abi = R\"cl(${enums};\n)cl\";\n")

foreach(name elements faults philox entry map reduce matmul gather scatter_add)
  file(READ ${name}.cl text)
  string(APPEND strings "inline constexpr const char* ${name} = R\"cl(#line 1 \"${name}.cl\"\n${text})cl\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.cl)
endforeach()

file(CONFIGURE OUTPUT sources.hpp CONTENT "#pragma once\nnamespace opencl::sources {\n@strings@}\n" @ONLY)
target_include_directories(tenon_opencl PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
