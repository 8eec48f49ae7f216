#include "sort.hpp"

#include <bit>
#include <utility>

#include "planning/geometry.hpp"
#include "planning/planners.hpp"
#include "sort_parameters.hpp"

namespace tenon::cuda_custom {
namespace {

/// Up to this length, comparing all pairs takes fewer instructions than a radix sort.
constexpr i64 longest_short_line = 128;
constexpr i64 most_items = 16;
constexpr i64 digits = 1 << digit_bits;

class SortPlanner {
public:
    explicit SortPlanner(const Sorting& sorting)
        : sorting_(sorting),
          input_(sorting.tensors[0]),
          layout_(sorting.tensors, sorting.axis),
          addressing_(needs_wide_index(sorting.tensors), layout_.starts.rank()),
          key_bits_(static_cast<u32>(sorting.index_size ? std::bit_width(static_cast<u64>(*sorting.index_size))
                                                        : 8 * size_of(input_.dtype))),
          items_(std::min<i64>(std::bit_ceil(static_cast<u64>(blocks_for(layout_.length))), most_items)),
          tiles_(ceil_divide(layout_.length, items_ * block_size)) {}

    void add_to(Recipe& recipe) const {
        if (layout_.length <= longest_short_line) {
            launch(recipe, source("short_sort.cu"), "short_sort", blocks_for(input_.numel()), {}, pass(0, key_bits_));
        } else if (tiles_ == 1) {
            launch(recipe, radix_source(true), "move_keys", layout_.starts.count(), std::vector<Binding>(6),
                   pass(0, key_bits_));
        } else {
            add_passes(recipe);
        }
    }

private:
    /// The passes go back and forth between two pairs of arrays.
    void add_passes(Recipe& recipe) const {
        const i64 lines = layout_.starts.count(), index_bytes = addressing_.is_wide() ? 8 : 4;
        std::vector<Binding> buffers(4);
        buffers.push_back(recipe.reserve(lines * tiles_ * digits * index_bytes));
        buffers.push_back(recipe.reserve(lines * digits * index_bytes));
        for (u32 bit = 0; bit < key_bits_; bit += digit_bits) {
            std::swap_ranges(buffers.begin(), buffers.begin() + 2, buffers.begin() + 2);
            if (bit + digit_bits < key_bits_ && buffers[2].kind == Binding::Kind::null) {
                buffers[2] = recipe.reserve(input_.numel() * (key_bits_ > 32 ? 8 : 4));
                buffers[3] = recipe.reserve(input_.numel() * index_bytes);
            }
            const Source kernels = radix_source(bit == 0);
            const SortPass digit = pass(bit, bit + digit_bits);
            launch(recipe, kernels, "count_digits", lines * tiles_, buffers, digit);
            if (tiles_ > most_unscanned_tiles)
                recipe.launch(kernels, "scan_counts", lines * digits / scanned_digits, with_operands(buffers), digit);
            launch(recipe, kernels, "move_keys", lines * tiles_, buffers, digit);
        }
    }

    Source source(const char* file) const {
        Source source = addressing_.source(file).type("Element", input_.dtype);
        return source.type("Key", key_bits_ > 32 ? "u64" : "u32")
            .flag("sorts_indices", sorting_.index_size.has_value());
    }

    Source radix_source(bool is_first) const {
        return source("radix_sort.cu").constant("items", items_).flag("is_first", is_first);
    }

    SortPass pass(u32 first_bit, u32 end_bit) const {
        return {.count = static_cast<u64>(input_.numel()),
                .length = make_divisor(layout_.length),
                .tiles = make_divisor(tiles_),
                .index_size = sorting_.index_size.value_or(0),
                .index_wrap = sorting_.wraps ? sorting_.index_size.value_or(0) : 0,
                .first_bit = first_bit,
                .end_bit = end_bit,
                .key_bits = key_bits_,
                .is_descending = sorting_.is_descending};
    }

    std::vector<Binding> with_operands(std::vector<Binding> scratch) const {
        scratch.insert(scratch.begin(), sorting_.bindings.begin(), sorting_.bindings.end());
        return scratch;
    }

    void launch(Recipe& recipe, const Source& kernels, const char* entry, i64 blocks,
                const std::vector<Binding>& scratch, const SortPass& parameters) const {
        recipe.launch(kernels, entry, blocks, with_operands(scratch), parameters, layout_.strides,
                      addressing_.nest(layout_.starts));
    }

    const Sorting& sorting_;
    const TensorInfo& input_;
    AxisLayout layout_;
    Addressing addressing_;
    u32 key_bits_;
    i64 items_;
    i64 tiles_;
};

}  // namespace

void add_sort(Recipe& recipe, const Sorting& sorting) {
    SortPlanner(sorting).add_to(recipe);
}

std::optional<Recipe> plan_sort(const Problem& problem, const Gpu&) {
    Recipe recipe;
    add_sort(recipe, {.tensors = problem.operands(),
                      .bindings = {operand(0), operand(1), operand(2)},
                      .axis = problem.integer("axis"),
                      .is_descending = problem.integer("descending") != 0});
    return recipe;
}

}  // namespace tenon::cuda_custom
