#include "traces.hpp"

#include <set>

namespace tenon::onnx {
namespace {

using Recording = internal::RecordedOps;

[[noreturn]] void fail_for_change(std::string_view what) {
    fail("the function's ops change with the sizes of its dynamic axes, at ", in_words(what));
}

View::Kind kind_of(const Array& array) {
    return !array.defined() ? View::Kind::absent : array.is_immediate() ? View::Kind::immediate : View::Kind::stored;
}

/// `operands(recording)` picks one list.
template <class Pick>
std::vector<View> joined(const Recordings& all, std::string_view what, const Pick& operands) {
    std::vector<View> views;
    for (const Recording& each : all) {
        if (operands(each).size() != operands(all[0]).size()) fail_for_change(what);
    }
    for (std::size_t at = 0; at < operands(all[0]).size(); ++at) {
        const auto of = [&](auto property) {
            return Size::of(
                [&](std::size_t trace) { return static_cast<std::int64_t>(property(operands(all[trace])[at])); });
        };
        const auto fixed = [&](auto property) {
            if (!of(property).is_fixed()) fail_for_change(what);
            return property(operands(all[0])[at]);
        };
        View& view = views.emplace_back(View{fixed(kind_of)});
        if (!view) continue;
        view.dtype = fixed([](const Array& array) { return array.dtype(); });
        if (view.kind == View::Kind::immediate) {
            view.bits = of([](const Array& array) { return *static_cast<const std::int64_t*>(array.own_address()); });
            continue;
        }
        view.buffer = fixed([](const Array& array) { return array.storage()->number(); });
        view.room = of([](const Array& array) { return array.storage()->bytes() / size_of(array.dtype()); });
        view.offset = of([](const Array& array) { return array.offset() / size_of(array.dtype()); });
        for (std::int64_t axis = 0; axis < fixed([](const Array& array) { return array.layout().rank(); }); ++axis) {
            view.shape.push_back(of([&](const Array& array) { return array.shape()[axis]; }));
            view.strides.push_back(of([&](const Array& array) { return array.strides()[axis]; }));
        }
    }
    return views;
}

/// Each trace has its own copy of a tensor that the function makes from host memory.
void require_same_captures(const Recordings& all) {
    const auto content = [](const Storage& storage) {
        std::string bytes(storage.bytes(), '\0');
        storage.read(0, bytes.data(), bytes.size());
        return bytes;
    };
    for (const Recording& other : all) {
        if (other.captured.size() != all[0].captured.size()) fail_for_change("its tensors");
        for (std::size_t number = 0; number < other.captured.size(); ++number) {
            const Storage *first = all[0].captured[number].get(), *second = other.captured[number].get();
            if (first != second && (first == nullptr || second == nullptr || content(*first) != content(*second)))
                fail("the function makes a tensor on the host whose values follow the sizes of its dynamic axes");
        }
    }
}

void remove_dead_ops(Traces& traces) {
    std::set<std::size_t> needed, outside;
    for (const View& result : traces.results) needed.insert(result.buffer);
    for (const View& argument : traces.arguments) outside.insert(argument.buffer);
    std::vector<TracedOp> kept;
    for (auto op = traces.ops.rbegin(); op != traces.ops.rend(); ++op) {
        bool is_needed = false;
        for (const View& output : op->outputs) {
            if (!output || product_of(output.shape) == 0) continue;
            if (outside.contains(output.buffer) || traces.captured[output.buffer])
                fail(
                    "the function writes to an argument or to a tensor that it captures, which a model cannot. Call "
                    "eval() first, and pass a cache in and out");
            is_needed |= needed.contains(output.buffer);
        }
        if (!is_needed) continue;
        for (const View& input : op->inputs) {
            if (input.kind == View::Kind::stored) needed.insert(input.buffer);
        }
        kept.push_back(std::move(*op));
    }
    traces.ops.assign(kept.rbegin(), kept.rend());
}

}  // namespace

std::string_view in_words(std::string_view op) {
    return op == "map" ? "an elementwise op or a copy" : op;
}

const Shape& TracedOp::fixed(std::string_view attribute) const {
    for (const Attributes& each : attributes) {
        if (each.integers(attribute) != attributes[0].integers(attribute))
            fail_for_change(text_of("the ", attribute, " of ", name));
    }
    return attributes[0].integers(attribute);
}

Size TracedOp::size(std::string_view attribute, std::size_t position) const {
    return Size::of([&](std::size_t trace) { return attributes[trace].integers(attribute)[position]; });
}

Size TracedOp::real(std::string_view attribute) const {
    return Size::of([&](std::size_t trace) { return std::bit_cast<std::int64_t>(attributes[trace].real(attribute)); });
}

double TracedOp::fixed_real(std::string_view attribute) const {
    if (!real(attribute).is_fixed()) fail_for_change(text_of("the ", attribute, " of ", name));
    return attributes[0].real(attribute);
}

const View& TracedOp::input(std::size_t index) const {
    static const View absent;
    return index < inputs.size() ? inputs[index] : absent;
}

Traces join_traces(const Recordings& all) {
    Traces traces{.captured = all[0].captured};
    for (std::size_t at = 0; at < all[0].steps.size(); ++at) {
        TracedOp& op = traces.ops.emplace_back(TracedOp{all[0].steps[at].op->name});
        for (std::size_t trace = 0; trace < trace_count; ++trace) {
            if (at >= all[trace].steps.size() || all[trace].steps[at].op != all[0].steps[at].op)
                fail_for_change(op.name);
            op.attributes[trace] = all[trace].steps[at].attributes;
            for (const tenon::Attribute& attribute : op.attributes[trace].all()) {
                if (attribute.type == TENON_TEXT && attribute.text != op.attributes[0].text(attribute.name))
                    fail_for_change(op.name);
            }
        }
        op.inputs = joined(all, op.name, [&](const Recording& each) -> auto& { return each.steps[at].inputs; });
        op.outputs = joined(all, op.name, [&](const Recording& each) -> auto& { return each.steps[at].outputs; });
    }
    for (const Recording& each : all) {
        if (each.steps.size() != traces.ops.size()) fail_for_change("its end");
    }
    traces.arguments = joined(all, "its arguments", [](const Recording& each) -> auto& { return each.arguments; });
    traces.results = joined(all, "its results", [](const Recording& each) -> auto& { return each.results; });
    require_same_captures(all);
    remove_dead_ops(traces);
    return traces;
}

}  // namespace tenon::onnx
