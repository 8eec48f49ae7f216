# tenon_add_plugin(NAME SOURCES...) makes the target tenon_NAME, which builds libtenon_NAME.so from C or C++. It sees the
# ABI headers alone, exports one symbol, and fails to link if a symbol would be missing when it is loaded.
function(tenon_add_plugin name)
  add_library(tenon_${name} MODULE ${ARGN})
  set_target_properties(tenon_${name} PROPERTIES C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
  if(NOT CMAKE_CXX_STANDARD MATCHES "^2")
    set_target_properties(tenon_${name} PROPERTIES CXX_STANDARD 20)
  endif()
  target_link_libraries(tenon_${name} PRIVATE tenon::plugin)
  target_link_options(tenon_${name} PRIVATE LINKER:--no-undefined
                      LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin_exports.map)
endfunction()
