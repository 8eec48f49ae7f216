#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "testing.hpp"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

TENON_SUITE_ON_EACH_BACKEND(Weights);

std::string file_of(const std::string& header, const std::string& data) {
    const std::uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string content_of(const std::string& path) {
    std::ifstream stream(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), {}};
}

/// Four tensors, two of them misaligned, with one piece of the header replaced.
std::string four_tensors(const std::string& piece = "", const std::string& replacement = "") {
    std::string header = R"({"__metadata__":{"k":"v"},"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
                         R"("b":{"dtype":"F32","shape":[],"data_offsets":[1,5]},)"
                         R"("c":{"dtype":"F32","shape":[0,3],"data_offsets":[5,5]},)"
                         R"("d":{"dtype":"BF16","shape":[2],"data_offsets":[5,9]}})";
    header.replace(header.find(piece), piece.size(), replacement);
    header.resize(header.size() / 8 * 8 + 9, ' ');
    return file_of(header, "\x07\0\0\xC0\x3F\x80\x3F\x49\xC0"s);
}

struct Four : nn::Module {
    nn::Buffer a{zeros(1, {.dtype = DType::u8})};
    nn::Parameter b{zeros({})};
    nn::Parameter c{zeros({0, 3})};
    nn::Parameter d{zeros(2, {.dtype = DType::bf16})};
    TENON_MEMBERS(a, b, c, d)
};

TEST(Safetensors, ReadMisalignedTensorsAndWriteThemWithoutGaps) {
    const TemporaryFolder folder;
    const std::string path = folder.write("four", four_tensors());
    for (int round = 0; round < 2; ++round) {
        const auto [tensors, metadata] = load_tensors(path);
        save(tensors, path, metadata);
        EXPECT_EQ(metadata, (Metadata{{"k", "v"}}));
        EXPECT_EQ(tensors.size(), 4);
        EXPECT_CLOSE(tensors.at("a"), {7});
        EXPECT_CLOSE(tensors.at("b"), 1.5);
        EXPECT_EQ(tensors.at("c").shape(), Shape(0, 3));
        EXPECT_CLOSE(tensors.at("d"), {1, -3.140625});
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensors.at("b").array().address()) % 4, 0);
        EXPECT_FALSE(tensors.at("b").array().storage()->is_borrowed());
        tensors.at("b").fill_(0);
    }
    EXPECT_EQ(content_of(path),
              file_of(R"({"__metadata__":{"k":"v"},"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
                      R"("c":{"dtype":"F32","shape":[0,3],"data_offsets":[4,4]},)"
                      R"("d":{"dtype":"BF16","shape":[2],"data_offsets":[4,8]},)"
                      R"("a":{"dtype":"U8","shape":[1],"data_offsets":[8,9]}} )",
                      "\0\0\xC0\x3F\x80\x3F\x49\xC0\x07"s));
}

TEST(Safetensors, WidenIntegersThatTenonLacks) {
    const TemporaryFolder folder;
    const auto read = [&](const std::string& entry) {
        const std::string header = R"({"__metadata__":null,"x":{"data_offsets":[0,4],)" + entry + "}}";
        return load_tensors(folder.write("x", file_of(header, "\x01\0\xFE\xFF"s))).tensors.at("x");
    };
    EXPECT_CLOSE(read(R"("dtype":"I8","shape":[4])"), {1, 0, -2, -1});
    EXPECT_CLOSE(read(R"("dtype":"I16","shape":[2])"), {1, -2});
    EXPECT_CLOSE(read(R"("dtype":"U16","shape":[2])"), {1, 65534});
    EXPECT_EQ(read(R"("dtype":"U32","shape":[])").item<std::int64_t>(), 0xFFFE0001);
}

TEST(Safetensors, RefuseDamagedFilesAndLeaveTheModel) {
    const TemporaryFolder folder;
    Four model;
    const std::string whole = four_tensors();
    for (std::size_t length = 0; length < whole.size(); ++length) {
        EXPECT_ERROR(load(model, folder.write("cut", whole.substr(0, length))), "/cut: it is truncated");
    }
    const std::pair<std::string, const char*> cases[] = {
        {four_tensors("[2]", "[1000]"), "d is BF16 [1000] and needs 2000 bytes, but is given 4"},
        {four_tensors("[2]", "[4294967296,4294967296]"), "d has shape [4294967296, 4294967296], which is too large"},
        {four_tensors("[0,3]", "[0,9223372036854775807]"), "too large"},
        {four_tensors("[2],\"data_offsets\":[5,9]", "[500000000000],\"data_offsets\":[5,1000000000005]"), "truncated"},
        {four_tensors("[2]", "[-2]"), "gives d a wrong shape"},
        {four_tensors("[2]", "[2.0]"), "gives d a wrong shape"},
        {four_tensors("[2]", std::string(100000, '[')), "gives d a wrong shape"},
        {four_tensors("[5,9]", "[9,5]"), "data_offsets of d are [9, 5]"},
        {four_tensors("[5,9]", "[4,8]"), "an overlap"},
        {four_tensors("[5,9]", "[6,10]"), "a gap"},
        {four_tensors("\"shape\":[1],", ""), "gives a no shape"},
        {four_tensors("\"b\"", "\"a\""), "has a twice"},
        {four_tensors("U8", "F8_E4M3"), "a has dtype F8_E4M3"},
        {four_tensors("U8", "BOOL"), "other bytes than 0 and 1"},
        {four_tensors("\"v\"", "1"), "metadata"},
        {four_tensors("9]}}", "9]}"), "not valid JSON"},
        {whole + "\n", "1 bytes after its last tensor"},
        {file_of("[]", ""), "not a JSON object"},
        {std::string(100, '\xFF'), "the limit is 100000000"},
        {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
        {"PK\x03\x04 and more", "damaged zip archive"},
    };
    for (const auto& each : cases) EXPECT_ERROR(load(model, folder.write("bad", each.first)), "/bad: ", each.second);
    EXPECT_ERROR(load(model, folder.path()), "not a regular file");
    EXPECT_ERROR(load(model, folder.path() + "/none"), "/none: cannot open it");
    EXPECT_CLOSE(model.a, {0});
    EXPECT_CLOSE(model.b, 0);

    load(model, folder.write("whole", whole));
    EXPECT_CLOSE(model.d, {1, -3.140625});
}

TEST_P(Weights, OfEveryDtypeAndLayoutComeBackAsTheyWere) {
    const TemporaryFolder folder;
    StateDict tensors{{"quote\" \\ \n é", floats({NAN, -INFINITY})}, {"", ones(1).expand({2, 3})}};
    for (int number = 0; number < TENON_DTYPE_COUNT; ++number) {
        const auto dtype = static_cast<DType>(number);
        tensors[name_of(dtype)] = arange(15).reshape({3, 5}).to(dtype).slice(1, 0, 5, 2).t();
    }
    const std::string path = folder.path() + "/all";
    save(tensors, path, {{"a\"", "\t"}});
    const TensorFile file = load_tensors(path);
    EXPECT_EQ(file.metadata.at("a\""), "\t");
    for (const auto& [name, expected] : tensors) {
        EXPECT_EQ(file.tensors.at(name).dtype(), expected.dtype());
        EXPECT_CLOSE(file.tensors.at(name), expected, {0, 0});
    }
    EXPECT_ERROR(save({{"\xFF", ones(1)}}, path), "UTF-8");
    EXPECT_ERROR(save({{"__metadata__", ones(1)}}, path), "cannot be named");
    EXPECT_ERROR(save(StateDict{{"x", Tensor()}}, path), "x is undefined");
    EXPECT_EQ(load_tensors(path).tensors.size(), tensors.size());
}

struct Net : nn::Module {
    nn::Conv2d conv{2, 3, 2};
    nn::Linear first{2, 2, {.bias = false}};
    nn::Linear tied{2, 2, {.bias = false}};
    TENON_MEMBERS(conv, first, tied)

    Net() { tied.weight = first.weight; }
    Tensor operator()(const Tensor& x) const { return tied(first(conv(x))); }
};

TEST_P(Weights, LoadInPlaceUnderACompiledFunction) {
    const TemporaryFolder folder;
    const std::string path = folder.path() + "/net";
    const Net saved;
    save(saved, path);
    EXPECT_FALSE(load_tensors(path).tensors.contains("tied.weight"));

    Net model;
    const auto infer = compile([&](const Tensor& x) { return model(x); });
    const Tensor x = randn({1, 2, 3, 3});
    infer(x);
    load(model, path);
    EXPECT_CLOSE(infer(x), saved(x));
    EXPECT_EQ(infer.stats().recordings, 1);
    EXPECT_TRUE(model.conv.weight.array().layout().is_channels_last());
}

TEST_P(Weights, ThatDoNotFitAreAllListedOrSkipped) {
    Net model;
    const Tensor before = model.first.weight.clone();
    StateDict state{{"conv.weight", ones({3, 2, 2})},
                    {"tied.weight", ones({2, 2}, {.dtype = DType::f16})},
                    {"x", ones(1)},
                    {"y", ones(1)}};
    EXPECT_ERROR(model.load_state_dict(state), "missing: conv.bias", "unexpected: x, y",
                 "conv.weight is [3, 2, 2] but must be [3, 2, 2, 2]", "tied.weight is f16 but must be f32");
    EXPECT_ERROR(model.load_state_dict(state, {.strict = false, .convert_dtypes = true}), "misshapen");
    EXPECT_ERROR(model.load_state_dict({{"first.weight", eye(2)}, {"tied.weight", ones({2, 2})}}, {.strict = false}),
                 "different values: first.weight and tied.weight");
    EXPECT_ERROR(model.load_state_dict(state, {.rename = [](auto) { return "z"; }}), "both renamed to z");
    EXPECT_CLOSE(model.first.weight, before, {0, 0});

    const LoadReport report = model.load_state_dict(
        state, {false, true, true, [](const std::string& name) { return name == "y" ? "" : name; }});
    EXPECT_EQ(report.missing, std::vector{"conv.bias"s});
    EXPECT_EQ(report.unexpected, std::vector{"x"s});
    EXPECT_EQ(report.misshapen, std::vector{"conv.weight"s});
    EXPECT_CLOSE(model.first.weight, ones({2, 2}));
}

TEST_P(Weights, CanChangePlaces) {
    const StateDict state{{"a", floats({1})}, {"b", floats({2})}};
    copy_state(state, state, {.rename = [](const std::string& name) { return name == "a" ? "b" : "a"; }});
    EXPECT_CLOSE(cat({state.at("a"), state.at("b")}), {2, 1});
}

TEST(Saving, LeavesTheOldFileWholeWhenThereIsNoRoom) {
    const TemporaryFolder folder;
    const std::string path = folder.write("weights", "old");
    const StateDict large{{"x", zeros(10000, {.device = "cpu"})}};
    rlimit usual = {};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
    const rlimit small{4096, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    const auto outcome = throws([&] { save(large, path); }, {"/weights: cannot write it"});
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);
    EXPECT_TRUE(outcome);
    EXPECT_EQ(content_of(path), "old");
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Saving, GoesThroughLinksToAFileThatIsNotThereYet) {
    const TemporaryFolder folder;
    const fs::path root = folder.path();
    fs::create_directory(root / "disk");
    fs::create_symlink("disk/link", root / "latest");
    fs::create_symlink("weights", root / "disk/link");
    save(StateDict(), root / "latest");
    EXPECT_TRUE(fs::is_symlink(root / "latest") && fs::is_symlink(root / "disk/link"));
    EXPECT_TRUE(load_tensors(root / "disk/weights").tensors.empty());

    fs::create_symlink("unmounted/weights", root / "astray");
    EXPECT_ERROR(save(StateDict(), root / "astray"), "astray: cannot write it");
    for (const char* target : {"loop", "missing/../loop"}) {
        fs::create_symlink(target, root / "loop");
        EXPECT_ERROR(save(StateDict(), root / "loop"), "loop: cannot write it");
        fs::remove(root / "loop");
    }
}

TEST(Saving, GoesThroughLinksAndKeepsPermissions) {
    const TemporaryFolder folder;
    const std::string path = folder.write("weights", "old");
    const auto private_file = fs::perms::owner_read | fs::perms::owner_write;
    fs::permissions(path, private_file);
    fs::create_symlink("weights", folder.path() + "/link");
    save(StateDict(), folder.path() + "/link");
    EXPECT_TRUE(load_tensors(path).tensors.empty());
    EXPECT_EQ(fs::status(path).permissions(), private_file);
    EXPECT_ERROR(save(StateDict(), folder.path()), "not a regular file");
    EXPECT_ERROR(save(StateDict(), folder.path() + "/no/file"), "/no/file: cannot write it");
}

TEST(LoadedTensors, DoNotDependOnTheirFile) {
    const TemporaryFolder folder;
    const std::string path = folder.path() + "/x";
    save({{"x", ones(10'000, {.device = "cpu"})}}, path);
    const StateDict tensors = load_tensors(path).tensors;
    folder.write("x", "");
    EXPECT_CLOSE(tensors.at("x").sum(), 10'000);
}

}  // namespace
}  // namespace tenon::test
