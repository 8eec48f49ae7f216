file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tenon_check STATIC ${sources})
target_link_libraries(tenon_check PUBLIC tenon_internals tenon::tenon PRIVATE tenon_workloads nlohmann_json::nlohmann_json)
tenon_precompile(tenon_check)
target_include_directories(tenon_check PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)

# The time goes into the library; optimising the table would only slow the build.
target_compile_options(tenon_check PRIVATE $<$<CONFIG:Release>:-O1>)
