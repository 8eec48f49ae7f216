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
    add_subdirectory(cuda_custom)
    add_subdirectory(cuda_cudnn)
    add_subdirectory(cuda_nccl)
  else()
    message(STATUS "No CUDA toolkit (12 or later) was found: leaving out cuda_custom, cuda_cudnn and cuda_nccl")
  endif()
endif()

# Nothing links a plugin, so this is how to ask for all that can be built.
add_custom_target(plugins)
foreach(name cpu_reference cpu_onednn cpu_mpi cuda_custom cuda_cudnn cuda_nccl)
  if(TARGET tenon_${name})
    add_dependencies(plugins tenon_${name})
  endif()
endforeach()
