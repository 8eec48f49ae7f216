// From views of memory that ops write in parts, to values that nodes make whole.
#pragma once

#include "formulas.hpp"
#include "traces.hpp"

namespace tenon::onnx {

class Buffers {
public:
    Buffers(Writer& writer, Formulas& formulas, const std::vector<std::shared_ptr<Storage>>& captured)
        : writer_(writer), formulas_(formulas), captured_(captured), pieces_(captured.size()) {}

    /// The view's elements, in its shape.
    Item read(const View& view) { return expanded(read_once(view), view.shape); }

    /// The same with a size of 1 along the axes that the view repeats.
    Item read_once(const View& view);

    /// `item` broadcasts to the view.
    void write(const View& view, const Item& item);

    // These write no node that would do nothing.
    Item expanded(const Item& item, const Sizes& shape);
    Item reshaped(const Item& item, const Sizes& shape);
    Item transposed(const Item& item, const Axes& order);

    /// 0, 1, 2...
    Name range(const Size& count);

private:
    /// A view that has been written, and its value.
    struct Piece {
        View view;
        Item item;
    };

    const Piece& whole_of(const View& view);
    Piece capture(const View& view);
    std::optional<Piece> concatenated(const std::vector<Piece>& pieces, std::int64_t axis);
    std::optional<Piece> padded(const std::vector<Piece>& pieces);
    Piece scattered(const std::vector<Piece>& pieces, const View& view);
    std::optional<Item> cut_from(const Piece& piece, const View& view);
    Piece regrouped(const Piece& whole, const Sizes& shape);
    Item addresses_of(const View& view);

    Writer& writer_;
    Formulas& formulas_;
    const std::vector<std::shared_ptr<Storage>>& captured_;
    /// For each buffer, in the order in which they were written.
    std::vector<std::vector<Piece>> pieces_;
};

}  // namespace tenon::onnx
