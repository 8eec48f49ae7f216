#include "device_graphs.hpp"

#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <set>

#include "backends/device_state.hpp"
#include "dispatch/collectives.hpp"
#include "process/log.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t most_captures = 8;

/// Finding a segment's branches takes quadratic time.
constexpr std::size_t longest_segment = 2048;

/// Beyond these, copies cost more than launching the steps singly.
constexpr std::size_t largest_copied = 4 << 20;
constexpr std::size_t most_copied = 8;

/// The first run has left about as much in the pool's cache as the arena will take, in blocks that cannot serve it.
constexpr std::size_t least_arena_to_clear_cache_for = 256 << 20;

/// Ranks would have to capture a collective in the same run, which nothing promises.
bool can_be_captured(const Step& step) {
    return step.kernel() != nullptr && !step.kernel()->is_blocking() && !step.node().op->is_collective;
}

}  // namespace

DeviceGraphs::DeviceGraphs(const Graph& graph, const std::vector<Step>& steps, std::vector<Lifetime> lifetimes,
                           std::size_t eager_bytes)
    : graph_(graph),
      steps_(steps),
      lifetimes_(std::move(lifetimes)),
      eager_bytes_(eager_bytes),
      device_(graph.nodes[0].device()),
      may_share_(graph.buffers.size()) {
    std::vector<bool> is_used(graph.buffers.size()), is_written(graph.buffers.size());
    for (const Step& step : steps) {
        for_each_buffer(step.node(), [&](std::size_t number) { is_used[number] = true; });
        for_each_buffer(step.node().outputs, [&](std::size_t number) { is_written[number] = true; });
    }
    for (std::size_t number = 0; number < graph.buffers.size(); ++number) {
        const GraphBuffer& buffer = graph.buffers[number];
        if (!is_used[number] || buffer.kind == GraphBuffer::Kind::temporary || buffer.stand_in->device() != device_)
            continue;
        slots_.push_back({number, buffer.kind == GraphBuffer::Kind::output, is_written[number]});
        may_share_[number] = slots_.back().is_output && device_.state().has_addresses();
    }
}

bool DeviceGraphs::try_to_run(const Bindings& bindings, Addresses& addresses) {
    const std::lock_guard lock(mutex_);
    if (notice_kept_outputs()) placement_.reset();
    for (Slot& slot : slots_) {
        if (slot.is_output) slot.latest = bindings[slot.number].storage;
    }
    // The first run lets libraries finish their lazy set-up outside a capture, and shows which outputs are kept.
    if (!std::exchange(has_run_, true) || are_kernels_watched()) return false;

    if (!placement_) place();
    const Blocks blocks = take_blocks();
    const Key key = bind(bindings, blocks, addresses);
    std::optional<Addresses> own_addresses;
    for (const Slot& slot : slots_) {
        if (!slot.fixed_place) continue;
        if (!own_addresses) own_addresses = addresses;
        addresses[slot.number] = {slot.fixed_place->own_buffer()};
    }
    Capture* capture = capture_for(key);
    if (capture != nullptr && capture->is_due && capture->graphs.empty()) {
        for (Segment& segment : segments_) capture->graphs.push_back(this->capture(segment, addresses, blocks));
    }
    if (own_addresses) copy_moving(false, *own_addresses);
    launch(capture, addresses, blocks);
    if (own_addresses) copy_moving(true, *own_addresses);
    if (capture == nullptr) give_up_on_what_moves_most();
    return true;
}

bool DeviceGraphs::notice_kept_outputs() {
    bool has_changed = false, was_in_arena = false;
    for (const Slot& slot : slots_) {
        if (!slot.is_output || slot.latest.expired() || !may_share_[slot.number]) continue;
        may_share_[slot.number] = false;
        has_changed = true;
        was_in_arena |= placement_ && placement_->of_buffer(slot.number).block == Placement::arena;
    }
    // A program that keeps one output today may keep another tomorrow, and each would hold a whole arena.
    for (const Slot& slot : slots_) {
        if (was_in_arena && placement_->of_buffer(slot.number).block != Placement::small_outputs)
            may_share_[slot.number] = false;
    }
    return has_changed;
}

void DeviceGraphs::place() {
    placement_.emplace(graph_, lifetimes_, may_share_, eager_bytes_);
    if (placement_->bytes_of(Placement::arena) >= least_arena_to_clear_cache_for) empty_cache(device_);
    kept_blocks_ = {};
    cut_into_segments();
}

void DeviceGraphs::cut_into_segments() {
    std::vector<bool> is_loose(graph_.buffers.size()), waits(steps_.size() + 1);
    for (const Slot& slot : slots_) is_loose[slot.number] = slot.moves && !slot.fixed_place;
    captures_.clear();
    segments_.clear();
    bool can_continue = false;
    for (std::size_t at = 0; at < steps_.size(); ++at) {
        const GraphNode& node = steps_[at].node();
        if (node.op->is_collective) waits[placement_->first_to_wait_for(at)] = true;
        bool can_join = can_be_captured(steps_[at]);
        for_each_buffer(node, [&](std::size_t number) { can_join &= !is_loose[number]; });
        if (!std::exchange(can_continue, can_join) || !can_join || waits[at] ||
            at - segments_.back().first == longest_segment)
            segments_.push_back({at, at, waits[at]});
        ++segments_.back().stop;
    }
}

DeviceGraphs::Blocks DeviceGraphs::take_blocks() {
    Blocks blocks;
    for (std::size_t block = 0; block < blocks.size(); ++block) {
        std::shared_ptr<Storage>& kept = kept_blocks_[block];
        const std::size_t bytes = placement_->bytes_of(static_cast<Placement::Block>(block));
        if (bytes == 0) continue;
        const bool is_free = kept.use_count() == 1;
        if (is_free && memory_poisoning_enabled()) device_.state().pool().poison(kept->own_buffer(), bytes);
        blocks[block] = is_free ? kept : std::make_shared<Storage>(device_, bytes);
        if (keeps_block_[block]) kept = blocks[block];
    }
    return blocks;
}

DeviceGraphs::Key DeviceGraphs::bind(const Bindings& bindings, const Blocks& blocks, Addresses& addresses) const {
    Key key;
    for (const std::shared_ptr<Storage>& block : blocks) key.push_back({block ? block->own_buffer() : nullptr});
    for (std::size_t number = 0; number < addresses.size(); ++number) {
        const auto [block, offset] = placement_->of_buffer(number);
        if (block != Placement::none) addresses[number] = {key[block].buffer, offset};
    }
    for (const Slot& slot : slots_) {
        const auto [block, offset] = placement_->of_buffer(slot.number);
        if (block != Placement::none) {
            bindings[slot.number].storage->materialise_in(blocks[block], offset);
        } else if (slot.is_output) {
            bindings[slot.number].storage->materialise();
            addresses[slot.number] = {bindings[slot.number].storage->own_buffer()};
        }
        key.push_back(block != Placement::none || slot.moves ? Address() : addresses[slot.number]);
    }
    return key;
}

/// Null if there is no room for another. Only the first is made at once, since other addresses may never come again.
DeviceGraphs::Capture* DeviceGraphs::capture_for(const Key& key) {
    const auto found = std::ranges::find(captures_, key, &Capture::key);
    if (found != captures_.end()) {
        captures_.splice(captures_.begin(), captures_, found);
        found->is_due = true;
        return &*found;
    }
    if (captures_.size() == most_captures) return nullptr;
    return &captures_.emplace_front(Capture{key, captures_.empty()});
}

void DeviceGraphs::give_up_on_what_moves_most() {
    std::vector<std::size_t> counts;
    for (std::size_t at = 0; at < captures_.front().key.size(); ++at) {
        std::set<std::pair<void*, std::size_t>> seen;
        for (const Capture& capture : captures_) seen.emplace(capture.key[at].buffer, capture.key[at].offset);
        counts.push_back(seen.size());
    }
    const std::size_t most = std::ranges::max(counts);
    for (std::size_t at = 0; at < counts.size(); ++at)
        (at < keeps_block_.size() ? keeps_block_[at] : slots_[at - keeps_block_.size()].moves) |= counts[at] == most;

    const bool are_few = static_cast<std::size_t>(std::ranges::count_if(slots_, &Slot::moves)) <= most_copied;
    for (Slot& slot : slots_) {
        const std::size_t bytes = graph_.buffers[slot.number].stand_in->bytes();
        const bool is_copied = are_few && slot.moves && bytes <= largest_copied && (slot.is_output || !slot.is_written);
        if (is_copied != (slot.fixed_place != nullptr))
            slot.fixed_place = is_copied ? std::make_shared<Storage>(device_, bytes) : nullptr;
    }
    cut_into_segments();
}

Address DeviceGraphs::workspace_of(std::size_t step, const Blocks& blocks) const {
    const auto [block, offset] = placement_->of_workspace(step);
    return block != Placement::none ? Address{blocks[block]->own_buffer(), offset} : Address();
}

std::shared_ptr<void> DeviceGraphs::capture(Segment& segment, const Addresses& addresses, const Blocks& blocks) const {
    if (segment.stop - segment.first < 2) return nullptr;
    if (segment.waits.empty()) segment.waits = placement_->find_waits(segment.first, segment.stop);
    const DeviceState& device = device_.state();
    void* graph = device.capture(segment.waits, [&](std::size_t at, void* stream) {
        steps_[segment.first + at].launch(addresses, workspace_of(segment.first + at, blocks), stream);
    });
    if (graph != nullptr)
        return {graph, [&device](void* own) { device.capture_extension()->destroy(device.handle(), own); }};
    log(TENON_LOG_WARNING, text_of("a compiled function launches its kernels one by one, because capturing them on ",
                                   device.name(), " failed: ", take_reported_error()));
    return nullptr;
}

void DeviceGraphs::launch(const Capture* capture, const Addresses& addresses, const Blocks& blocks) const {
    const DeviceState& device = device_.state();
    bool has_forked = false;
    const auto join = [&] {
        if (std::exchange(has_forked, false)) join_second_stream(device_);
    };
    for (std::size_t at = 0; at < segments_.size(); ++at) {
        const Segment& segment = segments_[at];
        if (segment.waits_for_collectives) join();
        if (capture != nullptr && at < capture->graphs.size() && capture->graphs[at]) {
            check_status(
                device.capture_extension()->launch(device.handle(), capture->graphs[at].get(), device.stream()),
                device.name());
            continue;
        }
        for (std::size_t number = segment.first; number < segment.stop; ++number) {
            const Step& step = steps_[number];
            const bool is_collective = step.node().op->is_collective;
            const bool goes_aside = is_collective && step.kernel() != nullptr && !step.kernel()->is_blocking();
            if (is_collective && !goes_aside) join();
            void* stream = goes_aside ? fork_second_stream(device_) : nullptr;
            has_forked |= stream != nullptr;
            step.kernel() != nullptr ? step.launch(addresses, workspace_of(number, blocks), stream)
                                     : step.execute(addresses);
        }
    }
    join();
}

void DeviceGraphs::copy_moving(bool outputs, const Addresses& own_addresses) const {
    for (const Slot& slot : slots_) {
        if (!slot.fixed_place || slot.is_output != outputs) continue;
        const std::size_t bytes = slot.fixed_place->bytes();
        const auto [buffer, offset] = own_addresses[slot.number];
        const LayoutPtr layout =
            bytes % 4 == 0 ? Layout::contiguous(DType::i32, bytes / 4) : Layout::contiguous(DType::u8, bytes);
        const Array own(alias_of(device_, buffer, offset + bytes), layout, offset), fixed(slot.fixed_place, layout);
        outputs ? base::copy(fixed, own) : base::copy(own, fixed);
    }
}

}  // namespace tenon::internal
