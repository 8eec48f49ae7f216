// Reverse-mode differentiation: switching it, running it, and teaching it new ops.
#pragma once

#include <tenon/tensor.hpp>

#include <functional>

namespace tenon::internal {
class NanWatcher;
class Node;
}  // namespace tenon::internal

#pragma GCC visibility push(default)
namespace tenon {

/// Whether this thread records the ops that it runs.
bool grad_enabled();

/// Turns recording on or off for this thread while it lives.
class GradMode {
public:
    [[nodiscard]] explicit GradMode(bool enabled);
    ~GradMode();
    GradMode(const GradMode&) = delete;
    GradMode& operator=(const GradMode&) = delete;

private:
    bool previous_;
};

/// `NoGrad guard;` stops recording until the end of the block.
class NoGrad : GradMode {
public:
    [[nodiscard]] NoGrad() : GradMode(false) {}
};

/// While it lives, an op of this thread that makes a NaN from inputs without one throws, forward or backward. It waits
/// for every op, so use it only to find a fault.
class DetectAnomaly {
public:
    [[nodiscard]] DetectAnomaly();
    ~DetectAnomaly();
    DetectAnomaly(const DetectAnomaly&) = delete;
    DetectAnomaly& operator=(const DetectAnomaly&) = delete;

private:
    std::unique_ptr<internal::NanWatcher> watcher_;
};

/// Options of `grad`.
struct GradOptions {
    /// The gradient with respect to each output. It may be left out for an output of one element.
    Tensors grad_outputs = {};
    bool retain_graph = false;
    bool create_graph = false;
    /// Gives an undefined tensor, instead of an error, for an input that the outputs do not depend on.
    bool allow_unused = false;
};

/// The gradients of `outputs` with respect to `inputs`, which need not be leaves. No `.grad()` changes.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options = {});

/// The same for one input. It is a template so that `grad({y}, {x})` still gives a list.
template <std::derived_from<Tensor> Input>
Tensor grad(const Tensor& output, const Input& input, const GradOptions& options = {}) {
    return grad(Tensors{output}, Tensors{input}, options)[0];
}

/// Runs `function` without keeping its intermediate results, and runs it again when backward needs them. The second
/// run draws the same random numbers and leaves batch-norm statistics alone. What it captures must still be alive then,
/// and it is an error if that makes it compute anything else.
Tensors checkpoint(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs);
Tensor checkpoint(const std::function<Tensor(const Tensor&)>& function, const Tensor& input);

/// Options of `gradcheck`, with PyTorch's defaults.
struct GradcheckOptions {
    double eps = 1e-6;
    double atol = 1e-5;
    double rtol = 1e-3;
};

/// Compares the gradient of `function` with central differences, for each input that requires one. Those inputs must be
/// f64. Returns true, or throws an Error that names the first element that disagrees.
bool gradcheck(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs,
               const GradcheckOptions& options = {});

/// What a gradient rule is given of the forward pass.
class Saved {
public:
    Saved(const internal::Node& node, List<bool> needed) : node_(node), needed_(needed) {}

    /// A tensor of `Recording::saved`. Throws if it has been changed in place since.
    Tensor operator[](std::size_t index) const;

    /// Whether the gradient of that input is wanted. If not, the rule may leave it undefined.
    bool needs(std::size_t input) const { return needed_[input]; }

    /// The shape of an input whose gradient is wanted.
    const Shape& input_shape(std::size_t input) const;

private:
    const internal::Node& node_;
    List<bool> needed_;
};

/// One gradient for each input. Each is summed to its input's shape and converted to its dtype and device.
using Grads = SmallVector<Tensor, 3>;

/// What `record` notes of one call.
struct Recording {
    /// Must outlive the graph.
    const char* name = "";
    List<TensorRef> inputs = {};
    /// Every tensor that the gradient rule reads, which may include results. Never capture a tensor instead.
    List<TensorRef> saved = {};
    /// Set it if the rule is not made of differentiable ops. A second derivative is then an error, instead of wrong.
    bool once_differentiable = false;
};

/// A gradient rule. It gets one gradient for each result.
using Backward = std::function<Grads(const Saved&, List<Tensor>)>;

/// Whether an op on these inputs would be recorded.
bool needs_recording(List<TensorRef> inputs);

/// Gives the `results` of an op their history, and returns them. Non-floating results get none.
Tensors record(Tensors results, const Recording& recording, Backward backward);

/// The same for an op with one result, whose `rule` is `Grads(const Saved&, const Tensor& grad)`.
template <class Rule>
Tensor record(Tensor result, const Recording& recording, Rule&& rule) {
    if (!needs_recording(recording.inputs)) return result;
    auto backward = [rule = std::forward<Rule>(rule)](const Saved& saved, List<Tensor> grads) {
        return Grads(rule(saved, grads[0]));
    };
    return std::move(record(Tensors{std::move(result)}, recording, std::move(backward))[0]);
}

}  // namespace tenon
#pragma GCC visibility pop
