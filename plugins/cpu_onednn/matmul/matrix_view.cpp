#include "matrix_view.hpp"

#include "elementwise/tile_functions.hpp"

namespace tenon::onednn {

void convert_rows(const MatrixView& to, const MatrixView& from, std::int64_t rows, std::int64_t columns) {
    const auto target = [&](std::int64_t row) { return const_cast<void*>(to.from(row, 0).data); };
    if (to.type == from.type)
        return block_copier(sizeof(float))(target(0), to.steps, from.data, from.steps, rows, columns);
    const TileFunction convert = conversion_function(to.type, from.type);
    for (std::int64_t row = 0; row < rows; ++row)
        convert(target(row), from.from(row, 0).data, nullptr, nullptr, nullptr, columns);
}

}  // namespace tenon::onednn
