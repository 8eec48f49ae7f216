find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found: leaving out cpu_mpi")
  return()
endif()

tenon_add_plugin(cpu_mpi job.cpp plugin.cpp shared_reduction.cpp)
target_compile_definitions(tenon_cpu_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(tenon_cpu_mpi PRIVATE MPI::MPI_C)
