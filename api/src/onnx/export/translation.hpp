// Tenon's ops as ONNX's nodes.
#pragma once

#include "buffers.hpp"

namespace tenon::onnx {

struct Translation {
    Writer& writer;
    Formulas& formulas;
    Buffers& buffers;

    /// An empty name for an operand that is left out.
    Name read(const View& view) const { return view ? buffers.read(view).name : ""; }

    /// Stores a value that has the view's shape.
    void write(const View& view, const Name& name) const {
        if (!view) return;
        formulas.learn({name, view.shape});
        buffers.write(view, {name, view.shape});
    }
};

/// Whether an op has a translation. Others are decomposed.
bool is_translated(const Op& op, const Call& call);

void translate(const Translation& to, const TracedOp& op);
void translate_map(const Translation& to, const TracedOp& op);

}  // namespace tenon::onnx
