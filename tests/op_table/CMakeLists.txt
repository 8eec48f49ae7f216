# docs/ops.md is checked by the test `op_table`, and rewritten by the target `update_op_table`.
add_executable(op_table main.cpp)
target_link_libraries(op_table PRIVATE tenon::tenon)
add_dependencies(op_table tenon_plugins)

if(TARGET tenon_cuda_custom)
  find_package(CUDAToolkit REQUIRED)
  target_sources(op_table PRIVATE stand_in_driver.cpp)
  target_compile_definitions(op_table PRIVATE DRIVER_STUB="${CUDA_cuda_driver_LIBRARY}")
  target_link_libraries(op_table PRIVATE CUDA::toolkit ${CMAKE_DL_LIBS})
  set_target_properties(op_table PROPERTIES ENABLE_EXPORTS ON)
endif()

list(TRANSFORM TENON_PLUGINS REPLACE "^tenon_" "" OUTPUT_VARIABLE plugins)
if(TARGET tenon_cuda_cudnn)
  get_target_property(definitions tenon_cuda_cudnn COMPILE_DEFINITIONS)
  if(NOT TENON_CUDNN_ATTENTION IN_LIST definitions) # the page describes a build with cudnn-frontend
    list(REMOVE_ITEM plugins cuda_cudnn)
  endif()
endif()

set(page ${PROJECT_SOURCE_DIR}/docs/ops.md)
add_test(NAME op_table COMMAND op_table check ${page} ${plugins})
add_custom_target(update_op_table COMMAND op_table write ${page} ${plugins})
