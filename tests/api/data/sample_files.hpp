// The files under tests/samples, which come from scripts/samples/make_sample_files.py.
#pragma once

#include <fstream>
#include <string>

namespace tenon::test {

inline std::string sample(const std::string& name) {
    return TENON_SAMPLES "/" + name;
}

inline std::string content_of(const std::string& path) {
    std::ifstream stream(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), {}};
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
    return text.replace(text.find(from), from.size(), to);
}

}  // namespace tenon::test
