add_library(tenon_contracts STATIC contract.cpp ops_command.cpp table.cpp)
target_compile_options(tenon_contracts PRIVATE -O0)
target_include_directories(tenon_contracts INTERFACE .)
target_link_libraries(tenon_contracts PUBLIC tenon::tenon PRIVATE nlohmann_json::nlohmann_json)
