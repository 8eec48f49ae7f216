// Holding each kernel call of a model to the oracle, or to another backend.
#pragma once

#include "testing/verifier.hpp"

#include "../trial.hpp"
#include "activity.hpp"

namespace tenon::check {

/// Adds what it sees to a result. The first call that differs throws KernelFault.
class KernelChecker : public Watched<differential::Verifier> {
public:
    KernelChecker(std::string against, Result& result) : against_(std::move(against)), result_(result) {}

    void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) override;

    void detour(const Op& op, const Call& call, Detour way, const std::function<void()>& take) override;

    /// Whether each op is also compiled alone. A graph compiler sees no eager op, and a wrong part names none.
    bool compiles_each_op = false;

    /// That call, once there is one.
    std::optional<Trial> failure;

private:
    void compile_alone(const Op& op, const Call& call);
    bool checks(const KernelInfo& kernel) const override { return checks_reference_ || Verifier::checks(kernel); }
    std::optional<std::string> judge(const Op& op, const Call& call, const KernelInfo& kernel,
                                     const std::vector<Array>& before, Case& record) override;
    std::string report(const Case& record) override;
    void count(const Op& op, const Case& expected, double share);

    std::string against_;
    bool checks_reference_ = !against_.empty() && current_plugins()[0].name == "cpu_reference";
    Result& result_;
    std::string latest_kernel_;
};

}  // namespace tenon::check
