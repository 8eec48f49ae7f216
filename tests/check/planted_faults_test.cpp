#include "testing/case.hpp"

#include "report.hpp"

namespace tenon::test {
namespace {

struct Fault {
    const char* plugin;
    const char* op;
    /// Part of what the report must say.
    const char* symptom;
    /// No tensor of a shrunk case may have more elements.
    std::int64_t largest;
};

std::ostream& operator<<(std::ostream& stream, const Fault& fault) {
    return stream << fault.plugin;
}

constexpr Fault faults[] = {
    {"ignores_strides", "add", "differ", 8},
    {"drops_nan", "relu", "it is 0, but should be nan", 8},
    {"skips_last_element", "exp", "nan, but should be", 1},
    {"writes_past_end", "mul", "wrote where it must not", 1},
    {"overruns_workspace", "neg", "of its workspace", 1},
    {"changes_input", "abs", "of its input 0", 1},
    {"drops_a_term", "sum", "differ", 600},
    {"rounds_to_tf32", "matmul", "differ", 8},
    {"ignores_bad_index", "gather", "should have thrown", 8},
};

class PlantedFault : public ::testing::TestWithParam<Fault> {};
INSTANTIATE_TEST_SUITE_P(That, PlantedFault, ::testing::ValuesIn(faults),
                         [](const auto& info) { return std::string(info.param.plugin); });

TEST_P(PlantedFault, IsCaughtShrunkAndReplayed) {
    const Fault& fault = GetParam();
    const CaseFolder folder;
    const BackendScope backend = faulty_backend(fault.plugin);
    const Report report({.ops = {fault.op}});
    EXPECT_EQ(report.status, 1);
    EXPECT_TRUE(report.has(fault.symptom)) << report.text;
    EXPECT_TRUE(report.has(text_of(" ", fault.plugin, "/default"))) << report.text;

    ASSERT_FALSE(folder.files().empty());
    for (const std::string& file : folder.files()) {
        for (const auto& [name, value] : differential::read_case(file).args) {
            EXPECT_LE(value.tensor.defined() ? value.tensor.numel() : 0, fault.largest) << name << "\n" << report.text;
        }
        const Report again({.files = {file}});
        EXPECT_EQ(again.last_line(), "0 passed, 1 failed");
        EXPECT_TRUE(again.has(file));
        const BackendScope reference("cpu_reference");
        EXPECT_EQ(Report({.files = {file}}).text, "1 passed, 0 failed\n");
    }
}

TEST(PlantedTf32, PassesWhereItIsAllowed) {
    const CaseFolder folder;
    const BackendScope backend = faulty_backend("rounds_to_tf32");
    const Report report({.ops = {"linear"}, .samples = 2, .tf32 = true});
    EXPECT_EQ(report.status, 0) << report.text;
    EXPECT_TRUE(report.has("matmul rounds_to_tf32/default: ")) << report.text;
    EXPECT_FALSE(tf32_allowed());
}

}  // namespace
}  // namespace tenon::test
