#include "text.hpp"

#include <tenon/core/error.hpp>
#include <tenon/plugin/element.hpp>

#include <iomanip>
#include <sstream>

#include "ops/program_words.hpp"

namespace tenon::internal {
namespace {

/// A dtype stands only where it differs from the one before.
std::string program_text(const Shape& words) {
    std::string text;
    std::optional<DType> dtype;
    for (const plugin::Instruction& step : decode_program(words)) {
        text +=
            text_of(dtype ? "; " : "", dtype != step.dtype ? text_of(step.dtype, " ") : "", opcode_name(step.opcode));
        dtype = step.dtype;
        const std::int64_t operands[] = {step.a, step.b, step.c};
        for (int which = 0; which < step.arity(); ++which) text += text_of(" ", operands[which]);
        if (step.opcode == TENON_OP_INPUT) text += text_of(" ", step.a);
        if (step.opcode == TENON_OP_CONSTANT)
            text += is_floating(step.dtype) ? text_of(" ", step.real()) : text_of(" ", step.a);
    }
    return text;
}

std::string attribute_text(const Attribute& attribute) {
    const bool is_program =
        attribute.type == TENON_INTEGERS && (attribute.name == "program" || attribute.name.ends_with(".program"));
    if (attribute.type == TENON_REALS) return format_number(attribute.real);
    if (attribute.type == TENON_INTEGERS && !is_program) return to_string(attribute.integers);
    std::ostringstream stream;
    stream << std::quoted(is_program ? program_text(attribute.integers) : attribute.text);
    return stream.str();
}

class Printer {
public:
    explicit Printer(const Graph& graph) : graph_(graph), names_(graph.buffers.size(), SIZE_MAX) {}

    std::string text() {
        std::string body;
        for (const GraphNode& node : graph_.nodes) {
            const std::string inputs = list(node.inputs);
            body += text_of(list(node.outputs), " = ", node.op->name, "(", inputs, ")");
            std::vector<Attribute> attributes(node.attributes.all().begin(), node.attributes.all().end());
            std::ranges::sort(attributes, {}, &Attribute::name);
            for (const Attribute& attribute : attributes)
                body += text_of(" ", attribute.name, "=", attribute_text(attribute));
            body += "\n";
        }
        std::string inputs, outputs, sizes;
        for (std::size_t name = 0; name < met_.size(); ++name) {
            const auto& [buffer, extent] = met_[name];
            if (buffer->kind == GraphBuffer::Kind::input) inputs += text_of(" %", name);
            if (buffer->kind == GraphBuffer::Kind::output) outputs += text_of(" %", name);
            if (buffer->stand_in->bytes() != extent) sizes += text_of(" %", name, ":", buffer->stand_in->bytes());
        }
        return line("inputs", inputs) + line("outputs", outputs) + line("sizes", sizes) + body;
    }

private:
    static std::string line(const char* title, const std::string& entries) {
        return entries.empty() ? "" : text_of(title, entries, "\n");
    }

    std::string list(const std::vector<Array>& operands) {
        std::string text;
        for (const Array& each : operands) text += text_of(text.empty() ? "" : ", ", operand(each));
        return text;
    }

    std::string operand(const Array& array) {
        if (!array.defined()) return "none";
        if (array.is_immediate()) {
            return is_floating(array.dtype())
                       ? text_of("f64 ", load_element<double>(array.dtype(), array.own_address()))
                       : text_of("i64 ", load_element<std::int64_t>(array.dtype(), array.own_address()));
        }
        std::size_t& name = names_[number_of(array)];
        if (name == SIZE_MAX) {
            name = met_.size();
            met_.emplace_back(&graph_.buffer_of(array), 0);
        }
        const Layout& layout = array.layout();
        met_[name].second = std::max(met_[name].second, array.offset() + layout.extent_bytes());
        return text_of("%", name, " ", layout.writer() != nullptr ? "opaque " : "", layout,
                       layout.is_contiguous() ? "" : text_of("/", layout.strides()),
                       array.offset() == 0 ? "" : text_of("+", array.offset()));
    }

    const Graph& graph_;
    std::vector<std::size_t> names_;

    /// By name, each buffer with the furthest byte that a view of it reaches.
    std::vector<std::pair<const GraphBuffer*, std::size_t>> met_;
};

}  // namespace

std::string to_string(const Graph& graph) {
    return Printer(graph).text();
}

std::string_view opcode_name(int opcode) {
    static const std::pair<int, std::vector<std::string_view>> runs[] = {
        {TENON_OP_INPUT, {"input", "constant", "index", "random", "cast"}},
        {TENON_OP_NEG, {"neg", "abs",  "not",  "sqrt", "rsqrt", "exp",  "expm1", "log", "log1p", "sin",  "cos",
                        "tan", "asin", "acos", "atan", "sinh",  "cosh", "tanh",  "erf", "floor", "ceil", "round"}},
        {TENON_OP_REDUCE_SUM, {"reduce_sum", "reduce_max", "reduce_min"}},
        {TENON_OP_ADD, {"add", "sub", "mul", "div", "rem", "pow", "min", "max", "eq", "ne", "lt", "le", "and", "or"}},
        {TENON_OP_SELECT, {"select"}}};
    for (const auto& [first, names] : runs) {
        if (opcode >= first && opcode - first < std::ssize(names)) return names[opcode - first];
    }
    return "";
}

}  // namespace tenon::internal
