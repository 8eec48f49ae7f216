add_library(tenon_plugin_headers INTERFACE)
add_library(tenon::plugin ALIAS tenon_plugin_headers)
set_target_properties(tenon_plugin_headers PROPERTIES EXPORT_NAME plugin)
target_include_directories(tenon_plugin_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# Only when installed: a project that includes this one cannot be asked for a language that it has not enabled itself.
target_compile_features(tenon_plugin_headers INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)

find_package(Boost 1.74 REQUIRED CONFIG)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tenon_core OBJECT ${sources})
tenon_library_part(tenon_core)
target_include_directories(tenon_core PRIVATE src)
target_link_libraries(tenon_core PUBLIC tenon::plugin Threads::Threads PRIVATE Boost::headers ${CMAKE_DL_LIBS})
set_source_files_properties(src/process/log.cpp src/backends/plugin_loader.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS
                                                                         $<$<CONFIG:Release>:-O1>)
set_source_files_properties(src/backends/plugin_loader.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_DLL_USE_STD_FS)

# spdlog and fmt are compiled in, so that libtenon.so depends on neither's version.
target_link_libraries(tenon_core PRIVATE $<BUILD_INTERFACE:tenon_spdlog>)
add_library(tenon_spdlog INTERFACE)
foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_COMPILE_DEFINITIONS)
  set_property(TARGET tenon_spdlog PROPERTY ${property} $<TARGET_PROPERTY:spdlog::spdlog_header_only,${property}>)
endforeach()
target_compile_definitions(tenon_spdlog INTERFACE FMT_HEADER_ONLY)

# Few programs come here, and then wait on a plugin, so these are built for size.
file(GLOB seldom CONFIGURE_DEPENDS src/lacked/*.cpp src/partition/*.cpp)
set_source_files_properties(${seldom} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
