// The table of ops. One row makes an op known to `tenon check`, to case files and to the tests of gradients.
#pragma once

#include <tenon/ops.hpp>

#include "arguments.hpp"
#include "sampler.hpp"

namespace tenon::check {

/// Whatever an op returns, as a list.
struct Outputs {
    Outputs(const Tensor& tensor);
    Outputs(Tensors all);
    Outputs(const ValuesAndIndices& pair);
    ~Outputs();

    Tensors tensors;
};

/// What is special about a row.
enum Trait : unsigned {
    /// It is the main way to a family of kernels, so it gets more samples, and large ones.
    heavy = 1,
    /// A heavy op with so many options, dtypes and gradients that it needs more samples still.
    layer = 8 | heavy,
    /// It draws random numbers, which are not PyTorch's.
    seeded = 2,
    /// It may refuse to give a second derivative.
    once_differentiable = 4,
    /// It reads values that kernels have computed, and refuses some.
    checks_values = 16,
};

struct Row {
    /// PyTorch's name for the op.
    const char* name;
    /// Calls the op. It must read every argument that it takes, on every path.
    Outputs (*call)(Arguments&);
    void (*sample)(Sampler&);
    unsigned traits = 0;

    bool is(Trait trait) const { return (traits & trait) == trait; }
};

/// Every row, family by family.
const std::vector<Row>& table();

/// The row of that name. Every registered Op has one too, as "internal.NAME". Throws BadCase if there is none.
Row find_row(std::string_view name);

/// The families, one file each under table/.
List<Row> creation_rows();
List<Row> shape_rows();
List<Row> pattern_rows();
List<Row> indexing_rows();
List<Row> statistics_rows();
List<Row> in_place_rows();
List<Row> math_rows();
List<Row> reduction_rows();
List<Row> product_rows();
List<Row> linalg_rows();
List<Row> signal_rows();
List<Row> sequence_rows();
List<Row> loss_rows();
List<Row> image_rows();
List<Row> vision_rows();
List<Row> normalization_rows();
List<Row> random_rows();
List<Row> internal_rows();

/// The `call` of every internal op.
Outputs apply_internal(Arguments& arguments);

}  // namespace tenon::check
