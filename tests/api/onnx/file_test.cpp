// Files that are made here byte by byte: what is lacking, what is damaged, and data in other files.
#include <filesystem>

#include "testing.hpp"

namespace tenon::test {
namespace {

std::string varint(std::uint64_t value) {
    return value < 128 ? std::string(1, static_cast<char>(value)) : static_cast<char>(value | 128) + varint(value >> 7);
}

std::string field(int number, const std::string& bytes) {
    return varint(number * 8 + 2) + varint(bytes.size()) + bytes;
}

std::string field(int number, std::int64_t value) {
    return varint(number * 8) + varint(value);
}

std::string node(const std::string& op, const std::string& input, const std::string& output,
                 const std::string& rest = "") {
    return field(1, field(1, input) + field(2, output) + field(4, op) + rest);
}

/// From x to y.
std::string model_of(const std::string& graph, std::int64_t opset = 18, const std::string& rest = "") {
    return field(1, 8) + field(7, graph + field(11, field(1, "x")) + field(12, field(1, "y"))) +
           field(8, field(2, opset)) + field(8, field(1, "own") + field(2, 1)) + rest;
}

/// `y = x + w`, for two f32 with these further fields.
std::string with_weight(const std::string& rest, std::int64_t size = 2) {
    return model_of(node("Add", "x", "y", field(1, "w")) +
                    field(5, field(1, size) + field(2, 1) + field(8, "w") + rest));
}

std::string external(const std::string& location, const std::string& offset = "4") {
    return field(14, 1) + field(13, field(1, "location") + field(2, location)) +
           field(13, field(1, "offset") + field(2, offset));
}

class OnnxFiles : public testing::Test {
protected:
    OnnxModel load(const std::string& bytes, const OnnxOptions& options = {}) const {
        return load_onnx(folder_.write("model.onnx", bytes), options);
    }

    const float numbers_[3] = {7, 1, 2};
    const std::string data_{reinterpret_cast<const char*>(numbers_), sizeof numbers_};
    TemporaryFolder folder_;
};

TEST_F(OnnxFiles, AllThatIsLackingIsNamedAtOnce) {
    const std::string to_float8 = field(5, field(1, "to") + field(3, 17));
    const std::string bytes = model_of(node("Twice", "x", "a", field(7, "own")) + node("Unheard", "a", "b") +
                                       node("Cast", "b", "y", to_float8) + node("Unused", "x", "c"));
    EXPECT_THROW(load(bytes), OnnxUnsupported);
    EXPECT_ERROR(load(bytes),
                 "model.onnx: Tenon lacks the element type float8e4m3fn, the operator Unheard, the operator own.Twice");
    EXPECT_ERROR(load(model_of(node("Relu", "x", "y"), 99)), "opset 99");
    EXPECT_ERROR(load(model_of(node("Add", "x", "y", field(1, "x")), 6)), "Add of opset 6");
}

TEST_F(OnnxFiles, NodesMayComeInAnyOrder) {
    EXPECT_CLOSE(
        load(model_of(node("Neg", "b", "y") + node("Relu", "a", "b") + node("Neg", "x", "a")))({floats({-2, 3})})[0],
        {-2, 0});
    EXPECT_ERROR(load(model_of(node("Neg", "a", "y") + node("Neg", "y", "a"))), "makes the value 'a'");
}

TEST_F(OnnxFiles, ASingleNumberTrainsIfItIsNamed) {
    const std::string bytes = with_weight(field(9, data_.substr(8)), 1);
    EXPECT_TRUE(load(bytes).parameters().empty());
    EXPECT_CLOSE(load(bytes, {.parameters = {"w"}}).parameters().at(0), {2});
    EXPECT_ERROR(load(bytes, {.parameters = {"v"}}), "no floating initializer called 'v'");
}

TEST_F(OnnxFiles, ASingleSlopeTrainsWhateverItsName) {
    const std::string slope = field(5, field(1, 1) + field(2, 1) + field(8, "w") + field(9, data_.substr(8)));
    EXPECT_EQ(load(model_of(node("PRelu", "x", "y", field(1, "w")) + slope)).parameters().size(), 1);
}

TEST_F(OnnxFiles, OwnOperatorsRunAndTrain) {
    const OnnxOperator scale = [](const OnnxNode& given) { return Tensors{given.input(0) * given.integer("by")}; };
    const OnnxModel model =
        load(model_of(node("Scale", "x", "y", field(7, "own") + field(5, field(1, "by") + field(3, 3)))),
             {.operators = {{"own.Scale", scale}}});
    const Tensor x = leaf({1, 2}), y = model({x})[0];
    sum(y).backward();
    EXPECT_CLOSE(y, {3, 6});
    EXPECT_CLOSE(x.grad(), {3, 3});
}

TEST_F(OnnxFiles, ExternalDataIsReadOnceAndSavedWithTheModel) {
    const std::string data = folder_.write("weights", data_);
    const OnnxModel model = load(with_weight(external("weights")));
    std::filesystem::remove(data);
    save_onnx(model, folder_.path() + "/saved.onnx");
    EXPECT_CLOSE(load_onnx(folder_.path() + "/saved.onnx")({floats({10, 20})})[0], {11, 22});
    EXPECT_ERROR(load(with_weight(external("weights"))), "tensor 'w'", "should be in weights");
}

TEST_F(OnnxFiles, ExternalDataComesFromTheModelsFolderAlone) {
    const TemporaryFolder other;
    const std::string outside = other.write("weights", data_);
    std::filesystem::create_symlink(outside, folder_.path() + "/link");
    for (const std::string& location :
         {outside, std::filesystem::relative(outside, folder_.path()).string(), std::string("link")})
        EXPECT_ERROR(load(with_weight(external(location))), "outside the model's folder");
    // As in a hub's cache, where both are links into one folder.
    std::filesystem::create_symlink(other.write("blob", with_weight(external("link"))),
                                    folder_.path() + "/linked.onnx");
    EXPECT_CLOSE(load_onnx(folder_.path() + "/linked.onnx").parameters()[0], {1, 2});
}

TEST_F(OnnxFiles, DamageIsANamedError) {
    folder_.write("weights", data_);
    const std::string sound = with_weight(field(9, data_.substr(4)));
    EXPECT_CLOSE(load(sound).parameters()[0], {1, 2});
    EXPECT_ERROR(load(sound.substr(0, 20)), "model.onnx", "cut short");
    EXPECT_ERROR(load(""), "no ONNX model");
    EXPECT_ERROR(load("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
    EXPECT_ERROR(load(with_weight(field(9, data_), std::int64_t{1} << 40)), "it has 12 bytes");
    EXPECT_ERROR(load(with_weight(external("weights", "8"))), "weights is cut short");
    EXPECT_ERROR(load(with_weight(external("weights", "-4"))), "offset is no number");
    EXPECT_ERROR(load(model_of(node("Relu", "y", "y"))), "makes the value 'y'");
}

TEST_F(OnnxFiles, NestingIsLimited) {
    std::string graph;
    for (int depth = 0; depth < 40; ++depth)
        graph = node("If", "x", "y", field(5, field(1, "then_branch") + field(6, graph)));
    EXPECT_ERROR(load(model_of(graph)), "nest more than 32");
    const std::string call = field(1, "x") + field(2, "y") + field(4, "Again") + field(7, "own");
    const std::string function = field(1, "Again") + field(10, "own") + field(4, "x") + field(5, "y") + field(7, call);
    EXPECT_ERROR(load(model_of(field(1, call), 18, field(25, function))), "nest more than 32");
}

TEST_F(OnnxFiles, WritingToAResultLeavesTheConstantsAlone) {
    const std::string constant =
        field(1, field(2, "y") + field(4, "Constant") + field(5, field(1, "value_ints") + field(8, 5)));
    const OnnxModel model = load(model_of(constant));
    model({ones(1)})[0].zero_();
    EXPECT_CLOSE(model({ones(1)})[0], {5});
}

}  // namespace
}  // namespace tenon::test
