find_package(nlohmann_json 3.9 REQUIRED)
add_subdirectory(check)
add_subdirectory(contracts)

# The network stays out of libtenon.so.
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
add_library(tenon_fetch STATIC fetch/fetch.cpp fetch/fetch_model.cpp fetch/http.cpp)
target_include_directories(tenon_fetch INTERFACE fetch)
target_link_libraries(tenon_fetch PRIVATE tenon_internals tenon::tenon CURL::libcurl OpenSSL::Crypto ZLIB::ZLIB
                                          nlohmann_json::nlohmann_json)

file(GLOB workload_sources CONFIGURE_DEPENDS workloads/*.cpp)
add_library(tenon_workloads STATIC ${workload_sources})
tenon_precompile(tenon_workloads)
target_compile_options(tenon_workloads PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(tenon_workloads INTERFACE workloads PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(tenon_workloads PUBLIC tenon::tenon)

add_subdirectory(kit)

# The linker keeps the first copy of a template, so those that `tenon tokenize` spends its time in come optimised.
add_executable(tenon_command ../api/src/text/json_file.cpp token_lines.cpp main.cpp backends.cpp bench.cpp
                             inspect.cpp language_commands.cpp onnx_commands.cpp text_commands.cpp)
add_executable(tenon::command ALIAS tenon_command)
set_target_properties(tenon_command PROPERTIES OUTPUT_NAME tenon)
# These wait on the library, and are slow to optimise.
set_source_files_properties(main.cpp backends.cpp bench.cpp language_commands.cpp onnx_commands.cpp
                            text_commands.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(tenon_command PRIVATE tenon_kit tenon_check tenon_fetch tenon_workloads CLI11::CLI11 nlohmann_json::nlohmann_json)
target_link_libraries(tenon_command PRIVATE tenon_contracts)
