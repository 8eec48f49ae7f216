// What all optimizers share.
#pragma once

#include <tenon/core/formula.hpp>
#include <tenon/nn/module.hpp>

#include <limits>

#pragma GCC visibility push(default)
namespace tenon::optim {

/// Parameters with settings of their own. What is left out comes from the optimizer's options.
struct ParameterGroup {
    Tensors parameters = {};
    std::optional<double> lr = {};
    std::optional<double> weight_decay = {};
};

/// What an optimizer trains: `model.parameters()`, `{a, b}`, or `{{.parameters = ..., .lr = ...}, ...}`.
struct ParameterGroups {
    ParameterGroups() = default;
    ParameterGroups(Tensors parameters) : groups{{std::move(parameters)}} {}
    ParameterGroups(std::initializer_list<Tensor> parameters) : ParameterGroups(Tensors(parameters)) {}
    ParameterGroups(std::vector<ParameterGroup> each) : groups(std::move(each)) {}
    ParameterGroups(std::initializer_list<ParameterGroup> each) : groups(each) {}

    std::vector<ParameterGroup> groups;
};

/// Two groups: the model's `weights()`, and its `biases()` with no weight decay.
ParameterGroups decay_weights_only(const nn::Module& model);

/// Updates parameters from their gradients. A parameter without a gradient is left alone, weight decay included.
class Optimizer {
public:
    Optimizer(Optimizer&&) noexcept;
    Optimizer& operator=(Optimizer&&) noexcept;
    virtual ~Optimizer();

    /// Updates every parameter, in one pass over memory.
    void step() { step_if({}); }

    /// The same, but it changes nothing unless the 0-d bool `condition` is true, which is decided on the device.
    void step_if(const Tensor& condition);

    /// Drops the gradients, so that the next backward pass starts them afresh.
    void zero_grad() const;

    /// The parameters of all groups, in order.
    const Tensors& parameters() const;
    std::size_t group_count() const;

    /// One group's learning rate. The setter, if given no group, sets them all.
    double learning_rate(std::size_t group = 0) const;
    void set_learning_rate(double learning_rate, std::optional<std::size_t> group = {});

    /// The momentum, which in Adam is the first beta. It can be set only if there is one.
    std::optional<double> momentum() const;
    void set_momentum(double momentum);

    /// All options, and the state of each parameter that has been stepped, which is not copied.
    virtual StateDict state_dict() const;

    /// Takes over the options and state of an optimizer of the same kind over the same shapes, or throws and changes
    /// nothing.
    virtual void load_state_dict(const StateDict& state);

protected:
    /// What the base class has to know of an algorithm.
    struct Algorithm {
        const char* name;
        double lr;
        double weight_decay;
        std::optional<double> momentum = {};
        /// The names of the tensors that it keeps for each parameter. They start as zeros.
        std::vector<std::string> moments = {};
        bool counts_steps = false;
        /// The momentum must stay below this.
        double momentum_limit = std::numeric_limits<double>::infinity();
        /// Its other options, which are saved with the state and which `update` reads through `option`.
        std::map<std::string, double> options = {};
        /// If given, it checks those and sets the fields that follow from them: at first, and when others are loaded.
        void (*configure)(Algorithm&) = nullptr;
    };

    /// One element of one parameter, with all that its update may read.
    struct Element {
        Value parameter;
        Value grad;
        List<Value> moments;
        Value lr;
        /// Empty if no group has any.
        std::optional<Value> weight_decay;
        Value momentum;
        /// `1 - momentum`, without the digits that f32 would lose.
        Value one_minus_momentum;
        /// 1 in the parameter's first update, if steps are counted.
        Value step;
        /// Its element of what `direction` returned.
        Value direction;
    };

    /// The parameters must be leaves. One that is listed twice in a group is updated once.
    Optimizer(const ParameterGroups& parameters, Algorithm algorithm);

    /// The new parameter, followed by its new moments. It is traced once, and becomes one kernel for all parameters.
    virtual Values update(const Element& element) const = 0;

    /// The part of a rule that is not elementwise: a tensor like `grad`, made before `update` and without writing to
    /// the moments. `momentum` is 0-d. By default there is none.
    virtual Tensor direction(const Tensor& grad, const Tensors& moments, const Tensor& momentum) const;

    /// One of `Algorithm::options`.
    double option(const std::string& name) const;

private:
    friend class Schedule;

    /// Each group's rate before any schedule changed it. The first schedule to ask fixes them, until one replaces them.
    std::vector<double> initial_rates(const std::vector<double>& replacements = {});

    struct [[gnu::visibility("hidden")]] State;
    std::unique_ptr<State> state_;
};

}  // namespace tenon::optim
#pragma GCC visibility pop
