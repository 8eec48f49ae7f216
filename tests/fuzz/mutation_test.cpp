// A quick, seeded run of the fuzz targets, which needs no libFuzzer and finds the most under the sanitizers.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "targets.hpp"

namespace tenon::fuzz {
namespace {

using namespace std::string_view_literals;

constexpr int rounds = 2000;

/// In the order of their names, so that every machine tries the same inputs.
std::vector<std::string> samples_for(const Target& target) {
    const std::set<std::filesystem::path> paths(
        std::filesystem::directory_iterator(text_of(TENON_SAMPLES, "/", target.name)), {});
    std::vector<std::string> samples;
    for (const auto& path : paths) {
        std::ifstream stream(path, std::ios::binary);
        samples.emplace_back(std::istreambuf_iterator<char>(stream), std::istreambuf_iterator<char>());
    }
    return samples;
}

void mutate(std::string& bytes, std::mt19937& random) {
    constexpr std::string_view words[] = {"\xFF\xFF\xFF\xFF",
                                          "\0\0\0\0"sv,
                                          "9223372036854775807",
                                          "4294967296",
                                          "-1",
                                          "0",
                                          "\"",
                                          ",",
                                          "\n",
                                          "[",
                                          "1e999"};
    const std::string_view word = words[random() % std::size(words)];
    const std::size_t at = random() % (bytes.size() + 1);
    const std::size_t length = 1 + random() % 8;
    switch (random() % 6) {
        case 0: bytes.replace(at, 1, 1, static_cast<char>(random())); break;
        case 1: bytes.replace(at, word.size(), word); break;
        case 2: bytes.insert(at, word); break;
        case 3: bytes.insert(at, bytes.substr(random() % (at + 1), length)); break;
        case 4: bytes.erase(at, length); break;
        default: bytes.resize(at);
    }
}

class Readers : public testing::TestWithParam<Target> {};

TEST_P(Readers, ReadOrRefuseMutatedFilesInLittleMemory) {
    const std::vector<std::string> samples = samples_for(GetParam());
    std::mt19937 random(0);
    reset_peak_memory(Device::cpu());
    int accepted = 0;
    for (int round = 0; round < rounds; ++round) {
        std::string bytes = samples[round % samples.size()];
        for (int count = 1 + random() % 3; count > 0; --count) mutate(bytes, random);
        ASSERT_NO_THROW(accepted += accepts(GetParam(), bytes) ? 1 : 0) << testing::PrintToString(bytes);
    }
    EXPECT_GT(accepted, 0);
    EXPECT_LT(accepted, rounds);
    EXPECT_LT(memory_stats(Device::cpu()).peak_in_use, 4 << 20);
}

INSTANTIATE_TEST_SUITE_P(Of, Readers, testing::ValuesIn(targets), [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace tenon::fuzz
