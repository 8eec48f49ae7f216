# One plugin for each planted fault, in a folder where Tenon does not look by itself.
set(faulty_folder ${PROJECT_BINARY_DIR}/lib/faulty)
file(GLOB reference_sources ${PROJECT_SOURCE_DIR}/plugins/cpu_reference/*.cpp)
list(FILTER reference_sources EXCLUDE REGEX "/plugin\\.cpp$")
add_library(faulty_kernels OBJECT faulty/kernels.cpp ${reference_sources})
target_link_libraries(faulty_kernels PUBLIC tenon::plugin)
target_include_directories(faulty_kernels PRIVATE ${PROJECT_SOURCE_DIR}/plugins)

set(samples 12)
if(TENON_SANITIZE)
  set(samples 3)
endif()

add_executable(check_tests case_file_test.cpp command_test.cpp derivatives_test.cpp fixtures_test.cpp oracle_test.cpp
                           kit_test.cpp planted_faults_test.cpp verify_test.cpp)
target_link_libraries(check_tests PRIVATE tenon_check tenon_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(check_tests PRIVATE TENON_FIXTURES="${PROJECT_SOURCE_DIR}/test_data_json"
                                               TENON_CHECK_SAMPLES=${samples})
tenon_precompile(check_tests <filesystem> <fstream> <gtest/gtest.h>)
add_dependencies(check_tests tenon_command tenon_toy_device tenon_toy_graph)
add_test(NAME check_tests COMMAND check_tests)

foreach(fault ignores_strides drops_nan skips_last_element writes_past_end overruns_workspace changes_input
              drops_a_term rounds_to_tf32 ignores_bad_index forgets_steps spoils_gradient crashes crashes_early hangs
              speaks_markup)
  tenon_add_plugin(${fault} faulty/plugin.cpp)
  target_link_libraries(tenon_${fault} PRIVATE faulty_kernels)
  target_compile_definitions(tenon_${fault} PRIVATE FAULT="${fault}")
  set_target_properties(tenon_${fault} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${faulty_folder})
  add_dependencies(check_tests tenon_${fault})
endforeach()
tenon_add_plugin(lost_device faulty/lost_device.cpp)
set_target_properties(tenon_lost_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${faulty_folder})
add_dependencies(check_tests tenon_lost_device)

add_test(NAME check_narrow_device COMMAND tenon_command check --op internal.map --op gather --op sum --op argmax --samples 2)
set_tests_properties(check_narrow_device PROPERTIES ENVIRONMENT
                     "TENON_BACKEND=narrow;TENON_PLUGIN_PATH=$<TARGET_FILE_DIR:tenon_narrow_device>")
