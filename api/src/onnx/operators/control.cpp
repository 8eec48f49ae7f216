// Branches and loops, and the values that are no tensors: sequences and optionals.
#include <tenon/compile.hpp>

#include "../frame.hpp"
#include "operators.hpp"

namespace tenon::onnx {
namespace {

const Graph& graph_of(const Node& node, std::string_view name) {
    const auto found = std::ranges::find(node.graphs, name, &Graph::name);
    if (found == node.graphs.end()) fail("it needs the graph ", name);
    return *found;
}

Value known_number(Scalar number) {
    Value value;
    internal::run_unrecorded([&] { value = Value::known_as(full({}, number, {.device = Device::cpu()})); });
    return value;
}

bool is_true(const Value& value) {
    return value.known ? value.known->integers()[0] != 0 : value.anywhere().item<bool>();
}

/// The outputs of a body that are stacked, from each of its turns.
class Stacks {
public:
    Stacks(const Frame& frame, const Graph& body, std::size_t first)
        : device_(frame.device()), body_(body), first_(first) {
        if (body.outputs.size() < first) fail("its body needs at least ", first, " outputs");
        parts_.resize(body.outputs.size() - first);
    }

    /// Takes them out of one turn's outputs.
    void take(Values& outputs) {
        for (std::size_t at = 0; at < parts_.size(); ++at) parts_[at].push_back(outputs[first_ + at].on(device_));
        outputs.resize(first_);
    }

    void append_to(Values& outputs, const Axes& axes = {}, const Shape& directions = {}) {
        for (std::size_t at = 0; at < parts_.size(); ++at) {
            if (!directions.empty() && directions[at] != 0) std::ranges::reverse(parts_[at]);
            outputs.push_back({parts_[at].empty() ? empty(0, {body_.dtypes[first_ + at], device_})
                                                  : stack(parts_[at], axes.empty() ? 0 : axes[at])});
        }
    }

private:
    Device device_;
    const Graph& body_;
    std::size_t first_;
    std::vector<Tensors> parts_;
};

Values branch(Frame& frame, const Node& node) {
    return frame.run(graph_of(node, is_true(frame[node.input(0)]) ? "then_branch" : "else_branch"), {});
}

Values loop(Frame& frame, const Node& node) {
    const Int most = frame.view(node).integer_of(0, INT64_MAX);
    const bool has_condition = frame.view(node).has_input(1);
    if (!has_condition && !frame.view(node).has_input(0))
        fail("it has neither a count nor a condition, and would never end");
    Values carried{has_condition ? frame[node.input(1)] : known_number(true)};
    for (std::size_t at = 2; at < node.inputs.size(); ++at) carried.push_back(frame[node.inputs[at]]);
    const Graph& body = graph_of(node, "body");
    Stacks stacks(frame, body, carried.size());
    for (Int turn = 0; turn < most && (!has_condition || is_true(carried[0])); ++turn) {
        carried.insert(carried.begin(), known_number(turn));
        carried = frame.run(body, std::move(carried));
        stacks.take(carried);
    }
    carried.erase(carried.begin());
    stacks.append_to(carried);
    return carried;
}

Values scan(Frame& frame, const Node& node) {
    const OnnxNode view = frame.view(node);
    const Int count = positive(view, "num_scan_inputs"),
              states = checked(std::ssize(node.inputs) - count, 0, "the number of states");
    const Axes axes = view.has("scan_input_axes") ? view.integers("scan_input_axes") : Axes::filled(count, 0);
    const Shape directions = per_axis(view, "scan_input_directions", count, 0);
    Values carried;
    for (Int at = 0; at < states; ++at) carried.push_back(frame[node.inputs[at]]);
    std::vector<Tensors> slices;
    for (Int at = 0; at < count; ++at) {
        slices.push_back(unbind(view.input(states + at), axes[at]));
        if (slices[at].size() != slices[0].size()) fail("its inputs differ in length");
        if (directions[at] != 0) std::ranges::reverse(slices[at]);
    }
    const Graph& body = graph_of(node, "body");
    Stacks stacks(frame, body, states);
    for (std::size_t turn = 0; turn < slices[0].size(); ++turn) {
        for (const Tensors& each : slices) carried.push_back({each[turn]});
        carried = frame.run(body, std::move(carried));
        stacks.take(carried);
    }
    stacks.append_to(carried, view.integers("scan_output_axes"), view.integers("scan_output_directions"));
    return carried;
}

Values as_sequence(Tensors tensors) {
    return {{.sequence = std::make_shared<const Tensors>(std::move(tensors))}};
}

const Tensors& sequence_in(const Frame& frame, const Node& node) {
    const Value& value = frame[node.input(0)];
    if (!value.sequence) fail("its first input must be a sequence");
    return *value.sequence;
}

Values constructed(Frame& frame, const Node& node) {
    Tensors tensors;
    for (const Slot slot : node.inputs) tensors.push_back(frame[slot].on(frame.device()));
    return as_sequence(std::move(tensors));
}

Values element(Frame& frame, const Node& node) {
    const Tensors& tensors = sequence_in(frame, node);
    return {{tensors[wrapped(frame.view(node).integer_of(1), std::ssize(tensors))]}};
}

Values inserted(Frame& frame, const Node& node) {
    Tensors tensors = sequence_in(frame, node);
    const Int count = std::ssize(tensors), place = frame.view(node).integer_of(2, count);
    tensors.insert(tensors.begin() + (place == count ? count : wrapped(place, count)), frame.view(node).input(1));
    return as_sequence(std::move(tensors));
}

Values erased(Frame& frame, const Node& node) {
    Tensors tensors = sequence_in(frame, node);
    tensors.erase(tensors.begin() + wrapped(frame.view(node).integer_of(1, -1), std::ssize(tensors)));
    return as_sequence(std::move(tensors));
}

Values split_up(Frame& frame, const Node& node) {
    const OnnxNode view = frame.view(node);
    const Tensor x = view.input(0);
    const Int axis = view.integer("axis", 0);
    if (!view.has_input(1))
        return as_sequence(view.integer("keepdims", 1) != 0 ? split(x, Int{1}, axis) : unbind(x, axis));
    return as_sequence(view.input(1).dim() == 0 ? split(x, view.integer_of(1), axis)
                                                : split(x, view.integers_of(1), axis));
}

Values joined(Frame& frame, const Node& node) {
    const OnnxNode view = frame.view(node);
    return {{(view.integer("new_axis", 0) != 0 ? stack : cat)(sequence_in(frame, node), view.integer("axis"))}};
}

Values same(Frame& frame, const Node& node) {
    return {frame[node.input(0)]};
}

Values length(Frame& frame, const Node& node) {
    return {known_number(std::ssize(sequence_in(frame, node)))};
}

Values has_value(Frame& frame, const Node& node) {
    return {known_number(frame[node.input(0)].is_present())};
}

constexpr Operator control(const char* name, Int since, Values (*function)(Frame&, const Node&)) {
    return {name, since, nullptr, {.control = function}};
}

constexpr Operator rows[] = {
    control("ConcatFromSequence", 11, joined),
    {"Constant", 1, [](N) -> Results { fail("it needs one output"); }},  // the others become constants as they load
    control("Identity", 1, same),
    control("If", 1, branch),
    control("Loop", 1, loop),
    control("Optional", 15, same),
    control("OptionalGetElement", 15, same),
    control("OptionalHasElement", 15, has_value),
    control("Scan", 9, scan),
    control("SequenceAt", 11, element),
    control("SequenceConstruct", 11, constructed),
    control("SequenceEmpty", 11, constructed),
    control("SequenceErase", 11, erased),
    control("SequenceInsert", 11, inserted),
    control("SequenceLength", 11, length),
    control("SplitToSequence", 11, split_up),
};

}  // namespace

const Family control_operators = rows;

}  // namespace tenon::onnx
