// The backward pass. It runs on the calling thread, and nothing in it recurses.
#include <tenon/autocast.hpp>
#include <tenon/core/base_ops.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/ops/reduce.hpp>
#include <tenon/ops/shape.hpp>

#include <mutex>
#include <unordered_map>

#include "array/recorder.hpp"
#include "graph.hpp"
#include "leaf_listener.hpp"
#include "tensor/image_order.hpp"
#include "traced_gradients.hpp"

namespace tenon {
namespace {

using internal::Edge;
using internal::edge_of;
using internal::LeafListener;
using internal::Node;

/// Whether nothing else can see this tensor's memory, so that it may be kept or added to.
bool is_private(const Tensor& tensor) {
    const std::shared_ptr<Storage>& storage = tensor.array().storage();
    return tensor.internal_state().use_count() == 1 && storage.use_count() == 1 && !storage->is_borrowed() &&
           tensor.array().layout().is_dense() && !tensor.requires_grad();
}

/// The ops whose gradient is the one that they were given, or a view of it, in PyTorch as here.
bool hands_gradient_on(const Node& node) {
    constexpr std::string_view names[] = {"add", "cat", "clone", "expand", "fft::complex", "permute", "reshape", "sub"};
    return std::ranges::count(names, node.name) > 0;
}

Tensor conform(Tensor grad, const Node::Output& target) {
    if (grad.shape() != target.layout->shape()) grad = sum_to(grad, target.layout->shape());
    if (grad.dtype() != target.layout->dtype()) grad = grad.to(target.layout->dtype());
    if (grad.device() != target.device) grad = grad.to(target.device);
    return grad;
}

void add_to(Tensor& total, Tensor grad) {
    if (!total.defined()) {
        total = std::move(grad);
    } else if (is_private(total) && !grad.requires_grad()) {
        total += grad;
    } else {
        total = total + grad;
    }
}

/// A part of a part and so on, the innermost first.
using Parts = std::vector<internal::Stretch>;

/// Adds to a part of `total`, which nothing else can see, and which starts as zeros.
void add_to_part(Tensor& total, const Shape& shape, const Parts& parts, const Tensor& grad) {
    const bool is_first = !total.defined();
    if (is_first) total = zeros(shape, {.dtype = grad.dtype(), .device = grad.device()});
    Tensor place = total;
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
        place = part->drops_axis ? select(place, part->axis, part->first)
                                 : slice(place, part->axis, part->first, part->stop, part->step);
    }
    is_first ? place.copy_(grad) : place += grad;
}

void accumulate_into_leaf(const Node& node, Tensor grad) {
    const auto leaf = std::static_pointer_cast<internal::TensorImpl>(node.leaf.lock());
    if (!leaf || !grad.defined()) return;
    // It may have been frozen since the forward pass.
    if (!leaf->edge.node || !leaf->edge.node->is_leaf()) return;

    static std::mutex mutex;  // threads may run backward passes that share parameters
    const std::lock_guard lock(mutex);
    internal::TracedGradients::note(leaf);
    const Array& array = leaf->array;
    if (leaf->grad.defined()) {
        if (leaf->grad.shape() != array.shape()) {
            fail("a tensor of shape ", array.shape(), " was given a grad() of shape ", leaf->grad.shape());
        }
        if (grad_enabled() || leaf->grad.requires_grad() || leaf->grad.array().layout().may_overlap()) {
            leaf->grad = leaf->grad + grad;
        } else {
            leaf->grad += grad;
        }
    } else if (is_private(grad) && grad.array().layout().addresses_like(array.layout())) {
        leaf->grad = std::move(grad);
    } else {
        // Laid out as its parameter, so that an optimizer streams through both.
        leaf->grad =
            Tensor(Array::empty(Layout::ordered_like(array.dtype(), array.shape(), array.layout()), array.device()));
        leaf->grad.copy_(grad);
    }
}

/// Shows a node's complete gradients to its hooks, which may replace them.
void run_hooks(const Node& node, SmallVector<Tensor, 1>& grads) {
    for (std::size_t at = 0; at < node.hooks.size(); ++at) {  // a hook may add another
        const std::size_t output = node.hooks[at].first;
        const auto hook = node.hooks[at].second.get();
        if (!hook || !grads[output].defined()) continue;
        // The hook may write to it, and other tensors' gradients may be the same memory.
        if (!is_private(grads[output])) grads[output] = grads[output].clone();
        Tensor replacement = (*hook)(grads[output]);
        if (!replacement.defined()) continue;
        if (replacement.shape() != grads[output].shape())
            fail("a hook turned a gradient of shape ", grads[output].shape(), " into one of ", replacement.shape());
        grads[output] = conform(std::move(replacement), node.outputs[output]);
    }
}

/// Makes the results of a rule that cannot be differentiated throw when that is tried.
void forbid_second_derivative(const Node& node, List<Tensor> incoming, Grads& results) {
    auto barrier = std::make_shared<Node>(node.name);
    barrier->inputs = node.inputs;
    for (const Tensor& grad : incoming) barrier->inputs.push_back(grad.defined() ? edge_of(grad) : Edge());
    barrier->backward = [](const Saved&, List<Tensor>) -> Grads { fail("this op has no second derivative"); };
    for (Tensor& result : results) {
        if (!result.defined()) continue;
        result = result.detach();
        internal::impl_of(result).edge = {barrier, barrier->outputs.size()};
        barrier->outputs.push_back({result.array().layout_ptr(), result.device()});
    }
}

class BackwardPass {
public:
    /// With `targets`, only what leads to them is run and no leaf is touched.
    BackwardPass(const std::vector<Edge>& roots, const std::vector<Edge>* targets, BackwardOptions options)
        : targets_(targets), options_(options) {
        for (const Edge& root : roots) discover(root);
        for (std::size_t at = 0; at < order_.size(); ++at) {
            for (const Edge& edge : order_[at]->inputs) discover(edge);
        }
        std::sort(order_.begin(), order_.end(), [](const Node* a, const Node* b) { return a->sequence > b->sequence; });
        if (targets != nullptr) mark_paths_to_targets();
        if (const LeafListener::Factory listen = LeafListener::factory; listen != nullptr && targets == nullptr)
            listener_ = listen(leaves(), options);
    }

    /// Notes a gradient that the caller has given, and so may get back.
    void allow_sharing(const Tensor& given) { shareable_.push_back(given.array().storage().get()); }

    /// Hands over the gradient that flows along `edge`, which may be undefined, or be that of a part.
    void deliver(const Edge& edge, Tensor grad, Parts parts = {}) {
        Task& task = tasks_.at(edge.node.get());
        const auto add = [&](std::size_t output, Tensor whole) {
            if (whole.defined()) add_to(task.grads[output], conform(std::move(whole), edge.node->outputs[output]));
        };
        const Shape& shape = edge.node->outputs[edge.output].layout->shape();
        if (parts.empty() || !grad.defined() || grad.shape() == shape) {
            add(edge.output, std::move(grad));
        } else if (edge.node->part && task.readers == 1 && edge.node->hooks.empty() && !task.is_target) {
            // Nothing sees the whole of this gradient, as in `x[{Slice(), t}]`, so it goes on as a smaller part.
            task.grads[0] = std::move(grad);
            task.parts = std::move(parts);
        } else {
            task.sums_of_parts.resize(task.grads.size());
            add_to_part(task.sums_of_parts[edge.output], shape, parts, grad);
        }
        if (--task.pending > 0) return;
        for (std::size_t at = 0; at < task.sums_of_parts.size(); ++at) add(at, std::move(task.sums_of_parts[at]));
        run_hooks(*edge.node, task.grads);
        if (edge.node->is_leaf() && targets_ == nullptr) {
            accumulate_into_leaf(*edge.node, std::move(task.grads[0]));
            if (listener_) listener_->on_complete(edge.node->leaf.lock().get());
        }
    }

    void run() {
        for (Node* node : order_) {
            Task& task = tasks_.at(node);
            if (!task.runs) continue;
            try {
                run_node(*node, task);
            } catch (Error& error) {
                error.attribute_to(text_of("backward of ", node->name));
                if (node->layer) error.locate_in(*node->layer);
                throw;
            }
        }
        if (listener_) listener_->finish();
    }

    Tensor result(const Edge& target) const {
        const auto found = tasks_.find(target.node.get());
        return found != tasks_.end() ? found->second.grads[target.output] : Tensor();
    }

    /// Whether a result is such a gradient or a view of one, and has come through no op where PyTorch would copy it.
    bool may_be_shared(const Tensor& result) const {
        return std::ranges::count(shareable_, result.array().storage().get()) > 0 &&
               !result.array().layout().may_overlap() && !result.requires_grad();
    }

private:
    struct Task {
        SmallVector<Tensor, 1> grads;
        std::vector<Tensor> sums_of_parts;
        /// Where its gradient lies, if that is of a part.
        Parts parts;
        /// The edges that lead here, and those that are still to deliver.
        std::size_t readers = 0;
        std::size_t pending = 0;
        bool runs = true;
        bool is_target = false;
    };

    void discover(const Edge& edge) {
        if (!edge.node) return;
        const auto [entry, is_new] = tasks_.try_emplace(edge.node.get());
        entry->second.readers = ++entry->second.pending;
        if (!is_new) return;
        entry->second.grads.resize(edge.node->outputs.size());
        if (!edge.node->is_leaf()) order_.push_back(edge.node.get());
    }

    LeafListener::Leaves leaves() const {
        LeafListener::Leaves found;
        for (const auto& [node, task] : tasks_) {
            if (node->is_leaf()) found.insert(node->leaf.lock().get());
        }
        return found;
    }

    bool is_wanted(const Edge& edge) const {
        if (!edge.node || targets_ == nullptr) return edge.node != nullptr;
        const Task& task = tasks_.at(edge.node.get());
        return task.is_target || (task.runs && !edge.node->is_leaf());
    }

    void mark_paths_to_targets() {
        for (const Edge& target : *targets_) {
            if (const auto found = tasks_.find(target.node.get()); found != tasks_.end())
                found->second.is_target = true;
        }
        for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
            const auto& inputs = (*node)->inputs;
            tasks_.at(*node).runs =
                std::any_of(inputs.begin(), inputs.end(), [&](const Edge& edge) { return is_wanted(edge); });
        }
    }

    Grads apply_rule(Node& node, SmallVector<Tensor, 1> grads, List<bool> needed) const {
        if (std::none_of(grads.begin(), grads.end(), [](const Tensor& grad) { return grad.defined(); })) return {};
        for (std::size_t at = 0; at < grads.size(); ++at) {
            const auto& [layout, device] = node.outputs[at];
            if (grads[at].defined() || !is_floating(layout->dtype())) continue;
            grads[at] = zeros({}, {.dtype = layout->dtype(), .device = device}).expand(layout->shape());
        }
        const internal::OwnImageOrder as_they_lie;
        const GradMode mode(options_.create_graph && !node.once_differentiable);
        Grads results = node.backward(Saved(node, needed), grads);
        if (results.size() != node.inputs.size()) {
            fail("its rule gave ", results.size(), " gradients for ", node.inputs.size(), " inputs");
        }
        if (options_.create_graph && node.once_differentiable) forbid_second_derivative(node, grads, results);
        return results;
    }

    void run_node(Node& node, Task& task) {
        SmallVector<bool, 8> needed;
        for (const Edge& edge : node.inputs) needed.push_back(is_wanted(edge));
        Grads results = apply_rule(node, task.is_target ? task.grads : std::exchange(task.grads, {}), needed);
        results.resize(node.inputs.size());
        for (std::size_t at = 0; at < results.size() && !shareable_.empty(); ++at) {
            if (results[at].defined() && !hands_gradient_on(node))
                std::erase(shareable_, results[at].array().storage().get());
        }
        if (!options_.retain_graph && !options_.create_graph && !node.saved.empty()) {
            node.saved.clear();
            node.saved_were_freed = true;
        }
        if (node.part) task.parts.push_back(*node.part);
        for (std::size_t at = 0; at < node.inputs.size(); ++at) {
            if (needed[at]) deliver(node.inputs[at], std::move(results[at]), task.parts);
        }
    }

    const std::vector<Edge>* targets_;
    BackwardOptions options_;
    std::unordered_map<const Node*, Task> tasks_;
    std::vector<Node*> order_;
    std::unique_ptr<LeafListener> listener_;
    std::vector<const Storage*> shareable_;
};

Tensor initial_gradient(const Tensor& output, const Tensor& given) {
    if (!output.requires_grad()) fail("the output depends on no tensor that requires a gradient");
    if (given.defined()) {
        if (given.shape() != output.shape())
            fail("an output of shape ", output.shape(), " was given a gradient of shape ", given.shape());
        return given;
    }
    if (output.numel() != 1) fail("an output of shape ", output.shape(), " needs a gradient to start from, or a sum()");
    return ones_like(output);
}

Tensors differentiate(const char* name, const Tensors& outputs, const Tensors& given, const std::vector<Edge>* targets,
                      BackwardOptions options) {
    std::vector<Edge> roots;
    Tensors seeds;
    named(name, [&] {
        if (!given.empty() && given.size() != outputs.size())
            fail(given.size(), " gradients were given for ", outputs.size(), " outputs");
        for (std::size_t at = 0; at < outputs.size(); ++at) {
            seeds.push_back(initial_gradient(outputs[at], given.empty() ? Tensor() : given[at]));
            roots.push_back(edge_of(outputs[at]));
        }
    });

    if (internal::Recorder* recorder = internal::Recorder::active()) recorder->note_backward();
    const GradMode mode(options.create_graph);
    const Autocast as_in_forward(std::nullopt);
    Tensors results;
    std::vector<bool> may_be_shared;
    {
        BackwardPass pass(roots, targets, options);
        for (const Tensor& each : given) {
            if (each.defined() && targets != nullptr) pass.allow_sharing(each);
        }
        for (std::size_t at = 0; at < roots.size(); ++at) pass.deliver(roots[at], std::move(seeds[at]));
        pass.run();
        for (std::size_t at = 0; targets != nullptr && at < targets->size(); ++at) {
            results.push_back(pass.result((*targets)[at]));
            may_be_shared.push_back(results[at].defined() && pass.may_be_shared(results[at]));
        }
    }
    // Rules pass gradients on unchanged or broadcast, but the caller may well write to what it gets.
    for (std::size_t at = 0; at < results.size(); ++at) {
        if (results[at].defined() && !is_private(results[at]))
            results[at] = may_be_shared[at] ? results[at].detach() : results[at].clone();
    }
    return results;
}

}  // namespace

void Tensor::backward(BackwardOptions options) const {
    differentiate("backward", {*this}, {}, nullptr, options);
}

void Tensor::backward(const Tensor& gradient, BackwardOptions options) const {
    differentiate("backward", {*this}, {gradient}, nullptr, options);
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options) {
    std::vector<Edge> targets;
    for (const Tensor& input : inputs) {
        if (!input.requires_grad()) fail("grad: input ", targets.size(), " does not require a gradient");
        targets.push_back(edge_of(input));
    }
    Tensors results = differentiate("grad", outputs, options.grad_outputs, &targets,
                                    {.retain_graph = options.retain_graph, .create_graph = options.create_graph});
    for (std::size_t at = 0; at < results.size() && !options.allow_unused; ++at) {
        if (!results[at].defined())
            fail("grad: the outputs do not depend on input ", at, "; {.allow_unused = true} accepts that");
    }
    return results;
}

}  // namespace tenon
