// What a kernel is shown of each op, as data. table.cpp has the rows, and docs/kernels.md what they mean.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::tools {

struct Contract {
    const char* op;

    /// Operands between commas, each a name and perhaps a note: "x, bias? `[n]`". A name ends in `?` if the operand may
    /// be left out, and in `...` if there can be any number of them.
    const char* inputs;
    const char* outputs;

    /// An example's inputs, null where one is left out.
    std::vector<LayoutPtr> example;

    /// With the example's values.
    Attributes attributes = {};

    /// What else the example needs: attributes that are no kernel's concern, and destinations.
    Attributes further = {};
    std::vector<LayoutPtr> destinations = {};
};

/// One for each of Tenon's own ops.
std::vector<Contract> contracts();

struct OperandContract {
    std::string name;
    std::string note;
    bool is_optional = false;
    bool is_repeated = false;
};

/// Reads a contract's `inputs` or `outputs`.
std::vector<OperandContract> operands_in(std::string_view list);

/// "integers", "real" or "text".
const char* type_name(const Attribute& attribute);

/// The first four cells of its row in docs/kernels.md.
std::string table_row(const Contract& contract);

/// What the op's shape rule makes of the example.
Layouts example_outputs(const Contract& contract);

/// The ops that the example's decomposition applies, as the text of a graph. The op must have one.
std::string example_decomposition(const Contract& contract);

}  // namespace tenon::tools
