include(EmbedFiles)

# The device and the graph compiler that `tenon new-plugin` writes start out with the reference's kernels.
set(reference_kernels kernels.hpp lines.hpp indexing.cpp map.cpp matmul.cpp reduce.cpp)
list(TRANSFORM reference_kernels PREPEND ${PROJECT_SOURCE_DIR}/plugins/cpu_reference/)
tenon_embed_files(${CMAKE_CURRENT_BINARY_DIR}/reference_files.inc ${reference_kernels})
set(embedded reference_files.inc)
foreach(folder project kernel device graph)
  file(GLOB files CONFIGURE_DEPENDS templates/${folder}/*)
  tenon_embed_files(${CMAKE_CURRENT_BINARY_DIR}/${folder}_files.inc ${files})
  list(APPEND embedded ${folder}_files.inc)
endforeach()

add_library(tenon_kit STATIC bench_ops.cpp commands.cpp coverage.cpp new_plugin.cpp op_costs.cpp speeds.cpp ${embedded})
target_include_directories(tenon_kit PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tenon_kit PRIVATE tenon_check tenon_workloads CLI11::CLI11 nlohmann_json::nlohmann_json)
# These wait on the library, and are slow to optimise.
target_compile_options(tenon_kit PRIVATE -O0)
