#include "contract.hpp"

#include <tenon/autograd.hpp>
#include <tenon/core/backend.hpp>
#include <tenon/trace.hpp>

namespace tenon::tools {
namespace {

Attributes all_attributes(const Contract& contract) {
    Attributes all = contract.attributes;
    for (const Attribute& attribute : contract.further.all()) all = all.with(attribute);
    return all;
}

template <class LayoutList>
Tensors tensors_of(const LayoutList& layouts) {
    Tensors tensors;
    for (const LayoutPtr& layout : layouts)
        tensors.emplace_back(layout ? Array::empty(layout, Device::cpu()) : Array());
    return tensors;
}

std::vector<ArrayRef> refer_to(const Tensors& tensors) {
    std::vector<ArrayRef> arrays;
    for (const Tensor& tensor : tensors) arrays.push_back(tensor.defined() ? ArrayRef(tensor.array()) : ArrayRef());
    return arrays;
}

OperandContract read_operand(std::string_view text) {
    const std::size_t space = std::min(text.find(' '), text.size());
    const std::string_view name = text.substr(0, space);
    return {std::string(name.substr(0, name.find_first_of("?."))),
            std::string(text.substr(std::min(space + 1, text.size()))), name.ends_with('?'), name.ends_with("...")};
}

}  // namespace

std::vector<OperandContract> operands_in(std::string_view list) {
    std::vector<OperandContract> operands;
    bool is_quoted = false;
    for (std::size_t start = 0, at = 0; !list.empty() && at <= list.size(); ++at) {
        if (at < list.size() && list[at] == '`') is_quoted = !is_quoted;
        if (at < list.size() && (list[at] != ',' || is_quoted)) continue;
        operands.push_back(read_operand(list.substr(start, at - start)));
        start = at + 2;
    }
    return operands;
}

const char* type_name(const Attribute& attribute) {
    return attribute.type == TENON_INTEGERS ? "integers" : attribute.type == TENON_REALS ? "real" : "text";
}

std::string table_row(const Contract& contract) {
    std::string attributes;
    for (const Attribute& attribute : contract.attributes.all()) {
        attributes += text_of(attributes.empty() ? "`" : ", `", attribute.name, "`",
                              attribute.type == TENON_INTEGERS ? "" : text_of(" (", type_name(attribute), ")"));
    }
    std::string row = text_of("| `", contract.op, "` |");
    for (const std::string_view cell :
         std::initializer_list<std::string_view>{contract.inputs, contract.outputs, attributes})
        row += text_of(cell.empty() ? "" : " ", cell, " |");
    return row;
}

Layouts example_outputs(const Contract& contract) {
    const Tensors inputs = tensors_of(contract.example), destinations = tensors_of(contract.destinations);
    return named(contract.op, [&] {
        return find_op(contract.op)->shape_rule({refer_to(inputs), all_attributes(contract), refer_to(destinations)});
    });
}

std::string example_decomposition(const Contract& contract) {
    const BackendScope reference("cpu_reference");
    const NoGrad no_grad;
    const Layouts layouts = example_outputs(contract);
    const auto decompose = [&](const Tensors& inputs) {
        Tensors outputs = tensors_of(layouts);
        find_op(contract.op)->decompose({refer_to(inputs), all_attributes(contract), refer_to(outputs)});
        return outputs;
    };
    return named(contract.op, [&] { return to_string(trace(decompose, tensors_of(contract.example))); });
}

}  // namespace tenon::tools
