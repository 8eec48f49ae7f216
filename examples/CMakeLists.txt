find_package(nlohmann_json 3.9 REQUIRED)

foreach(name char_lstm cifar10 classify distributed embeddings finetune_onnx gpt2 mnist)
  add_executable(${name} ${name}/main.cpp)
  set(library $<IF:$<STREQUAL:${name},mnist>,tenon_alone,tenon::tenon>) # scripts/demo builds no more than mnist needs
  target_link_libraries(${name} PRIVATE ${library} CLI11::CLI11 nlohmann_json::nlohmann_json)
  # Their time goes into the library, and optimising CLI11 takes half a minute for each.
  target_compile_options(${name} PRIVATE -O0)
endforeach()
