// What torch.save writes, and models in shards.
#include <filesystem>

#include "../data/sample_files.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace std::string_literals;

class TorchFiles : public testing::Test {
protected:
    /// A file in the old form, around a pickle that has no storages.
    std::string legacy_file(const std::string& pickle) const {
        const std::string start = "\x80\2\x8A\n\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.M\xE9\3.}.";
        return folder.write("bad.pt", start + pickle + "].");
    }

    void expect_is_loaded() const {
        EXPECT_CLOSE(linear.weight, {{1, -2, 3}, {4, 5, -6}});
        EXPECT_CLOSE(linear.bias, {7, 8});
    }

    const TemporaryFolder folder;
    nn::Linear linear{3, 2};
};

TEST_F(TorchFiles, GiveACheckpointsTensorsAndNumbersInEveryForm) {
    for (const char* name : {"checkpoint.pt", "protocol_5.pt", "legacy.bin", "deflated.pt"}) {
        SCOPED_TRACE(name);
        const auto [tensors, metadata] = load_tensors(sample("torch/"s + name));
        EXPECT_EQ(tensors.size(), 11);
        EXPECT_CLOSE(tensors.at("model.weight"), {{1, -2, 3}, {4, 5, -6}});
        EXPECT_CLOSE(tensors.at("views.1"), {{1, 5, 9}, {2, 6, 10}});
        EXPECT_CLOSE(tensors.at("views.2"), {5, 5});
        EXPECT_EQ(tensors.at("views.3").shape(), Shape{0});
        EXPECT_CLOSE(tensors.at("parameter"), {1.5, -2});
        EXPECT_EQ(tensors.at("parameter").dtype(), DType::bf16);
        EXPECT_EQ(tensors.at("types.float16").dtype(), DType::f16);
        EXPECT_EQ(tensors.at("types.int8").dtype(), integer_type(7, true));
        for (const char* type : {"types.float16", "types.int8", "types.uint16"})
            EXPECT_CLOSE(tensors.at(type), {1, 0, 100});
        EXPECT_EQ(tensors.at("state.0.mask").to_vector<bool>(), (std::vector{true, false}));
        const Metadata expected{{"name", "run"},
                                {"seed", "1099511627776"},
                                {"state.0.betas.0", "0.9"},
                                {"state.0.betas.1", "-3"},
                                {"state.0.on", "true"}};
        EXPECT_EQ(metadata, expected);

        EXPECT_FALSE(tensors.at("views.0").array().storage()->is_borrowed());
        tensors.at("views.0").fill_(3);
        EXPECT_CLOSE(tensors.at("views.2"), {3, 3});
    }
}

TEST_F(TorchFiles, LoadIntoAModel) {
    load(linear, sample("torch/linear.pth"));
    expect_is_loaded();
    for (const char* name : {"torch/checkpoint.pt", "torch/legacy.bin"}) {
        linear = nn::Linear(3, 2);
        EXPECT_ERROR(load(linear, sample(name)), name, "behind 'model.'", "rename");
        load(linear, sample(name),
             {.rename = [](const std::string& key) { return key.starts_with("model.") ? key.substr(6) : ""; }});
        expect_is_loaded();
    }
}

TEST_F(TorchFiles, OfPython2AreRead) {
    // An OrderedDict made from a list of pairs, with the strings and longs of that time.
    const std::string pickle =
        "ccollections\nOrderedDict\nq\1]q\2]q\3(U\5epoch\x8A\1\xFF"
        "ea\x85R.";
    EXPECT_EQ(load_tensors(legacy_file(pickle)).metadata, (Metadata{{"epoch", "-1"}}));
}

TEST_F(TorchFiles, RefuseAllButPlainDataByName) {
    EXPECT_ERROR(load(linear, sample("torch/whole_model.pt")), "torch.nn.modules.linear.Linear", "state_dict()");
    std::string doubling = "N";
    for (int level = 0; level < 40; ++level) doubling += "q\1h\1\x86";
    const std::string cases[][2] = {
        {"cargparse\nNamespace\n)R.", "names argparse.Namespace"},
        {"\x8C\5torch\x8C\4load\x93.", "names torch.load"},
        {"ctorch\nfloat8_e4m3fn\n.", "names torch.float8_e4m3fn"},
        {"ctorch\nTensor\n)R.", "calls torch.Tensor"},
        {"ctorch\nTensor\n)\x81.", "opcode NEWOBJ"},
        {"(iargparse\nNamespace\n.", "opcode INST"},
        {"\x80\6N.", "protocol 6"},
        {"N\x86.", "a value is missing"},
        {"h\7.", "memo is missing"},
        {"Nr\xFF\xFF\xFF\x7F.", "memo is out of order"},
        {"X\xFF\xFF\xFF\xFF.", "truncated"},
        {"})K\1s.", "neither a text nor a number"},
        {"]q\1h\1a.", "holds itself"},
        {"N" + std::string(20000, '\x85') + ".", "more than 64 deep"},
        {doubling + ".", "would pass the limit"},
    };
    for (const auto& each : cases) EXPECT_ERROR(load_tensors(legacy_file(each[0])), "bad.pt: ", each[1]);
}

TEST_F(TorchFiles, RefuseDamage) {
    const std::string zip = content_of(sample("torch/linear.pth"));
    const std::string legacy = content_of(sample("torch/legacy.bin"));
    const auto renamed = [&](const std::string& from, const std::string& to) {
        return replaced(replaced(zip, from, to), from, to);
    };
    const std::string cases[][2] = {
        {replaced(zip, "QK\0K\2K\3"s, "QK\1K\2K\3"s), "'weight' has shape [2, 3], strides [3, 1] and offset 1"},
        {replaced(zip, "K\6t", "K\7t"), "needs 28 bytes, but has 24"},
        {renamed("data/1", "data/7"), "no member named linear/data/1"},
        {renamed("data/1", "data/0"), "two members"},
        {zip.substr(0, zip.size() - 200), "truncated or damaged zip"},
        {replaced(content_of(sample("torch/checkpoint.pt")), "\0\0\xE0\x40"s, "\0\0\xE0\x41"s), "CRC"},
        {replaced(legacy, "\t\0\0\0parameter"s, "\7\0\0\0views.0"s), "two tensors have the name 'views.0'"},
        {legacy.substr(0, legacy.size() - 1), "truncated"},
        {legacy + "\n", "1 bytes after its last storage"},
        {content_of(sample("npz/stored.npz")), "read_npz"},
        {"\x80\4\x95 a plain pickle.", "a pickle that torch.save did not write"},
    };
    for (const auto& each : cases) EXPECT_ERROR(load(linear, folder.write("bad.pt", each[0])), "bad.pt: ", each[1]);
    EXPECT_ERROR(load(linear, sample("torch/script.pt")), "TorchScript", "state_dict()");
}

using Shards = TorchFiles;

TEST_F(Shards, LoadThroughTheirIndexAlsoWhereTheyAreLinks) {
    const std::string index = folder.write("index", content_of(sample("shards/model.safetensors.index.json")));
    save({{"bias", floats({7, 8})}}, folder.path() + "/1.safetensors");
    // It has a bias too, which is not the one that the index means.
    save({{"weight", floats({{1, -2, 3}, {4, 5, -6}})}, {"bias", zeros(2)}}, folder.path() + "/2.safetensors");
    load(linear, index);
    expect_is_loaded();
    EXPECT_EQ(load_tensors(index).metadata, (Metadata{{"total_size", "32"}}));

    linear = nn::Linear(3, 2);
    std::filesystem::create_symlink(sample("torch/linear.pth"), folder.path() + "/part.bin");
    load(linear, folder.write("index", R"({"weight_map": {"bias": "part.bin", "weight": "./part.bin"}, "x": [{}]})"));
    expect_is_loaded();
}

TEST_F(Shards, RefuseAnIndexThatIsWrongOrLeavesItsFolder) {
    save({{"bias", ones(2)}}, folder.path() + "/a");
    const std::string cases[][2] = {
        {R"({"bias": "../a"})", "not a file inside"},
        {R"({"bias": "b/../../a"})", "not a file inside"},
        {R"({"bias": ")" + folder.path() + R"(/a"})", "not a file inside"},
        {R"({"bias": "a\u0000b"})", "not a file inside"},
        {R"({"bias": "b"})", "index: b: cannot open it"},
        {R"({"bias": "index"})", "a shard cannot be"},
        {R"({"bias": "a", "weight": "a"})", "puts weight in a"},
        {R"({"bias": "a", "bias": "a"})", "bias twice"},
        {R"({"bias": ["a"]})", "must map"},
        {R"({"bias": 1})", "must map"},
        {"{}", "no weight_map"},
        {"{", "not valid JSON"},
        {R"({}, "x": )" + std::string(1000, '['), "more than 64 deep"},
    };
    for (const auto& each : cases)
        EXPECT_ERROR(load(linear, folder.write("index", R"({"weight_map": )" + each[0] + "}")), "index: ", each[1]);
}

}  // namespace
}  // namespace tenon::test
