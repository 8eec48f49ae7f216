// The autograd graph: nodes point from results back to inputs, and hold what their gradient rules need.
#pragma once

#include <tenon/autograd.hpp>

#include "anomaly.hpp"

namespace tenon::internal {

/// One output of a node.
struct Edge {
    std::shared_ptr<Node> node;
    std::size_t output = 0;
};

struct TensorImpl : TensorData {
    /// Where this tensor's gradient goes; no node if it needs none.
    Edge edge;
    Tensor grad;
    bool retains_grad = false;
    /// For a view, the tensor that is no view whose memory it shares.
    Tensor base;
    /// A base counts the in-place writes that gave it a new history. A view holds the count that its edge is from.
    std::uint64_t generation = 0;
};

inline TensorImpl& impl_of(const Tensor& tensor) {
    tensor.array();
    return static_cast<TensorImpl&>(*tensor.internal_state());
}

/// The tensor's edge, renewed first if it is a view whose base has been written since.
const Edge& edge_of(const Tensor& tensor);

struct DeferredValue;

/// An array that is kept for backward, with the version at which it was right.
class SavedValue {
public:
    SavedValue() = default;

    /// Inside `checkpoint`, this keeps only the means to compute the array again.
    explicit SavedValue(const Array& array);

    /// Throws if the array has been written to since.
    Array get() const;

private:
    Array array_;
    std::uint64_t version_ = 0;
    std::shared_ptr<DeferredValue> deferred_;
};

/// Every `step`th position from `first` up to `stop`, along one axis.
struct Stretch {
    std::int64_t axis;
    std::int64_t first;
    std::int64_t stop;
    std::int64_t step;
    /// Whether the axis is left out, which then has one position.
    bool drops_axis;
};

/// One recorded op, or the end of the graph at a leaf.
class Node : public std::enable_shared_from_this<Node> {
public:
    struct Output {
        LayoutPtr layout;
        Device device;
    };

    /// A saved result refers to this node by number, since an edge would make a cycle.
    struct SavedTensor {
        SavedValue value;
        Edge edge;
        bool is_result = false;
    };

    explicit Node(const char* name);

    /// Takes the graph behind it apart without recursion, however deep that is.
    ~Node();

    bool is_leaf() const { return !backward; }

    const char* name;
    /// Later nodes have higher numbers, so descending order is a valid order for backward.
    std::uint64_t sequence;
    SmallVector<Edge, 2> inputs;
    SmallVector<Output, 1> outputs;
    std::vector<SavedTensor> saved;
    bool saved_were_freed = false;
    bool once_differentiable = false;
    Backward backward;
    /// If set, the rule's result is the gradient of only this part of the one input.
    std::optional<Stretch> part;
    std::weak_ptr<TensorData> leaf;
    /// Each with the output whose gradient it is given.
    std::vector<std::pair<std::size_t, HookSlot<GradientHook>>> hooks;
    LayerName layer;
};

/// The leaves that a backward pass from `tensor` would reach.
std::vector<std::weak_ptr<TensorData>> leaves_of(const Tensor& tensor);

/// `record` for results that are known to be new handles, which may share an input's memory.
void attach(List<Tensor> results, const Recording& recording, Backward backward);

/// Marks `view` as sharing the memory of `input`, so that a write to either reaches the other's history.
void link_view(const Tensor& view, const Tensor& input);

/// A view of `input` whose gradient rule is `Tensor(const Tensor& grad, const Shape& input_shape)`.
template <class Rule>
Tensor record_view(const char* name, Array array, const Tensor& input, Rule&& rule) {
    Tensor view(std::move(array));
    if (needs_recording({input})) {
        attach({&view, 1}, {.name = name, .inputs = {input}},
               [rule = std::forward<Rule>(rule)](const Saved& saved, List<Tensor> grads) {
                   return Grads{rule(grads[0], saved.input_shape(0))};
               });
    }
    link_view(view, input);
    return view;
}

/// A view of a part of `input`. The gradients of all parts of a tensor are added into one, so a loop over an axis needs
/// time and memory for that tensor only once.
Tensor record_part(const char* name, Array array, const Tensor& input, const Stretch& part);

/// Whether writing `source`, which may be undefined, into `target` has to be recorded.
bool write_needs_recording(const Tensor& target, const Tensor& source);

/// Copies `source` into `target`, and gives the tensor that owns the memory a history that includes the write.
void assign_recorded(const char* name, const Tensor& target, const Tensor& source);

}  // namespace tenon::internal
