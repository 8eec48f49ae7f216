// What an Optimizer holds.
#pragma once

#include <tenon/optim/optimizer.hpp>

#include <array>

namespace tenon::internal {

/// A number that kernels read from a tensor, so that a compiled step sees it change.
class DeviceNumber {
public:
    explicit DeviceNumber(double value = 0) : value_(value) {}

    double value() const { return value_; }
    void set(double value);

    /// Its 0-d f64 copy on `device`, whose array stays where it is when other copies are made.
    Tensor on(Device device);

private:
    double value_;
    Tensors copies_;
};

}  // namespace tenon::internal

namespace tenon::optim {

struct Optimizer::State {
    struct Group {
        internal::DeviceNumber lr;
        internal::DeviceNumber weight_decay;
        std::int64_t size = 0;
        std::optional<double> initial_lr;
    };

    /// One parameter's state, which is made by its first step.
    struct Slot {
        std::size_t group;
        /// Laid out as the parameter.
        Tensors moments = {};
        Tensor step = {};
    };

    /// Makes a slot's tensors, or lets them follow a parameter that has been moved or converted.
    void prepare(std::size_t index, Slot& slot) const;

    /// Adds a slot's tensors to `state`, under the names that they are saved by.
    void list(std::size_t index, const Slot& slot, StateDict& state) const;

    /// The update rule as traced for a dtype, with or without a condition.
    const expression::Program& program(const Optimizer& optimizer, DType dtype, bool is_conditional);

    /// The options, under the names that they are saved by.
    StateDict settings() const;

    /// Sets `algorithm` from the options in `stored`. Returns all options, checked, for the caller to set the others.
    StateDict read_settings(const StateDict& stored);

    void require_learning_rate(double learning_rate) const;
    void require_momentum(double value) const;

    Algorithm algorithm;
    Tensors parameters;
    std::vector<Slot> slots;
    std::vector<Group> groups;
    bool decays = false;
    internal::DeviceNumber momentum;
    internal::DeviceNumber one_minus_momentum;
    std::array<std::optional<expression::Program>, 2 * TENON_DTYPE_COUNT> programs;
};

}  // namespace tenon::optim
