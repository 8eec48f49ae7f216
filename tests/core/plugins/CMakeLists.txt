# Plugins for the core's tests. They lie in a folder of their own, so that nothing finds them by default.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/core_tests)

tenon_add_plugin(toy_device toy_device.cpp)
target_link_libraries(tenon_toy_device PRIVATE tenon_reference_kernels)

tenon_add_plugin(counter counter.c)

add_library(toy_driver SHARED driver.c)
tenon_add_plugin(needs_driver needs_driver.c)
target_link_libraries(tenon_needs_driver PRIVATE toy_driver)
add_library(tenon_undefined_symbol MODULE needs_driver.c)
target_link_libraries(tenon_undefined_symbol PRIVATE tenon::plugin)

tenon_add_plugin(rival rival.cpp)
set_target_properties(tenon_rival PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/rival)

add_subdirectory(frozen)

tenon_add_plugin(misfit misfit.cpp)
target_link_libraries(tenon_misfit PRIVATE frozen_tables ${CMAKE_DL_LIBS})
set_target_properties(tenon_misfit PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/misfit)

tenon_add_plugin(toy_graph toy_graph.cpp)
target_link_libraries(tenon_toy_graph PRIVATE tenon_reference_kernels)
set_target_properties(tenon_toy_graph PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/toy_graph)

tenon_add_plugin(narrow_device narrow_device.cpp)
target_link_libraries(tenon_narrow_device PRIVATE tenon_reference_kernels)
set_target_properties(tenon_narrow_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/narrow)
