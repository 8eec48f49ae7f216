#include "graph.hpp"

#include <tenon/ops/math.hpp>

#include <unordered_set>

#include "compile/tracer.hpp"
#include "recomputation.hpp"
#include "traced_gradients.hpp"

namespace tenon {
namespace {

thread_local bool is_recording = true;

bool shares_memory_with_input(const Tensor& result, const Recording& recording) {
    return std::any_of(recording.inputs.begin(), recording.inputs.end(), [&](TensorRef input) {
        return input->defined() && input->array().storage() == result.array().storage();
    });
}

}  // namespace

namespace internal {

SavedValue::SavedValue(const Array& array) {
    if (array.storage()) deferred_ = defer(array);
    if (deferred_) return;
    array_ = array;
    if (array.storage()) version_ = array.storage()->version();
}

Array SavedValue::get() const {
    auto [array, version] = deferred_ ? resolve(*deferred_) : std::pair(array_, version_);
    if (array.storage() && array.storage()->version() != version) {
        fail("a ", array.layout(),
             " that it saved has been changed in place since; clone() the tensor before changing it");
    }
    return std::move(array);
}

Node::Node(const char* name) : name(name) {
    static std::atomic<std::uint64_t> count = 0;
    sequence = count.fetch_add(1, std::memory_order_relaxed);
    if (const LayerName* running = running_layer()) layer = *running;
}

Node::~Node() {
    SmallVector<std::shared_ptr<Node>, 8> orphans;
    const auto adopt_children = [&](Node& node) {
        for (Edge& edge : node.inputs) {
            if (edge.node) orphans.push_back(std::move(edge.node));
        }
        for (SavedTensor& tensor : node.saved) {
            if (tensor.edge.node) orphans.push_back(std::move(tensor.edge.node));
        }
    };
    adopt_children(*this);
    while (!orphans.empty()) {
        const std::shared_ptr<Node> node = std::move(orphans.back());
        orphans.pop_back();
        if (node.use_count() == 1) adopt_children(*node);
    }
}

std::vector<std::weak_ptr<TensorData>> leaves_of(const Tensor& tensor) {
    std::vector<std::weak_ptr<TensorData>> leaves;
    std::unordered_set<const Node*> seen{nullptr};
    for (std::vector<const Node*> open{edge_of(tensor).node.get()}; !open.empty();) {
        const Node* node = open.back();
        open.pop_back();
        if (!seen.insert(node).second) continue;
        if (node->is_leaf()) leaves.push_back(node->leaf);
        for (const Edge& edge : node->inputs) open.push_back(edge.node.get());
    }
    return leaves;
}

void attach(List<Tensor> results, const Recording& recording, Backward backward) {
    // Renewing a view's edge makes a node, which has to be older than this one.
    SmallVector<Edge, 2> inputs;
    for (const TensorRef input : recording.inputs) inputs.push_back(input->defined() ? edge_of(*input) : Edge());
    auto node = std::make_shared<Node>(recording.name);
    node->inputs = std::move(inputs);
    for (const Tensor& result : results) node->outputs.push_back({result.array().layout_ptr(), result.device()});
    node->saved.reserve(recording.saved.size());
    for (const TensorRef tensor : recording.saved) {
        Node::SavedTensor& saved = node->saved.emplace_back();
        if (!tensor->defined()) continue;
        const auto is_this_one = [&](const Tensor& result) { return result.is_same(*tensor); };
        const std::size_t position = std::find_if(results.begin(), results.end(), is_this_one) - results.begin();
        saved.value = SavedValue(tensor->array());
        saved.is_result = position < results.size() && is_floating(tensor->dtype());
        saved.edge = saved.is_result ? Edge{nullptr, position} : edge_of(*tensor);
    }
    node->once_differentiable = recording.once_differentiable;
    node->backward = std::move(backward);
    for (std::size_t at = 0; at < results.size(); ++at) {
        if (is_floating(results[at].dtype())) impl_of(results[at]).edge = {node, at};
    }
}

}  // namespace internal

bool grad_enabled() {
    return is_recording;
}

GradMode::GradMode(bool enabled) : previous_(std::exchange(is_recording, enabled)) {}

GradMode::~GradMode() {
    is_recording = previous_;
}

bool needs_recording(List<TensorRef> inputs) {
    internal::watch_inputs(inputs);
    if (!is_recording) return false;
    return std::any_of(inputs.begin(), inputs.end(),
                       [](TensorRef input) { return input->defined() && input->requires_grad(); });
}

Tensors record(Tensors results, const Recording& recording, Backward backward) {
    if (!needs_recording(recording.inputs)) return results;
    for (Tensor& result : results) {
        if (shares_memory_with_input(result, recording) || (result.requires_grad() && result.is_leaf())) {
            // A write to one would change the other behind the rule's back, and a leaf has to stay one.
            result = result.detach().clone();
        } else {
            internal::impl_of(result).base = Tensor();
        }
    }
    internal::attach(results, recording, std::move(backward));
    return results;
}

Tensor Saved::operator[](std::size_t index) const {
    if (node_.saved_were_freed) {
        fail("its saved tensors were freed by an earlier backward pass; give that one {.retain_graph = true}");
    }
    if (index >= node_.saved.size())
        fail("its gradient rule asks for saved tensor ", index, " of ", node_.saved.size());
    const internal::Node::SavedTensor& saved = node_.saved[index];
    Array array = saved.value.get();
    if (!array.defined()) return {};
    Tensor tensor(std::move(array));
    if (grad_enabled()) {
        const auto self = std::const_pointer_cast<internal::Node>(node_.shared_from_this());
        internal::impl_of(tensor).edge = {saved.is_result ? self : saved.edge.node, saved.edge.output};
    }
    return tensor;
}

const Shape& Saved::input_shape(std::size_t input) const {
    if (input >= node_.inputs.size() || !node_.inputs[input].node) fail("input ", input, " needs no gradient");
    const internal::Edge& edge = node_.inputs[input];
    return edge.node->outputs[edge.output].layout->shape();
}

bool Tensor::requires_grad() const {
    return internal::edge_of(*this).node != nullptr;
}

bool Tensor::is_leaf() const {
    const internal::Edge& edge = internal::edge_of(*this);
    return !edge.node || edge.node->is_leaf();
}

const Tensor& Tensor::requires_grad_(bool required) const {
    if (required == requires_grad()) return *this;
    if (!is_leaf()) fail("requires_grad_: this tensor has a history; use detach() for one without");
    if (!is_floating(dtype())) fail("requires_grad_: only floating tensors have gradients, and this one is ", dtype());
    internal::TensorImpl& impl = internal::impl_of(*this);
    impl.edge = {};
    if (!required) return *this;
    impl.base = Tensor();
    impl.edge.node = std::make_shared<internal::Node>("leaf");
    impl.edge.node->outputs.push_back({array().layout_ptr(), device()});
    impl.edge.node->leaf = data_;
    return *this;
}

Tensor& Tensor::grad() const {
    internal::TensorImpl& impl = internal::impl_of(*this);
    internal::TracedGradients::note(internal_state());
    return impl.grad;
}

HookHandle Tensor::register_hook(GradientHook hook) const {
    const internal::Edge& edge = internal::edge_of(*this);
    if (!edge.node) fail("register_hook: this tensor does not require a gradient");
    auto& hooks = edge.node->hooks;
    std::erase_if(hooks, [](const auto& each) { return !each.second.get(); });
    return hooks.emplace_back(edge.output, std::move(hook)).second.handle();
}

void Tensor::retain_grad() const {
    if (is_leaf() && requires_grad()) return;
    if (std::exchange(internal::impl_of(*this).retains_grad, requires_grad())) return;
    named("retain_grad", [&] {
        if (!requires_grad()) fail("this tensor does not require a gradient");
        register_hook([tensor = std::weak_ptr(data_)](const Tensor& grad) {
            if (const auto impl = std::static_pointer_cast<internal::TensorImpl>(tensor.lock()))
                impl->grad = impl->grad.defined() ? impl->grad + grad : grad.clone();
        });
    });
}

void Tensor::set_data(const Tensor& data) const {
    internal::forbid_while_tracing("set_data, or moving a module,");
    if (!is_leaf()) fail("set_data: this tensor has a history, so it is no leaf");
    const bool required = requires_grad();
    if (required && !is_floating(data.dtype()))
        fail("set_data: a tensor that requires a gradient cannot become ", data.dtype());
    internal::TensorImpl& impl = internal::impl_of(*this);
    if (impl.grad.defined()) {
        const bool fits = impl.grad.shape() == data.shape();
        impl.grad = fits ? impl.grad.detach().to(data.device()).to(data.dtype()) : Tensor();
    }
    if (impl.array.storage()) impl.array.storage()->count_abandonments(1);
    impl.array = data.array();
    if (impl.array.storage()) impl.array.storage()->count_abandonments(-1);
    impl.base = Tensor();
    if (required) impl.edge.node->outputs[0] = {impl.array.layout_ptr(), impl.array.device()};
}

}  // namespace tenon
