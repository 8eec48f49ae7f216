# Tokenizers and language models: a library of its own, so that other programs load neither PCRE2 nor utf8proc. It comes
# with tenon::tenon, and the linker leaves it out of a program that does not call it.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ../language/*.cpp)
list(REMOVE_ITEM sources ${shared_sources})
add_library(tenon_text SHARED ${sources})
tenon_library_part(tenon_text)
set_target_properties(tenon_text PROPERTIES OUTPUT_NAME tenon-text EXPORT_NAME text VERSION ${PROJECT_VERSION} SOVERSION 2
                                            BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
target_include_directories(tenon_text SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(tenon_text PRIVATE tenon_internals tenon_alone nlohmann_json::nlohmann_json ${PCRE2_LIBRARY}
                                         ${UTF8PROC_LIBRARY})
target_link_options(tenon_text PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/library_exports.map)
target_link_libraries(tenon INTERFACE tenon_text)
