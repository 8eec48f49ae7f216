// What has been decided for one op on operands of given layouts.
#pragma once

#include "prepared.hpp"

namespace tenon::internal {

class Plan : public std::enable_shared_from_this<Plan> {
public:
    enum class Action { nothing, kernel, empty_rule, decompose, lower, avoid_lacked, run_on_host };

    /// Applies the shape rule, and chooses among the backend's kernels.
    explicit Plan(const Request& request);

    Action action() const { return action_; }
    const Layouts& outputs() const { return outputs_; }

    Device device() const { return device_; }

    /// For Action::kernel, unless the request was provisional.
    const Prepared& prepared() const { return *prepared_; }

    /// Null if none is needed.
    const LayoutPtr& workspace() const { return workspace_; }

    /// Whether its kernel stands in for the winner of a trial.
    bool is_tentative() const { return is_tentative_; }

    /// Counts a use, and says whether the autotuning that was postponed is by now worth its cost. It then stays so.
    bool has_earned_autotuning() const;

private:
    void adopt_destinations(const Request& request);
    bool choose_kernel(const Request& request);

    Device device_;
    Action action_ = Action::nothing;
    Layouts outputs_;
    std::unique_ptr<Prepared> prepared_;
    LayoutPtr workspace_;
    bool is_tentative_ = false;
    mutable std::atomic<std::uint64_t> uses_ = 0;
    mutable std::atomic<bool> has_earned_ = false;
};

/// The plan for `request`, from a bounded cache that all threads share.
std::shared_ptr<const Plan> find_plan(const Request& request);

/// Says once for each op and kind of device that it runs on the host, and why.
void warn_of_host_fallback(const Op& op, Device device, std::string_view reason);

/// "f32[2, 3], i64[2]".
std::string describe(List<ArrayRef> operands);

}  // namespace tenon::internal
