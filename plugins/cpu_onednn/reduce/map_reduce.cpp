// `map_reduce`. As in `reduce`, a block is a *bundle* of neighbouring groups by a stretch of the innermost reduced
// axis, with its rows along whichever is denser in memory. All passes over a bundle follow one another, so short groups
// come from memory once. Threads share the bundles or, when those are few and large, the stretches of each pass, whose
// totals are then merged in order.
#include <limits>
#include <optional>

#include "elementwise/block_map.hpp"
#include "map_reduce_stages.hpp"
#include "product_sum.hpp"
#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

using Kind = StagePlace::Kind;

// In elements. Reducing columns costs a few passes over one row for each block, so those blocks are larger.
constexpr std::int64_t row_block = 2048;
constexpr std::int64_t column_block = 8192;
constexpr std::int64_t widest_bundle = 512;

using Position = Cursor<BlockMap::most_operands + 1>;

/// How the elements are cut into blocks. The loops are over the operands, and then the position.
struct Blocks {
    /// The innermost axis has `width` groups, in bundles of `bundle_size`.
    Loop bundles;
    std::int64_t width;
    std::int64_t bundle_size;
    /// The innermost axis has `length` elements, in stretches of `stretch_size`.
    Loop stretches;
    std::int64_t length;
    std::int64_t stretch_size;
    bool reduces_rows;
    /// From one group to the next, and within a block.
    Dims group_steps;
    std::vector<Steps> steps;

    Blocks(const MapReduce& problem, std::span<const TensorInfo> operands) {
        Loop loop = broadcast_loop(problem.shape, operands);
        loop.strides.push_back(problem.program.uses_position() ? row_major_strides(loop.shape) : Dims(loop.rank(), 0));
        const auto largest =
            static_cast<int>(std::ranges::max_element(operands, {}, &TensorInfo::extent) - operands.begin());
        bundles = loop.without(problem.axes).ordered_by(largest).coalesced();
        stretches = loop.over(problem.axes).ordered_by(largest).coalesced();
        width = bundles.shape.back();
        length = stretches.shape.back();
        reduces_rows =
            width == 1 || (length > 1 && stretches.strides[largest].back() < bundles.strides[largest].back());
        for (std::size_t at = 0; at < loop.strides.size(); ++at) {
            group_steps.push_back(bundles.strides[at].back());
            steps.push_back(oriented({group_steps.back(), stretches.strides[at].back()}));
        }
        if (reduces_rows) {
            stretch_size = even_size(length, row_block);
            bundle_size = std::min({width, row_block / stretch_size, widest_bundle});
        } else {
            bundle_size = even_size(width, widest_bundle);
            stretch_size = even_size(length, column_block / bundle_size);
        }
        tile_axis(bundles, bundles.rank() - 1, bundle_size);
        tile_axis(stretches, stretches.rank() - 1, stretch_size);
    }

    std::int64_t size() const { return bundle_size * stretch_size; }
    std::int64_t columns() const { return reduces_rows ? stretch_size : bundle_size; }

    /// Turns two numbers for groups and elements into those for rows and columns.
    Steps oriented(Steps by_group) const { return reduces_rows ? by_group : by_group.transposed(); }

private:
    /// The size, about `limit` at most, that cuts `count` into nearly equal parts of whole vectors.
    static std::int64_t even_size(std::int64_t count, std::int64_t limit) {
        return count <= limit ? count : round_up(divide_up(count, divide_up(count, limit)), 16);
    }
};

class MapReducePlan : public Plan {
public:
    MapReducePlan(Blocks blocks, const MapReduceStages& stages, int thread_count) : blocks_(std::move(blocks)) {
        for (const StagePlace& place : stages.places) add_place(place);
        double element_work = 0;
        for (const StagePass& pass : stages.passes) {
            passes_.push_back({compile(pass.groups, blocks_.bundle_size), compile(pass.elements, blocks_.size())});
            if (passes_.back().elements.map) element_work += passes_.back().elements.map->work();
            for (const auto& [kind, term, total] : pass.reductions) {
                const DType type = places_[term].dtype;
                const ReduceBlock reduce = blocks_.reduces_rows ? row_reducer(kind, type) : column_reducer(kind, type);
                passes_.back().reducers.push_back({kind, term, total, reduce, column_reducer(kind, DType::f64)});
                element_work += static_cast<double>(size_of(type));
            }
        }
        const double bundle_work = element_work * static_cast<double>(blocks_.size() * blocks_.stretches.count());
        const std::int64_t bundles = blocks_.bundles.count();
        shares_stretches_ = threads_for(bundle_work, thread_count) > 1 && bundles < 4 * thread_count &&
                            blocks_.stretches.count() > bundles;
        threads_ = bundles > 1 || shares_stretches_
                       ? threads_for(bundle_work * static_cast<double>(bundles), thread_count)
                       : 1;
    }

    /// Each thread's memory, and then the kept values of each thread or, if they share stretches, of all.
    std::size_t workspace_size() const override {
        return threads_ * thread_bytes_ + (shares_stretches_ ? 1 : threads_) * kept_bytes_;
    }

    void run(const Launch& launch) const override {
        if (!shares_stretches_) return parallel(threads_, [&](int part) { run_bundles(launch, part); });
        for (int part = 0; part < threads_; ++part) start(launch, part);
        Position bundle(blocks_.bundles, 0);
        for (std::int64_t left = blocks_.bundles.count(); left > 0; --left, bundle.advance()) {
            for (const Pass& pass : passes_) run_together(launch, bundle, pass);
        }
    }

private:
    struct Place : StagePlace {
        std::int64_t element_size = 0;
        /// In a thread's memory, or among the kept values.
        std::size_t offset = 0;
        Steps steps;
    };

    struct CompiledStage {
        std::optional<BlockMap> map;
        std::vector<int> places;
        std::size_t offset = 0;
    };

    struct Reducer {
        Reduction kind;
        int term;
        int total;
        ReduceBlock reduce;
        ReduceBlock merge;
    };

    struct Pass {
        CompiledStage groups;
        CompiledStage elements;
        std::vector<Reducer> reducers;
    };

    static std::size_t reserve(std::size_t& size, std::size_t bytes) {
        const std::size_t offset = size;
        size += round_up(static_cast<std::int64_t>(bytes), 64);
        return offset;
    }

    void add_place(const StagePlace& source) {
        Place place{source, static_cast<std::int64_t>(size_of(source.dtype)), 0, {blocks_.columns(), 1}};
        if (place.kind == Kind::operand) {
            place.steps = blocks_.steps[places_.size()];
        } else if (place.kind == Kind::term) {
            place.offset = reserve(thread_bytes_, blocks_.size() * place.element_size);
        } else if (place.kind == Kind::kept) {
            place.offset = reserve(kept_bytes_, blocks_.stretches.count() * blocks_.size() * place.element_size);
        } else {
            place.offset = reserve(thread_bytes_, blocks_.bundle_size * place.element_size);
            place.steps = blocks_.oriented({1, 0});
        }
        places_.push_back(place);
    }

    CompiledStage compile(const Stage& stage, std::int64_t largest_block) {
        if (stage.outputs.empty()) return {};
        std::vector<TileOperand> inputs, outputs;
        for (const int place : stage.inputs) inputs.push_back({places_[place].dtype, places_[place].is_scalar});
        for (const int place : stage.outputs) outputs.push_back({places_[place].dtype});
        CompiledStage compiled{BlockMap(stage.program, inputs, outputs, largest_block), stage.inputs};
        compiled.places.insert(compiled.places.end(), stage.outputs.begin(), stage.outputs.end());
        compiled.offset = reserve(thread_bytes_, compiled.map->memory_size());
        return compiled;
    }

    std::byte* memory_of(const Launch& launch, int part) const { return launch.workspace() + part * thread_bytes_; }

    double* totals_of(const Launch& launch, int part, const Reducer& reducer) const {
        return reinterpret_cast<double*>(memory_of(launch, part) + places_[reducer.total].offset);
    }

    std::int64_t groups_in(const Position& bundle) const {
        return std::min(blocks_.bundle_size, blocks_.width - bundle.inner_coordinate(0) * blocks_.bundle_size);
    }

    void start(const Launch& launch, int part) const {
        Strided operands[BlockMap::most_operands];
        for (const Pass& pass : passes_) {
            for (const CompiledStage* stage : {&pass.groups, &pass.elements}) {
                for (std::size_t at = 0; at < stage->places.size(); ++at) {
                    const int index = stage->places[at];
                    operands[at].data = places_[index].kind == Kind::operand ? launch.operand(index) : nullptr;
                }
                if (stage->map) stage->map->start(memory_of(launch, part) + stage->offset, operands);
            }
        }
    }

    void run_bundles(const Launch& launch, int part) const {
        start(launch, part);
        const Range mine = share(blocks_.bundles.count(), part, threads_);
        Position bundle(blocks_.bundles, mine.begin);
        for (std::int64_t left = mine.size(); left > 0; --left, bundle.advance()) {
            for (const Pass& pass : passes_) {
                run_groups(launch, part, bundle, pass.groups);
                run_elements(launch, part, bundle, pass, {0, blocks_.stretches.count()});
            }
        }
    }

    void run_together(const Launch& launch, const Position& bundle, const Pass& pass) const {
        run_groups(launch, 0, bundle, pass.groups);
        if (!pass.elements.map && pass.reducers.empty()) return;
        parallel(threads_, [&](int part) {
            run_elements(launch, part, bundle, pass, share(blocks_.stretches.count(), part, threads_));
        });
        for (const Reducer& reducer : pass.reducers) {
            const auto step = static_cast<std::int64_t>(thread_bytes_ / sizeof(double));
            reducer.merge({totals_of(launch, 1, reducer), threads_ - 1, groups_in(bundle), step},
                          {totals_of(launch, 0, reducer), nullptr});
        }
    }

    void run_groups(const Launch& launch, int part, const Position& bundle, const CompiledStage& stage) const {
        if (!stage.map) return;
        Strided operands[BlockMap::most_operands];
        for (std::size_t at = 0; at < stage.places.size(); ++at) {
            const int index = stage.places[at];
            const Place& place = places_[index];
            operands[at] = place.kind == Kind::operand
                               ? Strided{launch.operand(index) + bundle.offset(index) * place.element_size,
                                         {0, blocks_.group_steps[index]}}
                               : Strided{memory_of(launch, part) + place.offset, {0, 1}};
        }
        stage.map->run(memory_of(launch, part) + stage.offset, operands, {.columns = groups_in(bundle)});
    }

    void run_elements(const Launch& launch, int part, const Position& bundle, const Pass& pass, Range range) const {
        const CompiledStage& stage = pass.elements;
        if (!stage.map && pass.reducers.empty()) return;
        const std::int64_t groups = groups_in(bundle);
        for (const Reducer& reducer : pass.reducers) {
            const double infinity = std::numeric_limits<double>::infinity();
            const double extreme = reducer.kind == Reduction::max ? -infinity : infinity;
            std::fill_n(totals_of(launch, part, reducer), groups, reducer.kind == Reduction::sum ? 0 : extreme);
        }
        std::byte* memory = memory_of(launch, part) + stage.offset;
        if (stage.map) stage.map->forget_inputs(memory);
        Strided operands[BlockMap::most_operands];
        Position stretch(blocks_.stretches, range.begin);
        for (std::int64_t number = range.begin; number < range.end; ++number, stretch.advance()) {
            const std::int64_t done = stretch.inner_coordinate(0) * blocks_.stretch_size;
            const auto [rows, columns] =
                blocks_.oriented({groups, std::min(blocks_.stretch_size, blocks_.length - done)});
            const auto locate = [&](int index) {
                return Strided{address(launch, part, index, bundle, stretch, number), places_[index].steps};
            };
            if (stage.map) {
                std::ranges::transform(stage.places, operands, locate);
                const int position = static_cast<int>(blocks_.steps.size()) - 1;
                stage.map->run(memory, operands,
                               {rows, columns, bundle.offset(position) + stretch.offset(position),
                                blocks_.steps[position].row, blocks_.steps[position].column});
            }
            for (const Reducer& reducer : pass.reducers) {
                const Strided term = locate(reducer.term);
                reducer.reduce({term.data, rows, columns, term.steps.row}, {totals_of(launch, part, reducer), nullptr});
            }
        }
    }

    /// Of a place's part of the block in stretch `number`.
    std::byte* address(const Launch& launch, int part, int index, const Position& bundle, const Position& stretch,
                       std::int64_t number) const {
        const Place& place = places_[index];
        const int owner = shares_stretches_ ? 0 : part;
        switch (place.kind) {
            case Kind::operand:
                return launch.operand(index) + (bundle.offset(index) + stretch.offset(index)) * place.element_size;
            case Kind::term: return memory_of(launch, part) + place.offset;
            case Kind::kept:
                return memory_of(launch, threads_) + owner * kept_bytes_ + place.offset +
                       number * blocks_.size() * place.element_size;
            default: return memory_of(launch, owner) + place.offset;
        }
    }

    Blocks blocks_;
    std::vector<Place> places_;
    std::vector<Pass> passes_;
    std::size_t thread_bytes_ = 0;
    std::size_t kept_bytes_ = 0;
    bool shares_stretches_ = false;
    int threads_ = 1;
};

/// The parts alone do better with a transposed operand, with draws that are not consecutive, and with tiny blocks. In a
/// small problem, their number costs more than any of that.
bool is_worth_fusing(const MapReduce& problem, const Blocks& blocks) {
    const std::int64_t count = blocks.bundles.count() * blocks.stretches.count();
    if (count <= 8 && count * blocks.size() <= 1024) return true;
    const auto walked = std::span(blocks.steps).first(blocks.steps.size() - (problem.program.draws() ? 0 : 1));
    return blocks.size() >= 128 && std::ranges::all_of(walked, [](Steps steps) { return steps.column <= 1; });
}

/// Over columns, the parts were measured to be faster where values are kept from block to block, and where bundles that
/// outgrow the cache take only a piece of each row, which the processor does not fetch ahead.
bool loses_on_columns(const Blocks& blocks, const MapReduceStages& stages) {
    const std::int64_t bundle_elements = blocks.size() * blocks.stretches.count();
    const bool keeps = std::ranges::count(stages.places, Kind::kept, &StagePlace::kind) > 0;
    const bool splits_rows = blocks.width > blocks.bundle_size;
    return !blocks.reduces_rows &&
           ((keeps && bundle_elements > column_block) || (splits_rows && bundle_elements > 32 * column_block));
}

}  // namespace

std::unique_ptr<Plan> prepare_map_reduce(const Problem& problem) {
    if (problem.input_count() + problem.output_count() > BlockMap::most_operands) return nullptr;
    const MapReduce whole(problem);
    for (std::size_t output = 0; output < whole.reduced.size(); ++output) {
        if (whole.reduced[output] != 0 && !whole.schedules[whole.program.results[output]].is_uniform) return nullptr;
    }
    if (auto plan = prepare_product_sum(problem, whole)) return plan;
    const std::vector<TensorInfo> operands = problem.operands();
    Blocks blocks(whole, operands);
    if (!is_worth_fusing(whole, blocks)) return nullptr;

    std::vector<bool> is_dense;
    for (const Steps steps : blocks.steps) is_dense.push_back(steps.column == 1);
    const MapReduceStages stages(whole, operands, is_dense);
    if (loses_on_columns(blocks, stages)) return nullptr;
    for (const StagePass& pass : stages.passes) {
        for (const Stage* stage : {&pass.groups, &pass.elements}) {
            if (stage->inputs.size() + stage->outputs.size() > BlockMap::most_operands) return nullptr;
        }
    }
    return std::make_unique<MapReducePlan>(std::move(blocks), stages, problem.thread_count());
}

}  // namespace tenon::onednn
