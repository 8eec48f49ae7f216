// Finds how a number follows the dynamic axes, and writes the nodes that compute it.
#pragma once

#include "size.hpp"
#include "writer.hpp"

namespace tenon::onnx {

/// A value of the model.
struct Item {
    Name name;
    Sizes shape = {};
};

/// Formulas are made of *atoms*: sizes that the model can look up in its values' shapes, and those found before.
class Formulas {
public:
    explicit Formulas(Writer& writer) : writer_(writer) {}

    /// Makes atoms of the item's sizes.
    void learn(const Item& item);

    /// These throw if there is no formula. An i64 vector, an i64 number, and a number with those bits as an f64.
    Name vector(const Sizes& sizes);
    Name integer(const Size& size);
    Name real(const Size& bits, DType dtype);

private:
    struct Atom {
        Size size;
        /// A vector of one element.
        Name name;
    };

    /// Up to three atoms.
    using Product = std::vector<std::size_t>;

    std::optional<Name> find(const Size& size);
    std::optional<Name> as_scaled_product(const Size& size, bool may_shift);
    std::optional<Name> as_sum(const Size& size);
    std::optional<Name> as_quotient(const Size& size);
    const std::vector<Product>& products();
    Size size_of(const Product& product) const;
    Name name_of(const Product& product);
    /// `(value * factor + shift) / divisor`.
    Name affine(Name value, std::int64_t factor, std::int64_t shift, std::int64_t divisor);

    Writer& writer_;
    std::vector<Atom> atoms_;
    std::vector<Atom> found_;
    /// Those of the first so many atoms.
    std::vector<Product> products_;
    std::size_t atoms_in_products_ = 0;
};

}  // namespace tenon::onnx
