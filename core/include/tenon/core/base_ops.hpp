// The five ops that every backend has. docs/kernels.md defines them.
#pragma once

#include <tenon/core/formula.hpp>
#include <tenon/core/op.hpp>

#pragma GCC visibility push(default)
namespace tenon::base {

extern const Op& map_op;
extern const Op& reduce_op;
extern const Op& matmul_op;
extern const Op& gather_op;
extern const Op& scatter_add_op;

/// Runs `program` over `arguments`, one for each of its formula's. Those that it does not read may be left out.
Arrays map(const expression::Program& program, List<ArrayRef> arguments, List<ArrayRef> destinations = {});

/// Writes `source`, broadcast and converted, to `destination`.
void copy(const Array& source, const Array& destination);

/// A copy of `source` in new memory with the given layout.
Array copy_as(const Array& source, LayoutPtr layout);

}  // namespace tenon::base
#pragma GCC visibility pop
