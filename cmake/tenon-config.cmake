# find_package(tenon) gives:
#   tenon::tenon      the library
#   tenon::plugin     the plugin ABI's headers alone
#   tenon::command    the `tenon` program, if it was built
#   tenon_add_plugin  a function that builds a plugin
if(CMAKE_VERSION VERSION_LESS 3.22)
  set(tenon_FOUND FALSE)
  set(tenon_NOT_FOUND_MESSAGE "Tenon needs CMake 3.22 or later")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/tenon-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/AddPlugin.cmake)
