# The kernels are a library of their own, because tests build other devices from them.
add_library(tenon_reference_kernels STATIC map.cpp reduce.cpp matmul.cpp indexing.cpp along_axis.cpp elimination.cpp
                                           orthogonal.cpp fourier.cpp)
target_include_directories(tenon_reference_kernels INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tenon_reference_kernels PUBLIC tenon::plugin)

tenon_add_plugin(cpu_reference plugin.cpp)
target_link_libraries(tenon_cpu_reference PRIVATE tenon_reference_kernels)

# Unoptimised under sanitizers, these loops would take most of CI's time.
if(TENON_SANITIZE)
  target_compile_options(tenon_reference_kernels PRIVATE -O1)
endif()
