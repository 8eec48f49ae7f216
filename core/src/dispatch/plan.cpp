#include "plan.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <set>

#include "collectives.hpp"
#include "dispatch/tuning/patience.hpp"
#include "dispatch/tuning/selection.hpp"
#include "lacked/lacked.hpp"
#include "ops/lowering.hpp"
#include "process/log.hpp"

namespace tenon::internal {
namespace {

thread_local const Dispatch* imposed_dispatch = nullptr;

/// A u32 or u64 first becomes the i64 that it is held as.
bool has_only_signed_words(const Signature& signature, const Layouts& outputs) {
    const auto dtypes = dtypes_in(signature, outputs);
    return !dtypes.contains(DType::u32) && !dtypes.contains(DType::u64);
}

}  // namespace

void warn_of_host_fallback(const Op& op, Device device, std::string_view reason) {
    static auto* const mutex = new std::mutex;
    static auto* const warned = new std::set<std::pair<const Op*, std::string>>;
    const std::lock_guard lock(*mutex);
    if (warned->emplace(&op, device.kind()).second) {
        log(TENON_LOG_WARNING, text_of(op.name, " ", reason, " on ", device, ", so it runs on the CPU"));
    }
}

DispatchScope::DispatchScope(const Dispatch& dispatch) : dispatch_(dispatch), outer_(imposed_dispatch) {
    if (&Backend::on(dispatch.backend->device()) != dispatch.backend) backend_.emplace(dispatch.backend->selection());
    imposed_dispatch = &dispatch_;
}

DispatchScope::~DispatchScope() {
    imposed_dispatch = outer_;
}

Dispatch Dispatch::on(const Backend& backend) {
    if (const Dispatch* imposed = imposed_dispatch)
        return {&backend, imposed->flags, imposed->thread_count, imposed->tunes};
    const std::uint32_t flags =
        (tf32_allowed() ? TENON_ALLOW_TF32 : 0) | (deterministic() ? TENON_REQUIRE_DETERMINISM : 0);
    return {&backend, flags, num_threads(), tuning_enabled() && !deterministic()};
}

std::string describe(List<ArrayRef> operands) {
    std::string text;
    for (const ArrayRef operand : operands) {
        if (!text.empty()) text += ", ";
        text += !operand ? "none" : operand->is_immediate() ? "number" : to_string(operand->layout());
    }
    return text;
}

Plan::Plan(const Request& request)
    : device_(request.dispatch.backend->device()), outputs_(request.op.shape_rule(request.signature)) {
    const Op& op = request.op;
    const List<ArrayRef> inputs = request.signature.inputs;
    if (op.is_collective) outputs_.push_back(order_token(device_).layout_ptr());
    adopt_destinations(request);

    bool has_work = op.opaque_output == 0 && outputs_.size() == 1;  // only a kernel knows that output's size
    bool has_empty = false;
    for (const LayoutPtr& output : outputs_) {
        if (output) (output->numel() > 0 ? has_work : has_empty) = true;
    }
    for (const ArrayRef input : inputs) {
        if (input && input->is_immediate() && !op.accepts_immediates) fail("it takes tensors, not plain numbers");
        has_empty |= input && input->numel() == 0;
    }

    const bool may_need_lowering = can_lower(op) && minor_version_of(request.signature, outputs_) > 0;
    const bool is_lacked = can_avoid_lacked_dtypes(op) && needs_lacked_dtype(device_, request.signature, outputs_);
    const bool can_wait = request.dispatch.is_provisional && !may_need_lowering && !is_lacked;
    if (!has_work) {
        action_ = Action::nothing;
    } else if (has_empty && op.empty_rule != nullptr) {
        action_ = Action::empty_rule;
    } else if (!has_empty && (can_wait || choose_kernel(request))) {
        action_ = Action::kernel;
    } else if (op.decompose != nullptr) {
        action_ = Action::decompose;
    } else if (!has_empty && is_lacked && has_only_signed_words(request.signature, outputs_)) {
        action_ = Action::avoid_lacked;
    } else if (!has_empty && may_need_lowering) {
        action_ = Action::lower;
    } else if (!has_empty && !device_.is_cpu()) {
        action_ = Action::run_on_host;
        warn_of_host_fallback(op, device_, "has no kernel");
    } else {
        fail("no kernel on ", device_, " takes ", describe(inputs));
    }
}

bool Plan::has_earned_autotuning() const {
    constexpr std::uint64_t tentative_uses = 5;
    if (!is_tentative_ || has_earned_) return has_earned_;
    const bool has_recurred = ++uses_ > tentative_uses;
    if (have_problems_settled() && has_recurred) has_earned_ = true;
    return has_earned_;
}

void Plan::adopt_destinations(const Request& request) {
    const List<ArrayRef> destinations = request.signature.destinations;
    for (std::size_t at = 0; at < destinations.size(); ++at) {
        if (!destinations[at] || at == request.op.opaque_output) continue;
        const Layout& given = destinations[at]->layout();
        if (at >= outputs_.size() || !outputs_[at]) fail("there is no output for destination ", at);
        if (given.shape() != outputs_[at]->shape() || given.dtype() != outputs_[at]->dtype()) {
            fail("the result is ", *outputs_[at], ", but its destination is ", given);
        }
        if (given.may_overlap()) {
            fail("cannot write to shape ", given.shape(), " with strides ", given.strides(),
                 ", whose elements overlap in memory; clone() it first");
        }
        outputs_[at] = destinations[at]->layout_ptr();
    }
}

bool Plan::choose_kernel(const Request& request) {
    Choice choice = select_kernel(request, outputs_);
    prepared_ = std::move(choice.kernel);
    is_tentative_ = choice.is_tentative;
    if (!prepared_) return false;
    workspace_ = prepared_->workspace();
    const std::size_t at = request.op.opaque_output;
    if (at >= outputs_.size()) return true;
    outputs_[at] = prepared_->opaque_output();
    const List<ArrayRef> destinations = request.signature.destinations;
    if (at < destinations.size() && destinations[at] && (!outputs_[at] || *outputs_[at] != destinations[at]->layout()))
        fail("its opaque output was made for another kernel");
    return true;
}

}  // namespace tenon::internal
