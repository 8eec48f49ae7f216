// The attributes that convolution and pooling share.
#pragma once

#include "operators.hpp"

namespace tenon::onnx {

/// Over the spatial axes of an image.
struct Windows {
    Windows(const OnnxNode& node, const Shape& image, const Shape& sizes) : rank(std::ssize(image) - 2), sizes(sizes) {
        if (rank < 1 || rank > 3) lack("windows over ", rank, " axes");
        if (std::ssize(sizes) != rank) fail("a window ", sizes, " does not fit an input ", image);
        strides = per_axis(node, "strides", rank, 1);
        dilations = per_axis(node, "dilations", rank, 1);
        pads = per_axis(node, "pads", 2 * rank, 0);
        const Int mode = choice(node, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
        is_same = mode >= 2;
        favours_end = mode == 2;
        for (Int axis = 0; axis < rank && mode > 0; ++axis) {
            const Int size = image[2 + axis], needed = (size - 1) / strides[axis] * strides[axis] + reach(axis);
            set_padding(axis, is_same ? std::max<Int>(needed - size, 0) : 0);
        }
    }

    /// From a window's first pixel to just past its last.
    Int reach(Int axis) const { return (checked(sizes[axis], 1, "a window") - 1) * dilations[axis] + 1; }

    void set_padding(Int axis, Int total) {
        const Int half = total >> 1;
        pads[axis] = favours_end ? half : total - half;
        pads[axis + rank] = total - pads[axis];
    }

    Shape before() const { return pads.part(0, rank); }
    bool is_symmetric() const { return before() == pads.part(rank, 2 * rank); }

    /// Of three functions, the one for this rank.
    template <class Function>
    Function* pick(Function* one, Function* two, Function* three) const {
        return rank == 1 ? one : rank == 2 ? two : three;
    }

    Int rank;
    Shape sizes;
    Shape strides;
    Shape dilations;
    /// Those before each axis, and then those after.
    Shape pads;
    bool is_same = false;
    /// Where an odd pixel of padding goes.
    bool favours_end = false;
};

}  // namespace tenon::onnx
