find_package(nlohmann_json 3.9 REQUIRED)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

foreach(name char_lstm cifar10 classify distributed finetune_onnx gpt2 mnist)
  add_executable(${name} ${name}/main.cpp)
  target_link_libraries(${name} PRIVATE tenon::tenon CLI11::CLI11 nlohmann_json::nlohmann_json)
  # Their time goes into the library, and optimising CLI11 takes half a minute for each.
  target_compile_options(${name} PRIVATE -O0)
endforeach()

add_library(gpt2_tokenizer STATIC gpt2/tokenizer.cpp)
target_include_directories(gpt2_tokenizer INTERFACE gpt2 PRIVATE ${PCRE2_INCLUDE_DIR})
target_link_libraries(gpt2_tokenizer PRIVATE tenon::tenon nlohmann_json::nlohmann_json ${PCRE2_LIBRARY})
target_link_libraries(gpt2 PRIVATE gpt2_tokenizer)
