# What a vendor does with an installed Tenon: each test writes a plugin with `tenon new-plugin`, builds it and checks it.
cmake_minimum_required(VERSION 3.22)
project(kit LANGUAGES CXX)
find_package(tenon 1 REQUIRED)
enable_testing()

foreach(trial guide device graph planted_faults)
  add_test(NAME ${trial} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/try_kit ${trial} $<TARGET_FILE:tenon::command>)
  set_tests_properties(${trial} PROPERTIES ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS}")
endforeach()
