# A library of its own, which sees only the public ops. It comes with tenon::tenon, and the linker leaves it out of a
# program that does not call it.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tenon_onnx SHARED ${sources})
tenon_library_part(tenon_onnx)
file(GLOB operators CONFIGURE_DEPENDS operators/*.cpp) # each of which names its table alike
set_source_files_properties(${operators} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# A name that starts with libtenon_ would be taken for a plugin's.
set_target_properties(tenon_onnx PROPERTIES OUTPUT_NAME tenon-onnx EXPORT_NAME onnx VERSION ${PROJECT_VERSION} SOVERSION 2
                                            BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
target_include_directories(tenon_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_compile_options(tenon_onnx PRIVATE $<$<CONFIG:Release>:-Os>)
target_link_libraries(tenon_onnx PRIVATE tenon_internals tenon)
target_link_options(tenon_onnx PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/library_exports.map)
target_link_libraries(tenon INTERFACE tenon_onnx)
