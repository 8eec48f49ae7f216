# Plugins that see only the C headers of ABI 1.0, which are copied here and must never change.
function(require_unchanged header expected)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${header} actual)
  if(NOT actual STREQUAL expected)
    message(FATAL_ERROR "${CMAKE_CURRENT_SOURCE_DIR}/${header} was edited. It is ABI 1.0 as released: restore it")
  endif()
endfunction()
require_unchanged(abi.h 970fb07f9c31bfd76d54d6105aae8e75692645c6984a8b17984819c6ebe1fdfe)
require_unchanged(on_demand.h 2c2d03c1c04c98ccc561b892195cd98dc822bcecfd87d21bafae6747c430bd2e)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/frozen)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-Wpedantic -Wno-unused-parameter)

add_library(tenon_frozen_device MODULE device.c kernels.c)
target_link_libraries(tenon_frozen_device PRIVATE m)
add_library(tenon_frozen_scale MODULE scale.c)

# The same device under another entry point, for a plugin that alters its tables.
add_library(frozen_tables STATIC device.c kernels.c)
target_compile_definitions(frozen_tables PRIVATE tenon_plugin_entry=frozen_plugin_entry)
target_link_libraries(frozen_tables PRIVATE m)
