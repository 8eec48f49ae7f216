#include "table.hpp"

namespace tenon::check {

Outputs::Outputs(const Tensor& tensor) : tensors{tensor} {}
Outputs::Outputs(Tensors all) : tensors(std::move(all)) {}
Outputs::Outputs(const ValuesAndIndices& pair) : tensors{pair.values, pair.indices} {}
Outputs::~Outputs() = default;

const std::vector<Row>& table() {
    static const std::vector<Row> rows = [] {
        std::vector<Row> all;
        for (const auto family :
             {creation_rows, shape_rows, pattern_rows, indexing_rows, statistics_rows, in_place_rows, math_rows,
              reduction_rows, product_rows, loss_rows, image_rows, vision_rows, normalization_rows, sequence_rows,
              linalg_rows, signal_rows, random_rows, internal_rows}) {
            all.insert(all.end(), family().begin(), family().end());
        }
        return all;
    }();
    return rows;
}

Row find_row(std::string_view name) {
    for (const Row& row : table()) {
        if (row.name == name) return row;
    }
    if (name.starts_with(differential::internal_prefix)) {
        if (const Op* op = find_op(name.substr(differential::internal_prefix.size())))
            return {op->name, apply_internal, nullptr};
    }
    throw BadCase(text_of("there is no op called '", name, "'; `tenon check --list` names them all"));
}

}  // namespace tenon::check
