find_package(nlohmann_json 3.9 REQUIRED)

target_sources(tenon PRIVATE case.cpp case_file.cpp comparison.cpp error_rules.cpp host_array.cpp map_errors.cpp
                             memory_guard.cpp oracle.cpp verify.cpp winograd_bound.cpp)
target_link_libraries(tenon PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
