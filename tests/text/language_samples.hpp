// The tiny models that scripts/text/random_models.py writes, and what `transformers` makes of them.
#pragma once

#include <tenon/language/generate.hpp>

#include "testing.hpp"

namespace tenon::test {

inline std::string model_folder(const std::string& family) {
    return text_of(TENON_SAMPLES, "/language/", family);
}

inline LanguageModel sample_model(const std::string& family, std::optional<Quantization> format = {}) {
    return load_language_model(model_folder(family), {DType::f32, format});
}

inline Tensor expected(const std::string& name) {
    return load_tensors(model_folder("results.safetensors")).tensors.at(name).to(current_device());
}

inline TokenIds expected_ids(const std::string& name) {
    return expected(name).to_vector<std::int64_t>();
}

}  // namespace tenon::test
