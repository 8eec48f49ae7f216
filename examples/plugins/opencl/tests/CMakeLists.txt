# Each test finds the plugin that was just built, and keeps compiled kernels and failing cases in the build folder.
set(environment TENON_BACKEND=opencl TENON_PLUGIN_PATH=$<TARGET_FILE_DIR:tenon_opencl> TENON_LOG=warning
                POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/pocl TENON_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

function(add_opencl_test name)
  add_test(NAME opencl.${name} COMMAND ${ARGN})
  set_tests_properties(opencl.${name} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

add_opencl_test(check tenon::command check --samples 4)

add_executable(behaviour behaviour.cpp)
target_link_libraries(behaviour PRIVATE tenon::tenon)
foreach(name draws faults large_formulas threads out_of_memory exit)
  add_opencl_test(${name} behaviour ${name})
endforeach()
add_opencl_test(exit_uncached ${CMAKE_COMMAND} -E env TENON_MEMPOOL=0 POCL_KERNEL_CACHE=0 $<TARGET_FILE:behaviour> exit)
set_tests_properties(opencl.exit opencl.exit_uncached PROPERTIES FAIL_REGULAR_EXPRESSION ".")

# The loader of OpenCL drivers looks for them in this folder, which is empty.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/no_drivers)
add_opencl_test(no_platform ${CMAKE_COMMAND} -E env --unset=TENON_BACKEND
                OCL_ICD_VENDORS=${CMAKE_CURRENT_BINARY_DIR}/no_drivers $<TARGET_FILE:tenon::command> backends)
set_tests_properties(opencl.no_platform PROPERTIES PASS_REGULAR_EXPRESSION
                     "libtenon_opencl.so: no OpenCL platform is installed")

set(guide ${PROJECT_SOURCE_DIR}/../../../docs/new-device.md)
if(EXISTS ${guide})
  add_opencl_test(line_count ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR} -DGUIDE=${guide}
                  -P ${CMAKE_CURRENT_SOURCE_DIR}/line_count.cmake)
endif()

set(MNIST_EXAMPLE ${PROJECT_SOURCE_DIR}/../../mnist CACHE PATH "Tenon's examples/mnist, whose models the tests train")
if(NOT EXISTS ${MNIST_EXAMPLE}/models.hpp)
  message(WARNING "The training tests are left out: set MNIST_EXAMPLE to Tenon's examples/mnist")
  return()
endif()
add_executable(training training.cpp)
target_include_directories(training PRIVATE ${MNIST_EXAMPLE})
target_link_libraries(training PRIVATE tenon::tenon)
foreach(name mlp cnn lstm gpt)
  add_opencl_test(trains_${name} training ${name})
  set_tests_properties(opencl.trains_${name} PROPERTIES FAIL_REGULAR_EXPRESSION "runs on the CPU")
endforeach()
