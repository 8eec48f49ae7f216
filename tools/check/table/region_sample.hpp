// What the samples of `region` are built with.
#pragma once

#include "testing/host_array.hpp"

#include "internal.hpp"

namespace tenon::check {

/// Builds a call of `region` step by step. Values are named by the order in which they are made; -1 is none.
class RegionSample {
public:
    explicit RegionSample(Sampler& s) : s_(s) {}

    const Array& operator[](std::int64_t value) const { return values_[value].array; }

    std::int64_t input(const Array& array) { return add_value(array, Role::input); }

    /// Adds a step, whose results are internal until they are kept.
    Shape step(const char* op, const Shape& inputs, const Attributes& attributes = {}) {
        std::vector<ArrayRef> operands;
        for (const std::int64_t value : inputs) operands.push_back(value >= 0 ? ArrayRef((*this)[value]) : ArrayRef());
        Shape outputs;
        for (const LayoutPtr& layout : find_op(op)->shape_rule({operands, attributes, {}}))
            outputs.push_back(layout ? add_value(differential::host_array(layout), Role::internal) : -1);
        steps_.push_back({op, attributes, inputs, outputs});
        return outputs;
    }

    void keep(const Shape& results) {
        for (const std::int64_t value : results) {
            if (value >= 0) values_[value].role = Role::output;
        }
    }

    void keep_in_place(std::int64_t result, std::int64_t input) {
        values_[result] = {values_[input].array, Role::output};
    }

    void finish() {
        std::vector<Attribute> attributes;
        std::vector<Array> operands[3];
        Shape numbers = Shape::filled(values_.size(), 0);
        std::int64_t next = 0;
        for (const Role role : {Role::input, Role::output, Role::internal}) {
            for (std::size_t at = 0; at < values_.size(); ++at) {
                if (values_[at].role != role) continue;
                const Array& array = operands[static_cast<int>(role)].emplace_back(values_[at].array);
                Shape words = static_cast<int>(array.dtype());
                words.append(array.shape());
                words.append(array.strides());
                if (role != Role::input) attributes.emplace_back(text_of("layout.", next), words);
                numbers[at] = next++;
            }
        }
        std::string ops;
        for (std::size_t at = 0; at < steps_.size(); ++at) {
            auto& [op, own, inputs, outputs] = steps_[at];
            ops += text_of(at > 0 ? "," : "", op);
            for (const auto& [name, values] : {std::pair("inputs.", &inputs), std::pair("outputs.", &outputs)}) {
                for (std::int64_t& value : *values) value = value >= 0 ? numbers[value] : -1;
                attributes.emplace_back(text_of(name, at), *values);
            }
            for (const Attribute& each : own.all()) attributes.emplace_back(each).name = text_of(at, ".", each.name);
        }
        attributes.insert(attributes.end(), {{"ops", ops.c_str()}, {"output_count", operands[1].size()}});
        set_call(s_, operands[0], operands[1], Attributes(attributes));
    }

private:
    enum class Role { input, output, internal };

    struct RegionValue {
        Array array;
        Role role;
    };

    struct Step {
        const char* op;
        Attributes attributes;
        Shape inputs;
        Shape outputs;
    };

    std::int64_t add_value(const Array& array, Role role) {
        values_.push_back({array, role});
        return static_cast<std::int64_t>(values_.size()) - 1;
    }

    Sampler& s_;
    std::vector<RegionValue> values_;
    std::vector<Step> steps_;
};

/// Adds what follows a convolution in most networks, or its gradient.
void add_network_stage(Sampler& s, RegionSample& region);

}  // namespace tenon::check
