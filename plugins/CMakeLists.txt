add_compile_definitions(TENON_VERSION="${PROJECT_VERSION}")

add_subdirectory(cpu_reference)

if(TENON_ONEDNN)
  add_subdirectory(cpu_onednn)
endif()

if(TENON_MPI)
  add_subdirectory(cpu_mpi)
endif()

if(TENON_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND)
    # This keeps the stub out of the plugins' search paths, where it would hide a real driver.
    if(CUDA_cuda_driver_LIBRARY MATCHES "^(.*/stubs)/")
      list(APPEND CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES ${CMAKE_MATCH_1})
      add_link_options(-L${CMAKE_MATCH_1})
    endif()
    add_subdirectory(cuda_custom)
    add_subdirectory(cuda_cudnn)
    add_subdirectory(cuda_nccl)
  else()
    message(STATUS "No CUDA toolkit (12 or later) was found: leaving out cuda_custom, cuda_cudnn and cuda_nccl")
  endif()
endif()

# Nothing links a plugin, so this is how to ask for all that can be built.
set(built_plugins "")
foreach(name cpu_reference cpu_onednn cpu_mpi cuda_custom cuda_cudnn cuda_nccl)
  if(TARGET tenon_${name})
    list(APPEND built_plugins tenon_${name})
  endif()
endforeach()
add_custom_target(tenon_plugins)
add_dependencies(tenon_plugins ${built_plugins})
set(TENON_PLUGINS ${built_plugins} PARENT_SCOPE)

# In another project, building a program that links the library is enough to run it.
if(NOT PROJECT_IS_TOP_LEVEL)
  add_dependencies(tenon tenon_plugins)
endif()
