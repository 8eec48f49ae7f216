// Holds tools/contracts/table.cpp to the ops on one side, and to docs/kernels.md on the other.
#include <nlohmann/json.hpp>

#include <fstream>
#include <set>

#include "contract.hpp"
#include "shell.hpp"

namespace tenon::test {
namespace {

using tools::Contract;

TEST(Contracts, EachOpHasOne) {
    const std::vector<Contract> all = tools::contracts();
    for (const Op* op : defined_ops()) {
        const std::string name = op->name;
        if (name.find('.') != std::string::npos) continue;
        EXPECT_EQ(std::ranges::count(all, name, &Contract::op), 1)
            << "the op " << name << " needs one row in tools/contracts/table.cpp";
    }
}

void expect_fitting(std::string_view list, List<LayoutPtr> given) {
    const std::vector<tools::OperandContract> operands = tools::operands_in(list);
    if (!operands.empty() && operands.back().is_repeated) return;
    ASSERT_EQ(given.size(), operands.size()) << "the example does not fit: " << list;
    for (std::size_t at = 0; at < given.size(); ++at)
        EXPECT_TRUE(given[at] || operands[at].is_optional) << operands[at].name << " is left out, and needs a ?";
}

TEST(Contracts, AgreeWithTheShapeRulesAndDecompositions) {
    for (const Contract& contract : tools::contracts()) {
        SCOPED_TRACE(contract.op);
        const Op* op = find_op(contract.op);
        ASSERT_NE(op, nullptr) << "there is no such op";
        expect_fitting(contract.inputs, contract.example);
        EXPECT_NO_THROW(expect_fitting(contract.outputs, tools::example_outputs(contract)));
        if (op->decompose != nullptr) {
            EXPECT_NO_THROW(tools::example_decomposition(contract));
        }
        const std::vector<tools::OperandContract> inputs = tools::operands_in(contract.inputs);
        for (std::size_t at = 0; at < std::min(inputs.size(), contract.example.size()); ++at) {
            if (inputs[at].is_optional || inputs[at].is_repeated) continue;
            Contract lacking = contract;
            lacking.example[at] = nullptr;
            EXPECT_THROW(tools::example_outputs(lacking), Error)
                << inputs[at].name << " may be left out, and needs a ?";
        }
    }
}

TEST(Contracts, AreTheRowsOfTheManual) {
    std::ifstream page(TENON_KERNELS_PAGE);
    std::set<std::string> rows;
    bool is_in_table = false;
    for (std::string line; std::getline(page, line);) {
        if (is_in_table && line.starts_with("| `")) rows.insert(line);
        is_in_table = line.starts_with("| op | inputs | outputs | attributes |") || (is_in_table && !line.empty());
    }
    for (const Contract& contract : tools::contracts()) {
        const std::string start = tools::table_row(contract);
        EXPECT_EQ(std::erase_if(rows, [&](const std::string& row) { return row.starts_with(start); }), 1)
            << "docs/kernels.md needs one row that starts\n"
            << start;
    }
    for (const std::string& row : rows) ADD_FAILURE() << "tools/contracts/table.cpp does not say\n" << row;
}

TEST(Contracts, ArePrintedByTenonOps) {
    const auto printed = nlohmann::json::parse(shell("./tenon ops layer_norm --json").output);
    EXPECT_EQ(printed["inputs"][1], R"({"name": "weight", "optional": true, "repeated": false, "note": ""})"_json);
    EXPECT_EQ(printed["attributes"], R"([{"name": "eps", "type": "real"}])"_json);
    EXPECT_EQ(std::ranges::count(printed["decomposition"]["ops"], "reduce"), 1);
    EXPECT_HOLDS(shell("./tenon ops matmul_bias").output, "| decomposed into `matmul`, `map` |");
    EXPECT_HOLDS(shell("./tenon ops sort").output,
                 "| x | values, positions (i64) | `axis`, `descending` | on the host |");
    expect_failure("./tenon ops relu", "no kernel implements an op called 'relu'");
}

}  // namespace
}  // namespace tenon::test
