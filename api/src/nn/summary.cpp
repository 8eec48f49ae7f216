#include <tenon/nn/module.hpp>

#include <array>
#include <ostream>
#include <unordered_set>

#include "type_name.hpp"

namespace tenon::nn {
namespace {

/// "407,050".
std::string with_commas(std::int64_t number) {
    std::string text = std::to_string(number);
    for (std::size_t at = text.size(); at > 3; at -= 3) text.insert(at - 3, 1, ',');
    return text;
}

/// A module's name, its type, the number of its own parameters, and its tensors.
using Row = std::array<std::string, 4>;

std::string tabulate(const std::vector<Row>& rows) {
    std::array<std::size_t, 3> widths = {};
    for (const Row& row : rows) {
        for (std::size_t at = 0; at < widths.size(); ++at) widths[at] = std::max(widths[at], row[at].size());
    }
    std::string text;
    for (const Row& row : rows) {
        const auto gap = [&](std::size_t at) { return std::string(widths[at] + 2 - row[at].size(), ' '); };
        text += text_of(row[0], gap(0), row[1], gap(1), gap(2).substr(2), row[2], "  ", row[3]);
        text.resize(text.find_last_not_of(' ') + 1);
        text += '\n';
    }
    return text;
}

}  // namespace

std::string summary(const Module& module) {
    const Members members(module);
    std::vector<Row> rows;
    for (const auto& [name, each] : members.modules)
        rows.push_back({name.empty() ? "(model)" : name, internal::type_name(*each)});

    std::vector<std::int64_t> counts(rows.size());
    std::int64_t total = 0;
    std::int64_t trainable = 0;
    std::unordered_set<const void*> seen;
    for (const Members::Entry& entry : members.tensors) {
        if (!entry.is_parameter) continue;
        const Tensor& tensor = entry.tensor;
        const bool is_tied = !seen.insert(tensor.internal_state().get()).second;
        const std::string& owner = members.modules[entry.owner].first;
        Row& row = rows[entry.owner];
        row[3] += text_of(row[3].empty() ? "" : ", ",
                          entry.name.substr(std::min(owner.empty() ? 0 : owner.size() + 1, entry.name.size())), " ",
                          tensor.shape(), is_tied ? " tied" : "", tensor.requires_grad() ? "" : " frozen");
        if (is_tied) continue;
        row[2] = with_commas(counts[entry.owner] += tensor.numel());
        total += tensor.numel();
        if (tensor.requires_grad()) trainable += tensor.numel();
    }
    return text_of(tabulate(rows), with_commas(total), " parameters, ", with_commas(trainable), " trainable\n");
}

std::ostream& operator<<(std::ostream& stream, const Module& module) {
    return stream << summary(module);
}

}  // namespace tenon::nn
