// What the kernels of regions are built from: memory for the values, and steps that run on a part of them at a time.
#pragma once

#include <tenon/plugin/fusion.hpp>
#include <tenon/plugin/kernel.hpp>
#include <tenon/plugin/loop.hpp>

#include "elementwise/block_map.hpp"
#include "matmul/matrix_view.hpp"

namespace tenon::onednn {

/// Stands for a value that is left out.
inline constexpr std::int64_t none = -1;

/// Whether all operands of a map are channels-last images of `shape`, in f32 unless they are masks.
bool has_images_of(const plugin::Dims& shape, const plugin::Region::Step& map);

/// Where each value of a region lies. An internal one takes the memory of an output that will overwrite it while it is
/// still in the cache, so it costs no traffic, or else a part of the workspace.
class RegionMemory {
public:
    explicit RegionMemory(const plugin::Problem& region);

    /// Puts `value`, unless it has a place, where `owner` lies.
    void share(std::int64_t value, std::int64_t owner);

    /// Puts `value`, unless it has a place, in an output of the map `step` that has `layout`, if there is one.
    void share_with_output(std::int64_t value, const plugin::TensorInfo& layout, const plugin::Region::Step& step);

    /// Puts the outputs of `step` that have no place yet in the workspace.
    void place_outputs(const plugin::Region::Step& step);

    /// The offset of that many more bytes of the workspace.
    std::size_t reserve(std::size_t bytes);

    std::size_t workspace_size() const { return workspace_size_; }
    bool is_input(std::int64_t value) const { return value < input_count_; }
    bool is_same_place(std::int64_t first, std::int64_t second) const { return places_[first] == places_[second]; }

    std::byte* address(const plugin::Launch& launch, std::int64_t value) const {
        const Place& place = places_[value];
        return place.operand >= 0 ? launch.operand(place.operand) : launch.workspace() + place.offset;
    }

private:
    /// An operand of the launch, an offset in the workspace, or neither yet.
    struct Place {
        int operand = -1;
        std::int64_t offset = -1;

        bool operator==(const Place& other) const = default;
    };

    Place& place_of(std::int64_t value);

    int input_count_;
    std::vector<Place> places_;
    std::size_t workspace_size_ = 0;
};

/// The operands and workspace of a step that has a plan of its own.
struct StepOperands {
    plugin::Dims values;
    int input_count = 0;
    std::size_t workspace_offset = 0;

    StepOperands() = default;
    StepOperands(const plugin::Region::Step& step, const plugin::Plan& plan, RegionMemory& memory);
};

/// The launch that such a plan would get if it ran alone.
class StepLaunch {
public:
    StepLaunch(const StepOperands& step, const RegionMemory& memory, const plugin::Launch& launch);
    StepLaunch(const StepLaunch&) = delete;
    StepLaunch& operator=(const StepLaunch&) = delete;

    operator const plugin::Launch&() const { return launch_; }

private:
    static constexpr int most_operands = 10;

    void* buffers_[most_operands]{};
    std::size_t offsets_[most_operands]{};
    tenon_launch raw_;
    plugin::Launch launch_;
};

/// A `map` step seen as a matrix: one axis gives the columns, and the others, in row-major order, the rows.
class StepMap {
public:
    /// Whether `step` is a map of `shape` that reads no other step's value but `source`, and runs well in that order.
    static bool suits(const plugin::Region& region, const plugin::Region::Step& step, std::int64_t source,
                      const plugin::Dims& shape, int column_axis);

    /// The step's values must have their places.
    StepMap(const plugin::Region::Step& step, int column_axis, int threads, RegionMemory& memory);

    /// Each thread, numbered by `part`, calls this before its first `run`.
    void start(const plugin::Launch& launch, int part) const;
    void run(const plugin::Launch& launch, int part, Range rows, Range columns) const;
    void run(const plugin::Launch& launch, int part, Range rows) const { run(launch, part, rows, {0, columns_}); }

    /// The operands that are plain matrices, and lie elsewhere than the value `source`. `room` holds any number.
    std::span<const MatrixView> matrices_beside(std::int64_t source, const plugin::Launch& launch,
                                                MatrixView* room) const;

private:
    std::byte* thread_memory(const plugin::Launch& launch, int part) const;

    const RegionMemory& memory_;
    plugin::Dims values_;
    std::vector<DType> dtypes_;
    /// Over the operands, and then the position.
    plugin::Loop rows_;
    plugin::Dims column_steps_;
    std::int64_t columns_;
    BlockMap map_;
    std::size_t workspace_offset_;
};

}  // namespace tenon::onednn
