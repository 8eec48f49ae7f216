# Test code waits on the library, so it is compiled for build speed.
add_compile_options(-O0)

add_library(tenon_test_support STATIC support/testing.cpp)
target_include_directories(tenon_test_support PUBLIC support)
# The tests of threads need neither ONNX nor text.
string(COMPARE EQUAL "${TENON_SANITIZE}" thread is_for_threads)
target_link_libraries(tenon_test_support PUBLIC $<IF:$<BOOL:${is_for_threads}>,tenon_alone,tenon::tenon>
                                                GTest::gtest GTest::gtest_main)

# tenon_add_tests(FOLDER) builds each *_test.cpp below FOLDER into the program FOLDER_tests.
function(tenon_add_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(sources)
    add_executable(${folder}_tests ${sources})
    target_link_libraries(${folder}_tests PRIVATE tenon_test_support)
    tenon_precompile(${folder}_tests <filesystem> <fstream> <gtest/gtest.h>)
    add_test(NAME ${folder}_tests COMMAND ${folder}_tests)
  endif()
endfunction()

add_subdirectory(core/plugins)

if(TENON_SANITIZE STREQUAL thread)
  add_executable(thread_tests api/autograd_test.cpp api/compile/compile_test.cpp api/compile/host_state_test.cpp api/compile/inference_test.cpp api/compile/trace_test.cpp api/data/loader_test.cpp
                              api/long_runs_test.cpp core/backlog_test.cpp core/dispatch_test.cpp)
  target_link_libraries(thread_tests PRIVATE tenon_test_support)
  tenon_precompile(thread_tests <filesystem> <fstream> <gtest/gtest.h>)
  # g++ 12's runtime cannot cope with the address randomisation of newer kernels.
  add_test(NAME thread_tests COMMAND setarch -R $<TARGET_FILE:thread_tests> --gtest_filter=*Thread*:*Loader*:Backlog.*)
  return()
endif()

tenon_add_tests(core)

# The library exports neither the graph nor its passes, so their tests hold a copy of the core.
add_executable(passes_tests passes/arena_test.cpp passes/parse.cpp passes/passes_test.cpp passes/patience_test.cpp
                            passes/recompute_saved_test.cpp ../api/src/compile/saved/derivation.cpp
                            ../api/src/compile/saved/node_steps.cpp ../api/src/compile/saved/recompute_saved.cpp)
target_include_directories(passes_tests PRIVATE ../core/src ../api/src/compile)
target_link_libraries(passes_tests PRIVATE tenon_core GTest::gtest GTest::gtest_main ${CMAKE_DL_LIBS})
add_test(NAME passes_tests COMMAND passes_tests)
set_tests_properties(passes_tests PROPERTIES ENVIRONMENT TENON_PLUGIN_PATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

tenon_add_tests(api)
find_package(ZLIB REQUIRED)
target_link_libraries(api_tests PRIVATE ZLIB::ZLIB)

add_dependencies(api_tests tenon_frozen_device tenon_toy_graph)

# Only where handles are addresses can a replay's results be parts of its arena.
add_test(NAME toy_with_addresses COMMAND api_tests --gtest_filter=RandomGraphs.*)
set_tests_properties(toy_with_addresses PROPERTIES ENVIRONMENT TOY_HAS_ADDRESSES=1)

find_package(nlohmann_json REQUIRED)
tenon_add_tests(text)
target_link_libraries(text_tests PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(text_tests PRIVATE TENON_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples")

tenon_add_tests(tools)
target_link_libraries(tools_tests PRIVATE tenon_fetch tenon_workloads nlohmann_json::nlohmann_json)
target_link_libraries(tools_tests PRIVATE tenon_contracts)
set_source_files_properties(tools/contracts_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TENON_KERNELS_PAGE="${PROJECT_SOURCE_DIR}/docs/kernels.md")
foreach(program global_tensor resumable sample)
  add_executable(${program} tools/${program}.cpp)
  target_link_libraries(${program} PRIVATE tenon::tenon)
endforeach()

add_subdirectory(distributed)

tenon_add_tests(fuzz)
set_source_files_properties(api/data/file_formats_test.cpp api/data/image_folder_test.cpp api/data/image_test.cpp
                            api/nn/pytorch_modules_test.cpp api/onnx/import_test.cpp tools/onnx_test.cpp api/training/released_files_test.cpp
                            api/training/torch_files_test.cpp fuzz/mutation_test.cpp tools/inspect_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS TENON_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples")

tenon_add_tests(plugins)
target_sources(plugins_tests PRIVATE ../plugins/cuda_cudnn/runtime/probe.cpp) # which needs neither cuDNN nor a GPU
target_link_libraries(plugins_tests PRIVATE tenon_internals tenon::tenon)
# cpu_onednn again on each lower instruction set, and on each with the variants that otherwise run only by winning.
foreach(simd avx512 avx2 baseline)
  if(NOT simd STREQUAL avx512 AND NOT TENON_SANITIZE) # which has time for the best one only
    add_test(NAME cpu_onednn_${simd} COMMAND plugins_tests --gtest_filter=CpuOnednn*)
    set_tests_properties(cpu_onednn_${simd} PROPERTIES ENVIRONMENT "TENON_MAX_SIMD=${simd};ONEDNN_MAX_CPU_ISA=AVX2")
  endif()
  foreach(variant onednn openblas panels winograd2 winograd4)
    add_test(NAME cpu_onednn_${simd}_${variant} COMMAND plugins_tests --gtest_filter=CpuOnednn*.Preferred*)
    set_tests_properties(cpu_onednn_${simd}_${variant} PROPERTIES
                         ENVIRONMENT "TENON_MAX_SIMD=${simd};TENON_PREFER=${variant}")
  endforeach()
endforeach()
if(TARGET tenon_cpu_onednn)
  set(samples $<IF:$<CONFIG:Sanitize>,4,12>)
  foreach(variant onednn openblas panels)
    add_test(NAME check_regions_${variant} COMMAND tenon_command check --op internal.region --samples ${samples})
    set_tests_properties(check_regions_${variant} PROPERTIES ENVIRONMENT "TENON_BACKEND=cpu_onednn;TENON_PREFER=${variant}")
  endforeach()
  foreach(variant panels winograd2 winograd4)
    add_test(NAME check_${variant} COMMAND tenon_command check --op conv2d --samples ${samples})
    set_tests_properties(check_${variant} PROPERTIES ENVIRONMENT "TENON_BACKEND=cpu_onednn;TENON_PREFER=${variant}")
  endforeach()
endif()

add_subdirectory(check)
add_subdirectory(op_table)
if(TARGET tenon_cuda_custom)
  add_subdirectory(gpu_limits)
endif()
