// The nodes and constants of a model that is being exported.
#pragma once

#include <tenon/core/attributes.hpp>

#include "../file/messages.hpp"

namespace tenon::onnx {

/// The name of a value. An empty one leaves an operand out.
using Name = std::string;

/// An attribute of a node: one integer, a list of them, a real number or text.
struct Setting {
    template <std::integral Integer>
    Setting(const char* name, Integer value) : attribute(name, value), is_list(false) {}
    Setting(const char* name, const Shape& values) : attribute(name, values), is_list(true) {}
    Setting(const char* name, double value) : attribute(name, value), is_list(false) {}
    Setting(const char* name, const char* value) : attribute(name, value), is_list(false) {}

    tenon::Attribute attribute;
    bool is_list;
};

class Writer {
public:
    /// Its own names keep clear of those of the model's inputs and outputs.
    explicit Writer(const std::vector<Name>& taken);

    /// A node that repeats an earlier one is that one.
    std::vector<Name> nodes(const char* op, const std::vector<Name>& inputs, const std::vector<Setting>& settings,
                            int outputs);
    Name node(const char* op, const std::vector<Name>& inputs, const std::vector<Setting>& settings = {}) {
        return nodes(op, inputs, settings, 1)[0];
    }

    Name cast(const Name& value, DType dtype);

    Name weight(const Tensor& values);
    Name number(Scalar value, DType dtype);
    Name integers(const Shape& values);

    /// Passes `value` on if the i64 `fault` is 0. Otherwise a node of that name fails.
    Name guard(const Name& value, const Name& fault, const std::string& name);

    bool has_same_nodes(const Writer& other) const { return known_ == other.known_; }

    /// Leaves out what the results do not need.
    ModelFile file(const std::vector<OnnxPort>& inputs, const std::vector<OnnxPort>& outputs,
                   const std::vector<Name>& results) const;

private:
    /// A node, or if it has values an initializer.
    struct Entry {
        std::string message;
        std::vector<Name> inputs;
        std::vector<Name> outputs;
        Tensor values = {};
    };

    Name fresh(std::string_view stem);
    Name constant(const Tensor& values);

    std::string prefix_ = "t.";
    std::size_t count_ = 0;
    std::vector<Entry> entries_;
    /// By the encoded content of a node or a constant.
    std::map<std::string, std::vector<Name>> known_;
};

}  // namespace tenon::onnx
