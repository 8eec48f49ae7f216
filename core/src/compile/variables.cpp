#include "variables.hpp"

#include <tenon/core/base_ops.hpp>

#include <bit>
#include <cstring>
#include <map>

#include "array/view_strides.hpp"
#include "ops/core_ops.hpp"
#include "ops/program_words.hpp"

namespace tenon::internal {
namespace {

/// The view of `whole` that has the shape of `model`, the strides in the attributes, and the offset in `word`.
Array view_at(const Array& whole, const Array& word, const Array& model, const Attributes& attributes) {
    return {whole.storage(), Layout::strided(model.dtype(), model.shape(), attributes.integers("strides")),
            whole.offset() + *static_cast<const std::uint64_t*>(word.own_address())};
}

Layouts as_given(const Signature& signature) {
    return {signature.destinations[0]->layout_ptr()};
}

// Copies from and to a view with a variable offset. Passes see them use the whole buffer, and they read the offset on
// the host, so they stay whole.
const Op read_view_op{.name = "read_view", .shape_rule = as_given, .decompose = [](const Call& call) {
                          base::copy(view_at(*call.inputs[0], *call.inputs[1], *call.outputs[0], call.attributes),
                                     *call.outputs[0]);
                      }};
const Op write_view_op{.name = "write_view", .shape_rule = as_given, .decompose = [](const Call& call) {
                           base::copy(*call.inputs[0],
                                      view_at(*call.outputs[0], *call.inputs[1], *call.inputs[0], call.attributes));
                       }};

bool draws(const GraphNode& node) {
    if (node.op != &base::map_op) return false;
    return std::ranges::count(decode_program(node.attributes.integers("program")), TENON_OP_RANDOM,
                              &plugin::Instruction::opcode) > 0;
}

}  // namespace

std::uint64_t word_of(ArrayRef operand) {
    std::uint64_t word = operand ? operand->offset() : 0;
    if (operand && operand->is_immediate()) std::memcpy(&word, operand->own_address(), sizeof word);
    return word;
}

Array with_word(const Array& operand, std::uint64_t word) {
    if (operand.storage()) return {operand.storage(), operand.layout_ptr(), word};
    if (!operand.defined()) return operand;
    return is_floating(operand.dtype()) ? Array::immediate(std::bit_cast<double>(word))
                                        : Array::immediate(static_cast<std::int64_t>(word));
}

bool takes_variables(const Op& op) {
    return &op == &base::map_op || &op == &base::map_each_op;
}

Variables::Variables(const Graph& graph) {
    std::map<std::uint64_t, std::uint32_t> by_value;
    for (const GraphNode& node : graph.nodes) {
        const bool is_draw = draws(node);
        for (const std::vector<Array>* operands : {&node.inputs, &node.outputs}) {
            for (const Array& operand : *operands) {
                first_words_.push_back(word_of(operand));
                variable_of_.push_back(constant);
                if (!is_draw || !operand.is_immediate() || is_floating(operand.dtype())) continue;
                variable_of_.back() = positions_.size();
                positions_.push_back(first_words_.size() - 1);
            }
        }
    }
}

bool Variables::admit(const Words& words) {
    const auto fits = [&](std::size_t at) {
        return words[at] == (variable_of_[at] == constant ? first_words_[at] : words[positions_[variable_of_[at]]]);
    };
    std::size_t at = 0;
    while (at < words.size() && fits(at)) ++at;
    if (at == words.size()) return true;

    std::map<std::tuple<std::uint32_t, std::uint64_t, std::uint64_t>, std::uint32_t> by_history;
    for (; at < words.size(); ++at) {
        if (fits(at)) continue;
        const auto [entry, is_new] =
            by_history.try_emplace({variable_of_[at], first_words_[at], words[at]}, positions_.size());
        if (is_new) positions_.push_back(at);
        variable_of_[at] = entry->second;
    }
    return false;
}

class Variables::Generaliser {
public:
    Generaliser(Variables& variables, Graph& graph)
        : variables_(variables), graph_(graph), is_written_(graph.buffers.size()) {
        for (const GraphNode& node : graph.nodes)
            for_each_buffer(node.outputs, [&](std::size_t number) { is_written_[number] = true; });
    }

    void add(GraphNode node) {
        const Device device = node.device();
        Copies copies;
        std::vector<GraphNode> afterwards;
        for (std::vector<Array>* operands : {&node.inputs, &node.outputs}) {
            for (Array& operand : *operands) {
                const std::uint32_t variable = variables_.variable_of_[position_++];
                if (variable == constant) continue;
                if (operand.is_immediate()) {
                    operand = value_of(variable, operand.dtype(), device);
                } else if (graph_.buffer_of(operand).kind == GraphBuffer::Kind::input &&
                           !is_written_[number_of(operand)]) {
                    operand = window_on(operand, variable);
                } else {
                    operand =
                        through_copy(operand, variable, copies, operands == &node.outputs ? &afterwards : nullptr);
                }
            }
        }
        graph_.nodes.push_back(std::move(node));
        std::ranges::move(afterwards, std::back_inserter(graph_.nodes));
    }

private:
    /// The views that one node reads through copies, each with its variable and its copy.
    using Copies = std::vector<std::tuple<Array, std::uint32_t, Array>>;

    Array value_of(std::uint32_t variable, DType dtype, Device device) {
        std::vector<Table>& tables = variables_.tables_;
        if (std::ranges::find(tables, device, &Table::device) == tables.end()) {
            tables.push_back({graph_.buffers.size(), device});
            graph_.add_buffer(device, variables_.positions_.size() * offset_modulus, GraphBuffer::Kind::input);
        }
        const std::size_t number = std::ranges::find(tables, device, &Table::device)->number;
        return {graph_.buffers[number].stand_in, Layout::contiguous(dtype, {}), variable * offset_modulus};
    }

    Array window_on(const Array& view, std::uint32_t variable) {
        const std::size_t start = view.offset() % offset_modulus, bytes = start + view.layout().extent_bytes();
        std::shared_ptr<Storage>& stand_in = windows_[{number_of(view), variable, bytes}];
        if (!stand_in) {
            variables_.windows_.push_back({graph_.buffers.size(), number_of(view), variable});
            stand_in = graph_.add_buffer(view.device(), bytes, GraphBuffer::Kind::input);
        }
        return {stand_in, view.layout_ptr(), start};
    }

    /// For an output, `afterwards` gets the copy back. One that works in place does so in its input's copy.
    Array through_copy(const Array& operand, std::uint32_t variable, Copies& copies,
                       std::vector<GraphNode>* afterwards) {
        const Array view = without_repeats(operand);
        const Array whole(view.storage(), Layout::contiguous(DType::u8, view.storage()->bytes()));
        const Array offset = value_of(variable, DType::i64, Device::cpu());
        const Attributes attributes{{"strides", view.strides()}};
        const auto known = std::ranges::find_if(copies, [&](const auto& each) {
            return is_same_view(std::get<0>(each), view) && std::get<1>(each) == variable;
        });
        const bool is_new = known == copies.end();
        const Array copy = is_new ? graph_.add_temporary(
                                        Layout::ordered_like(view.dtype(), view.shape(), view.layout()), view.device())
                                  : std::get<2>(*known);
        if (afterwards != nullptr) {
            afterwards->push_back({&write_view_op, attributes, {copy, offset}, {whole}});
        } else if (is_new) {
            graph_.nodes.push_back({&read_view_op, attributes, {whole, offset}, {copy}});
            copies.emplace_back(view, variable, copy);
        }
        return view.shape() == operand.shape() ? copy : broadcast_to(copy, operand.shape());
    }

    Variables& variables_;
    Graph& graph_;
    std::vector<bool> is_written_;
    std::size_t position_ = 0;
    std::map<std::tuple<std::size_t, std::uint32_t, std::size_t>, std::shared_ptr<Storage>> windows_;
};

Graph Variables::generalise(Graph graph) {
    windows_.clear();
    tables_.clear();
    Generaliser generaliser(*this, graph);
    for (GraphNode& node : std::exchange(graph.nodes, {})) generaliser.add(std::move(node));
    return graph;
}

void Variables::bind(const Words& words, Bindings& bindings) const {
    const auto set = [&](std::size_t number, Binding binding) {
        if (number >= bindings.size()) bindings.resize(number + 1);
        bindings[number] = std::move(binding);
    };
    for (const auto& [number, source, variable] : windows_)
        set(number, {bindings[source].storage, words[positions_[variable]] / offset_modulus * offset_modulus});
    for (const auto& [number, device] : tables_) {
        Words values(positions_.size() * offset_modulus / sizeof(std::uint64_t));
        for (std::size_t at = 0; at < positions_.size(); ++at)
            values[at * offset_modulus / sizeof(std::uint64_t)] = words[positions_[at]];
        set(number, {std::make_shared<Storage>(device, positions_.size() * offset_modulus)});
        bindings[number].storage->write(0, values.data(), positions_.size() * offset_modulus);
    }
}

}  // namespace tenon::internal
