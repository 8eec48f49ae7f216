// Connectionist temporal classification. A target of L labels has 2 L + 1 states, with blanks around the labels. Each
// step of time is one map over the states of all samples, and lengths only mask it, so that no shape depends on them.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// States that nothing reaches, at each end of a row, so that every state has two neighbours on either side.
constexpr std::int64_t margin = 2;

/// One for each of `count` samples, as i64 on `device`.
Tensor checked_lengths(const char* role, const Tensor& given, std::int64_t count, std::int64_t most, Device device) {
    if (kind_of(given.dtype()) != 1 || given.dim() > 1 || given.numel() != count)
        fail("the ", role, " must be ", count, " integers, but are ", given.array().layout());
    const Tensor lengths = given.to(DType::i64).reshape(count);
    if (can_read_at_once(lengths)) {
        for (const std::int64_t length : lengths.to_vector<std::int64_t>()) {
            if (length < 0 || length > most) fail("the ", role, " must be in [0, ", most, "], but one is ", length);
        }
        return lengths.to(device);
    }
    // Where reading the values would wait for them, looking each one up reports a bad one when it runs.
    return index_select(arange(most + 1, {.device = device}), 0, lengths.to(device));
}

/// A row for each of the targets that lie end to end. What follows a target in its row is arbitrary.
Tensor in_rows(const Tensor& targets, const Tensor& lengths) {
    const auto sizes = stack({sum(lengths), max(lengths)}).to_vector<std::int64_t>();
    if (sizes[0] != targets.numel())
        fail("the target lengths add up to ", sizes[0], ", but the targets are ", targets.shape());
    const Tensor places = (cumsum(lengths, 0) - lengths).unsqueeze(1) + arange(sizes[1], {.device = targets.device()});
    return targets[minimum(places, sizes[0] - 1)];
}

/// The slices of a tensor along axis 0. They share one layout, which makes them cheap to take and to look plans up by.
class Rows {
public:
    explicit Rows(const Tensor& all)
        : first_(all.select(0, 0).array()), step_(all.strides()[0] * size_of(all.dtype())) {}

    Array operator[](std::int64_t row) const {
        return {first_.storage(), first_.layout_ptr(), first_.offset() + row * step_};
    }

private:
    Array first_;
    std::size_t step_;
};

/// The log-probabilities of the paths from the state `origin` to each state, `[T + 1, N, margin + states + margin]`.
/// Forwards, row t + 1 has those that end in step t. Backwards, row t has those that begin in it. A sample stands still
/// in the steps that it does not have. `may_skip` says where a path may come from two states before.
Tensor paths(const Tensor& emissions, const Tensor& may_skip, const Tensor& has_step, const Operand& origin,
             bool is_forwards) {
    const NoGrad no_grad;
    const std::int64_t steps = emissions.size(0), states = emissions.size(2), way = is_forwards ? 1 : -1;
    const Tensor table = full({steps + 1, emissions.size(1), states + 2 * margin}, -INFINITY,
                              {.dtype = emissions.dtype(), .device = emissions.device()});
    const Tensor own = table.narrow(2, margin, states), near = table.narrow(2, margin - way, states);
    const Tensor far = table.narrow(2, margin - 2 * way, states);
    const Tensor skips = may_skip.narrow(1, is_forwards ? 0 : margin, states);
    const auto advance = [](Value stay, Value move, Value jump, Value can_jump, Value emission, Value is_live) {
        const Value skip = where(can_jump.as(DType::boolean), jump, -INFINITY);
        const Value larger = maximum(stay, move), top = maximum(larger, skip);
        const Value others = exp(minimum(stay, move) - top) + exp(minimum(larger, skip) - top);
        return where(is_live.as(DType::boolean), where(top == -INFINITY, top, top + log1p(others)) + emission, stay);
    };
    const Rows stays(own), moves(near), jumps(far), emitted(emissions), is_live(has_step);
    std::int64_t row = is_forwards ? 0 : steps;
    map_elements(DType::i64, {arange(states, {.device = table.device()}), origin.tensor()},
                 [](Value state, Value first) { return where(state == first, 0, Value(-INFINITY).as(DType::f32)); },
                 {stays[row]});
    for (std::int64_t count = 0; count < steps; ++count, row += way) {
        const std::int64_t step = is_forwards ? row : row - 1;
        map_elements(table.dtype(), {stays[row], moves[row], jumps[row], skips, emitted[step], is_live[step]}, advance,
                     {stays[row + way]});
    }
    return table;
}

/// Each sample's loss, from the log-probability of each state in each step. `last` is its last state, `[N, 1]`.
Tensor path_losses(const Tensor& emissions, const Tensor& may_skip, const Tensor& has_step, const Tensor& last,
                   bool zero_infinity) {
    const Tensor alpha = paths(emissions, may_skip, has_step, 0, true), ends = alpha.select(0, -1);
    const Tensor totals = logaddexp(gather(ends.slice(1, margin), 1, last), gather(ends.slice(1, margin - 1), 1, last));
    const Tensor losses = zero_infinity ? where(totals == -INFINITY, 0, -totals) : -totals;
    const auto rule = [zero_infinity](const Saved& saved, const Tensor& grad) {
        const Tensor emitted = saved[0], total = saved[5];
        const Tensor counts = zero_infinity ? saved[2] & (total != -INFINITY) : saved[2];
        const auto inner = [&](const Tensor& table, std::int64_t first_row) {
            return table.narrow(0, first_row, emitted.size(0)).narrow(2, margin, emitted.size(2));
        };
        const Tensor beta = paths(emitted, saved[1], saved[2], saved[3], false);
        // The share of the paths that pass through each state. Both halves of a path hold the state's own emission.
        const auto share = [](Value before, Value after, Value own, Value all, Value is_live, Value scale) {
            return where(is_live.as(DType::boolean) & (own != -INFINITY), -scale * exp(before + after - own - all), 0);
        };
        return Grads{Tensor(map_elements(
            emitted.dtype(), {inner(saved[4], 1), inner(beta, 0), emitted, total, counts, grad}, share)[0])};
    };
    return record(losses,
                  {.name = "ctc_loss",
                   .inputs = {emissions},
                   .saved = {emissions, may_skip, has_step, last, alpha, totals},
                   .once_differentiable = true},
                  rule)
        .squeeze(1);
}

Tensor batch_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                  const Tensor& target_lengths, const CTCLossOptions& options) {
    const std::int64_t steps = log_probs.size(0), count = log_probs.size(1), blank = options.blank;
    const Device device = log_probs.device();
    if (blank < 0 || blank >= log_probs.size(2)) fail("blank is ", blank, " for ", log_probs.size(2), " classes");
    if (targets.dim() != 1 && (targets.dim() != 2 || targets.size(0) != count))
        fail("the targets must be a vector or have ", count, " rows, but are ", targets.shape());
    const Tensor durations = checked_lengths("input lengths", input_lengths, count, steps, device);
    const Tensor lengths = checked_lengths("target lengths", target_lengths, count, targets.size(-1), device);
    Tensor rows = targets.to(device).to(DType::i64);
    if (rows.dim() == 1) rows = in_rows(rows, lengths);

    const std::int64_t states = 2 * rows.size(1) + 1;
    const Tensor padded = full({count, states + 2 * margin}, blank, {.device = device});
    const Tensor labels = padded.narrow(1, margin, states);
    map_elements(DType::i64,
                 {arange(rows.size(1), {.device = device}), lengths.unsqueeze(1), rows, Array::immediate(blank)},
                 [](Value place, Value length, Value label, Value none) { return where(place < length, label, none); },
                 {labels.slice(1, 1, states, 2)});
    const Tensor may_skip = padded.slice(1, margin) != padded.slice(1, 0, -margin);
    const Tensor has_step = (arange(steps, {.device = device}).unsqueeze(1) < durations).unsqueeze(2);
    const Tensor emissions = widened(take_along(log_probs, labels.expand({steps, count, states}), {2}));

    const Tensor losses = path_losses(emissions, may_skip, has_step, 2 * lengths.unsqueeze(1), options.zero_infinity);
    if (options.reduction == Reduction::none) return losses;
    return options.reduction == Reduction::sum ? sum(losses) : mean(losses / maximum(lengths, 1));
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CTCLossOptions& options) {
    require_floating("ctc_loss", log_probs, "log_probs");
    return named("ctc_loss", [&] {
        if (log_probs.dim() < 2 || log_probs.dim() > 3 || log_probs.numel() == 0)
            fail("log_probs must be [T, N, C] or [T, C] and not empty, but are ", log_probs.shape());
        const bool is_single = log_probs.dim() == 2;
        const Tensor loss = batch_loss(is_single ? log_probs.unsqueeze(1) : log_probs,
                                       is_single && targets.dim() == 1 ? targets.unsqueeze(0) : targets, input_lengths,
                                       target_lengths, options);
        return (is_single ? loss.reshape({}) : loss).to(autocast_up(log_probs.dtype()));
    });
}

}  // namespace tenon
