#include "ops_command.hpp"

#include <nlohmann/json.hpp>
#include <tenon/core/error.hpp>

#include <cstdio>
#include <regex>
#include <set>

#include "contract.hpp"

namespace tenon::tools {
namespace {

using Json = nlohmann::ordered_json;

const char* fate_without_kernel(const Op& op) {
    static const std::set<std::string_view> base_ops{"map", "reduce", "matmul", "gather", "scatter_add"};
    if (op.decompose != nullptr) return "decomposed";
    if (base_ops.contains(op.name)) return "base op";
    return op.is_collective || op.name == std::string_view("communicator_id") ? "collective" : "on the host";
}

/// In the order in which they first come in a graph's text.
std::vector<std::string> ops_in(const std::string& graph) {
    static const std::regex call(" = (\\w+)\\(");
    std::vector<std::string> names;
    for (std::sregex_iterator match(graph.begin(), graph.end(), call), end; match != end; ++match) {
        if (std::ranges::count(names, match->str(1)) == 0) names.push_back(match->str(1));
    }
    return names;
}

Json describe_operands(std::string_view list) {
    Json operands = Json::array();
    for (const OperandContract& each : operands_in(list)) {
        operands.push_back(
            {{"name", each.name}, {"optional", each.is_optional}, {"repeated", each.is_repeated}, {"note", each.note}});
    }
    return operands;
}

Json describe(const Contract& contract) {
    const Op& op = *find_op(contract.op);
    Json attributes = Json::array(), decomposition;
    for (const Attribute& attribute : contract.attributes.all())
        attributes.push_back({{"name", attribute.name}, {"type", type_name(attribute)}});
    if (op.decompose != nullptr) {
        const std::string graph = example_decomposition(contract);
        decomposition = {{"ops", ops_in(graph)}, {"example", graph}};
    }
    return {{"op", op.name},
            {"inputs", describe_operands(contract.inputs)},
            {"outputs", describe_operands(contract.outputs)},
            {"attributes", attributes},
            {"without_kernel", fate_without_kernel(op)},
            {"decomposition", decomposition}};
}

void print_table(const std::vector<Contract>& chosen, bool shows_examples) {
    std::puts("| op | inputs | outputs | attributes | without a kernel |\n|---|---|---|---|---|");
    for (const Contract& contract : chosen) {
        const Op& op = *find_op(contract.op);
        const std::string graph = op.decompose != nullptr ? example_decomposition(contract) : "";
        std::string parts;
        for (const std::string& name : ops_in(graph)) parts += text_of(parts.empty() ? " into `" : ", `", name, "`");
        std::puts(text_of(table_row(contract), " ", fate_without_kernel(op), parts, " |").c_str());
        if (shows_examples && !graph.empty()) std::printf("\nThe decomposition of an example:\n%s", graph.c_str());
    }
}

}  // namespace

void print_contracts(const std::string& name, bool as_json) {
    std::vector<Contract> chosen = contracts();
    std::erase_if(chosen, [&](const Contract& contract) { return !name.empty() && contract.op != name; });
    if (chosen.empty()) fail("no kernel implements an op called '", name, "'; `tenon ops` lists those that one can");
    if (!as_json) return print_table(chosen, !name.empty());
    Json all = Json::array();
    for (const Contract& contract : chosen) all.push_back(describe(contract));
    std::puts((name.empty() ? all : all[0]).dump(2).c_str());
}

}  // namespace tenon::tools
