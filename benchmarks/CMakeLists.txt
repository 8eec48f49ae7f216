foreach(name bandwidth inference layers loader lstm_lengths small_add small_mlp)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE tenon::tenon ${CMAKE_DL_LIBS})
endforeach()

add_executable(data_parallel data_parallel.cpp)
target_link_libraries(data_parallel PRIVATE tenon::tenon)
