# tenon_load_on_demand(TARGET LIBRARY HEADER SOURCES...) lets these sources call a system library without linking it:
# they see its headers, and its soname as TENON_<LIBRARY>_SONAME. api/src/io/system_library.hpp loads it.
function(tenon_load_on_demand target library header)
  string(TOUPPER TENON_${library} prefix)
  find_path(${prefix}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${prefix}_LIBRARY lib${library}.so REQUIRED)
  file(REAL_PATH ${${prefix}_LIBRARY} file)
  set_property(GLOBAL APPEND PROPERTY TENON_LOADED_ON_DEMAND ${file})
  string(REGEX MATCH "lib${library}\\.so(\\.[0-9]+)?" soname ${file})
  target_include_directories(${target} SYSTEM PRIVATE ${${prefix}_INCLUDE_DIR})
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_DEFINITIONS ${prefix}_SONAME="${soname}")
  set_property(SOURCE ${ARGN} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()
