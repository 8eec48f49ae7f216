foreach(name bandwidth data_parallel first_result imported inference layers loader lstm_lengths matmul small_add small_mlp)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE tenon::tenon ${CMAKE_DL_LIBS})
endforeach()

add_executable(compile_gain compile_gain.cpp)
target_link_libraries(compile_gain PRIVATE tenon_workloads)
