add_library(
  tenon_check STATIC
  arguments.cpp command.cpp evaluate.cpp sampler.cpp shrink.cpp table.cpp trial.cpp
  table/creation.cpp table/fused.cpp table/image.cpp table/in_place.cpp table/indexing.cpp table/internal.cpp table/loss.cpp
  table/math.cpp table/normalization.cpp table/inference.cpp table/product.cpp table/random.cpp table/reduction.cpp
  table/patterns.cpp table/sequence.cpp table/shape.cpp table/stages.cpp table/statistics.cpp table/linalg.cpp table/signal.cpp)
target_link_libraries(tenon_check PUBLIC tenon_internals tenon::tenon)
tenon_precompile(tenon_check)
target_include_directories(tenon_check PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)

# The time goes into the library; optimising the table would only slow the build.
target_compile_options(tenon_check PRIVATE $<$<CONFIG:Release>:-O1>)
