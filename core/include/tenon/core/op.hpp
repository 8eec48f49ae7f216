// Ops as data, and the one function that runs them.
#pragma once

#include <tenon/core/array.hpp>
#include <tenon/core/attributes.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Refers to an operand without owning it. An undefined array, or `{}`, leaves an optional operand out.
class ArrayRef {
public:
    ArrayRef() = default;
    ArrayRef(const Array& array) : array_(array.defined() ? &array : nullptr) {}

    explicit operator bool() const { return array_ != nullptr; }
    const Array& operator*() const { return *array_; }
    const Array* operator->() const { return array_; }

private:
    const Array* array_ = nullptr;
};

/// What a shape rule is given.
struct Signature {
    List<ArrayRef> inputs;
    const Attributes& attributes;
    List<ArrayRef> destinations;

    bool has_input(std::size_t index) const { return index < inputs.size() && inputs[index]; }

    /// Throws if that input is left out.
    const Layout& input(std::size_t index) const;
};

/// The layouts of an op's outputs; null for one that is left out.
using Layouts = SmallVector<LayoutPtr, 3>;

/// One use of an op, with its outputs allocated.
struct Call {
    List<ArrayRef> inputs;
    const Attributes& attributes;
    List<ArrayRef> outputs;
};

/// Where `compile()` may put an op in a region, which a kernel can then take whole.
enum class Fusion {
    never,
    /// Only at the start, like a matmul with its epilogue.
    first,
    anywhere,
    /// In no region, but on an accelerator in a `map_reduce`, as the maps and reductions of its decomposition.
    as_parts,
};

/// The values that an input of indices may hold.
struct IndexRange {
    std::size_t input;
    std::int64_t first;
    std::int64_t stop;
    /// One more that is allowed.
    std::optional<std::int64_t> ignored = {};
};

/// An op: a name that kernels refer to, and the rules that hold on every backend.
struct Op {
    /// Must live for ever.
    const char* name = "";

    /// Validates the inputs, and gives the outputs' layouts. It may read layouts and attributes only.
    Layouts (*shape_rule)(const Signature&) = nullptr;

    /// Fills the outputs by applying simpler ops, where no kernel takes this one. Without it, the op runs on the host.
    void (*decompose)(const Call&) = nullptr;

    /// Fills the outputs when some operand is empty, since kernels never see one. By default, `decompose` does.
    void (*empty_rule)(const Call&) = nullptr;

    /// Whether an output may be the very same elements as an input. By default no, and such an input is copied.
    bool (*may_alias)(const Signature&, std::size_t output, std::size_t input) = nullptr;

    bool accepts_immediates = false;

    Fusion fusion = Fusion::never;

    /// Whether kernels that accept it are compared and timed on scratch data: random numbers, and zeros for integers.
    bool is_timed = false;

    /// An output, null in the shape rule, in which a kernel may keep private data for its partner. As another op's
    /// input, that is shown only to the kernel of the same plugin and variant, and a decomposition must ignore it.
    int opaque_output = -1;

    /// Whether other processes take part, so that it is never dropped, merged, reordered, timed or verified.
    bool is_collective = false;

    /// For an op whose kernels fail on an index out of range. It lets `compile()` fail at the op, as eager code does.
    IndexRange (*index_range)(const Signature&) = nullptr;
};

/// Registers an op, and returns a reference that is valid for ever. Throws if the name is taken.
const Op& define_op(const Op& op);

/// The op of that name, or null.
const Op* find_op(std::string_view name);

/// Every op that has been defined, in the order of their names.
std::vector<const Op*> defined_ops();

/// Whether this thread is inside an op's decomposition or empty rule, which run below autograd.
bool is_decomposing();

/// Runs `op` on the operands' device, asynchronously if that is a GPU, and returns its outputs. Where a destination is
/// given, the output is written there. It may be any view with distinct elements, and may overlap the inputs.
Arrays apply(const Op& op, List<ArrayRef> inputs, const Attributes& attributes = {}, List<ArrayRef> destinations = {});

}  // namespace tenon
#pragma GCC visibility pop
