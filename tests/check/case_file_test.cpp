#include "testing/case.hpp"
#include "testing/host_array.hpp"

#include <cmath>

#include "report.hpp"

namespace tenon::test {
namespace {

/// leaky_relu of a transposed view that starts one element into its data.
constexpr std::string_view good_case = R"({
  "op": "leaky_relu",
  "args": {"input": {"shape": [2, 2], "stride": [1, 2], "data": [9, -100, 2, "-inf", "nan"], "data_type": "f32",
                     "ptr_offset": 1}},
  "outputs": [{"shape": [2, 2], "stride": [2, 1], "data": [-1, "-inf", 2, "nan"], "data_type": "f32"}],
  "output_grads": [{"shape": [2, 2], "data": [1, 2, 3, 0], "data_type": "f32"}],
  "grads": {"input": {"shape": [2, 2], "data": [0.01, 0.02, 3, 0], "data_type": "f32"}},
  "rtol": 1e-6, "atol": 0
})";

std::string edited(std::string_view from, std::string_view to) {
    std::string text(good_case);
    return text.replace(text.find(from), from.size(), to);
}

class CaseFile : public ::testing::Test {
protected:
    Report replay(std::string_view text) const { return Report({.files = {folder.write("case.json", text)}}); }

    void expect_failure(std::string_view text, std::string_view cause) const {
        const Report report = replay(text);
        EXPECT_EQ(report.status, 1) << text;
        EXPECT_TRUE(report.has("case.json: ") && report.has(cause)) << cause << " is not in: " << report.text;
    }

    const TemporaryFolder folder;
    const BackendScope backend{"cpu_reference"};
};

TEST_F(CaseFile, PassesAsEditorsSaveItAndAsPyTorchSpellsIt) {
    for (const std::string& text : {std::string(good_case), "\xef\xbb\xbf" + edited("\n", "\r\n") + "\r\n",
                                    edited(R"("args": {)", R"("args": {"inplace": false, "negative_slope": null, )"),
                                    edited("[2, 2]", "[2.0, 2e0]")}) {
        EXPECT_EQ(replay(text).text, "1 passed, 0 failed\n") << text;
    }
}

TEST_F(CaseFile, KeepsEveryDigitOfALargeInteger) {
    EXPECT_EQ(replay(R"({"op": "tensor", "args": {"data": [9007199254740993]},
                         "outputs": [{"shape": [1], "data": [9007199254740993], "data_type": "i64"}]})")
                  .text,
              "1 passed, 0 failed\n");
}

TEST_F(CaseFile, TakesWholeNumbersWithAPointAsIntegers) {
    const std::string rest = R"(]}, "outputs": [{"shape": [1], "data": [0], "data_type": "f32"}]})";
    EXPECT_EQ(replay(R"({"op": "zeros", "args": {"size": [1.0)" + rest).status, 0);
    expect_failure(R"({"op": "zeros", "args": {"size": [1.5)" + rest, "'size' must be an integer");
}

TEST_F(CaseFile, NamesEachFault) {
    constexpr std::string_view edits[][3] = {
        {"[-1, ", "[-1.001, ", "outputs/0: 1 of 4"},
        {R"(2, "nan"], "data_type": "f32")", R"(2, "nan"], "data_type": "f64")", "should be f64[2, 2]"},
        {"0.02", "0.03", "grads/input: 1 of 4"},
        {"leaky_relu", "leaky_relu6", "no op called 'leaky_relu6'"},
        {"leaky_relu", "internal.nothing", "no op called"},
        {R"("args": {)", R"("args": {"slope": 1, )", "does not take the argument 'slope'"},
        {R"("args": {)", R"("args": {"inplace": true, )", "'inplace'"},
        {R"("args": {)", R"("args": {"negative_slope": "big", )", "'negative_slope' must be a number"},
        {R"("args": {"input")", R"("args": {"x")", "'input' must be a tensor"},
        {R"("grads")", R"("grad")", "unknown field grad"},
        {R"("outputs")", R"("comment")", R"(no "outputs")"},
        {R"("outputs": [)", R"("outputs": [], "comment": [)", "1 outputs, but should have 0"},
        {R"("rtol")", R"("atol")", R"("atol" is given twice)"},
        {R"("atol": 0)", R"("atol": -1)", "atol must be at least 0"},
        {R"("atol": 0)", R"("raises": true)", "should have thrown"},
        {"[1, 2]", "[1, 3]", "args/input: shape [2, 2] with stride [1, 3] and ptr_offset 1 reaches past the 5"},
        {"[1, 2]", "[1, -2]", "args/input/stride/1 must be a whole number from 0"},
        {"[1, 2]", "[1]", "differ in length"},
        {"[1, 2]", "[4611686018427387904, 4611686018427387904]", "too large"},
        {R"("ptr_offset": 1)", R"("ptr_offset": 9223372036854775807)", "reaches past"},
        {"[2, 2]", "[2, 2.5]", "args/input/shape/1"},
        {"[9,", "[null,", "args/input/data/0 must be a number"},
        {R"("f32")", R"("u8")", "args/input/data/1 must be a whole number from 0 to 255"},
        {R"("f32")", R"("float")", "args/input/data_type must be one of"},
        {R"([2, 2], "data": [1, 2, 3, 0])", R"([4], "data": [1, 2, 3, 0])", "[4]"},
    };
    for (const auto& [from, to, cause] : edits) expect_failure(edited(from, to), cause);
    expect_failure("[]", "the file must be an object");
    expect_failure("\xff\xfe{", "UTF-16");
    expect_failure(std::string(100'000, '['), "nested");
    expect_failure(R"({"op": "relu", "args": {"inptu": 1}, "raises": true})", "'input' must be a tensor");
    expect_failure(R"({"op": "internal.map", "args": {"program": [16, 0, 7, 0, 0], "results": [0]}, "outputs": []})",
                   "instruction 0");
}

TEST_F(CaseFile, FailsWhenCutAnywhere) {
    for (std::size_t length = 0; length < good_case.size(); ++length) {
        expect_failure(good_case.substr(0, length), "not valid JSON");
    }
}

TEST_F(CaseFile, GoesOnAfterAFailureAndSearchesFolders) {
    const TemporaryFolder empty;
    folder.write("a.json", "{");
    folder.write("b.json", good_case);
    folder.write("notes.txt", "not a case");
    const Report report({.files = {folder.path() + "/missing.json", folder.path(), empty.path()}});
    EXPECT_EQ(report.last_line(), "1 passed, 3 failed");
    EXPECT_TRUE(report.has("missing.json: cannot open it") && report.has("a.json: it is not valid JSON"))
        << report.text;
}

TEST_F(CaseFile, KeepsSharedMemoryAndEveryBit) {
    const Array memory = differential::host_array(DType::f64, 4, {0.1, -INFINITY, 1e-310, 4});
    const differential::Case written{.op = "add_",
                                     .args = {{"input", memory.view(3, 1, 1)},
                                              {"other", memory.view(3, 1)},
                                              {"numbers", std::vector<differential::Argument>{INT64_MIN, 2.0}}},
                                     .raises = true};
    write_case(written, folder.path() + "/new/case.json");
    const differential::Case read = differential::read_case(folder.path() + "/new/case.json");
    EXPECT_EQ(read.args[0].value.tensor.storage(), read.args[1].value.tensor.storage());
    EXPECT_EQ(differential::to_doubles(read.args[0].value.tensor), (std::vector<double>{-INFINITY, 1e-310, 4}));
    EXPECT_EQ(differential::to_doubles(read.args[1].value.tensor)[0], 0.1);
    EXPECT_EQ(read.args[2].value.items[0].integer, INT64_MIN);
    EXPECT_EQ(read.args[2].value.items[1].kind, differential::Argument::Kind::real);
}

}  // namespace
}  // namespace tenon::test
