#include "autotune.hpp"

#include <tenon/core/error.hpp>
#include <tenon/plugin/autotune.hpp>
#include "ops/core_ops.hpp"

#include "array/recorder.hpp"
#include "dispatch/execute.hpp"
#include "dispatch/overlap.hpp"
#include "ops/region.hpp"
#include "process/log.hpp"
#include "trial.hpp"

namespace tenon::internal {
namespace {

class Autotuner {
public:
    Autotuner(const Request& request, const Layouts& outputs, const std::vector<std::unique_ptr<Prepared>>& kernels)
        : request_(request), kernels_(kernels), trial_(request, outputs, &request.op == &base::region_op) {}

    std::optional<std::size_t> winner() {
        if (!enter_all()) return std::nullopt;

        // Trials in other threads would spoil the times.
        static auto* const mutex = new std::recursive_mutex;
        const std::lock_guard lock(*mutex);
        const std::vector<std::size_t> right = find_right();
        if (right.size() <= 1) return right.empty() ? std::nullopt : std::optional(right[0]);
        std::vector<const Trial::Candidate*> finalists;
        for (const std::size_t at : right) finalists.push_back(&candidates_[at]);
        std::vector<double> seconds = trial_.time(finalists);
        std::string report = text_of("timed ", problem(), ":");
        for (std::size_t at = 0; at < right.size(); ++at)
            report += text_of(" ", name(right[at]), " ", seconds[at] * 1e6, " us;");
        log(TENON_LOG_DEBUG, report);
        // A region also saves memory, so it only has to keep up with its parts. An accelerator runs a bare product
        // about a tenth faster in a short trial than in a model, and a region no faster.
        const double flattery = request_.dispatch.backend->device().is_cpu() ? 1 : 1.1;
        if (!kernels_[right[0]]) seconds[0] *= flattery / plugin::winning_share;
        return right[plugin::fastest_right(seconds).value_or(0)];
    }

private:
    std::string name(std::size_t at) const { return candidate_name(kernels_[at].get()); }

    std::string problem() const {
        return text_of(title_of(request_.op, request_.signature.attributes), "(", describe(request_.signature.inputs),
                       ")");
    }

    /// Returns false if a part of a region has no kernel.
    bool enter_all() {
        std::vector<const Prepared*> all;
        bool is_whole = true;
        for (const auto& kernel : kernels_) {
            Trial::Candidate& candidate = candidates_.emplace_back();
            if (kernel) {
                candidate.add(*all.emplace_back(kernel.get()), trial_.call());
                continue;
            }
            const auto enter_part = [&](const Op& op, const Call& call) {
                const Signature signature{call.inputs, call.attributes, call.outputs};
                const Plan& plan = *parts_.emplace_back(
                    find_plan({op, request_.dispatch, signature, find_overlaps(op, signature).aliases}));
                is_whole &= plan.action() == Plan::Action::kernel;
                if (is_whole) candidate.add(*all.emplace_back(&plan.prepared()), call);
            };
            for_each_step(trial_.call(), [&](const LayoutPtr& layout) { return trial_.allocate(layout); }, enter_part);
        }
        if (is_whole) load_all(all);
        return is_whole;
    }

    /// Kernels that all agree are taken to be right. Otherwise the truth decides: for a region that is its parts, which
    /// have been judged one by one.
    std::vector<std::size_t> find_right() const {
        std::vector<Trial::Samples> results(candidates_.size());
        std::vector<std::optional<std::string>> faults(candidates_.size());
        for (std::size_t at = 0; at < candidates_.size(); ++at) {
            try {
                results[at] = trial_.results_of(candidates_[at]);
            } catch (const OutOfMemory&) {
                throw;
            } catch (const Error& error) {
                if (at == 0) return {};
                faults[at] = error.what();
            }
        }
        bool is_disputed = false;
        for (std::size_t at = 1; at < results.size(); ++at)
            is_disputed |= !faults[at] && trial_.find_difference(results[at], results[0]);
        const Trial::Samples expected = is_disputed && kernels_[0] ? trial_.true_results(request_.op) : results[0];

        std::vector<std::size_t> right;
        for (std::size_t at = 0; at < results.size(); ++at) {
            if (!faults[at]) faults[at] = trial_.find_difference(results[at], expected);
            if (!faults[at]) right.push_back(at);
        }
        for (std::size_t at = 0; at < results.size(); ++at) {
            if (!faults[at]) continue;
            log(TENON_LOG_WARNING,
                text_of("kernel ", name(at), right.empty() ? " is inaccurate for " : " is not used for ", problem(),
                        right.empty() ? ", as all others are: " : ", because it disagrees with the reference: ",
                        *faults[at]));
        }
        return right;
    }

    const Request& request_;
    const std::vector<std::unique_ptr<Prepared>>& kernels_;
    Trial trial_;
    std::vector<Trial::Candidate> candidates_;
    std::vector<std::shared_ptr<const Plan>> parts_;
};

}  // namespace

std::string candidate_name(const Prepared* kernel) {
    return kernel != nullptr ? kernel->kernel().name() : "parts";
}

std::optional<std::size_t> autotune(const Request& request, const Layouts& outputs,
                                    const std::vector<std::unique_ptr<Prepared>>& kernels) {
    const Recorder::Pause for_real;
    // A fault in earlier work belongs to the caller, and not to a candidate.
    synchronize(request.dispatch.backend->device());
    try {
        return Autotuner(request, outputs, kernels).winner();
    } catch (const OutOfMemory&) {
        return std::nullopt;
    }
}

}  // namespace tenon::internal
