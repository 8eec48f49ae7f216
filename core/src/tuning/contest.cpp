#include "contest.hpp"

#include <tenon/core/error.hpp>
#include "../core_ops.hpp"

#include "../execute.hpp"
#include "../log.hpp"
#include "../overlap.hpp"
#include "../region.hpp"
#include "trial.hpp"

namespace tenon::internal {
namespace {

/// A rival must take less than this share of the default's time, so that noise alone changes no choice.
constexpr double winning_share = 0.97;

class Contest {
public:
    Contest(const Request& request, const Layouts& outputs, const std::vector<std::unique_ptr<Prepared>>& kernels)
        : request_(request), kernels_(kernels), trial_(request, outputs, &request.op == &base::region_op) {}

    std::optional<std::size_t> winner() {
        if (!enter_all()) return std::nullopt;

        // Trials in other threads would spoil the times.
        static auto* const mutex = new std::mutex;
        const std::lock_guard lock(*mutex);
        std::vector<std::vector<double>> expected;
        try {
            expected = trial_.results_of(contenders_[0]);
        } catch (const Error&) {
            return std::nullopt;
        }
        std::vector<std::size_t> right{0};
        std::vector<const Trial::Contender*> finalists{contenders_.data()};
        for (std::size_t at = 1; at < contenders_.size(); ++at) {
            if (!agrees(at, expected)) continue;
            right.push_back(at);
            finalists.push_back(&contenders_[at]);
        }
        if (right.size() == 1) return 0;

        std::vector<double> seconds = trial_.time(finalists);
        std::string report = text_of("timed ", problem(), ":");
        for (std::size_t at = 0; at < right.size(); ++at)
            report += text_of(" ", name(right[at]), " ", seconds[at] * 1e6, " us;");
        log(TENON_LOG_DEBUG, report);
        // A region also saves memory, so it only has to keep up with its parts.
        if (kernels_[0]) seconds[0] *= winning_share;
        return right[std::ranges::min_element(seconds) - seconds.begin()];
    }

private:
    std::string name(std::size_t at) const { return contender_name(kernels_[at].get()); }

    std::string problem() const {
        return text_of(title_of(request_.op, request_.signature.attributes), "(", describe(request_.signature.inputs),
                       ")");
    }

    /// Returns false if a part of a region has no kernel.
    bool enter_all() {
        std::vector<const Prepared*> all;
        bool is_whole = true;
        for (const auto& kernel : kernels_) {
            Trial::Contender& contender = contenders_.emplace_back();
            if (kernel) {
                contender.add(*all.emplace_back(kernel.get()), trial_.call());
                continue;
            }
            const auto enter_part = [&](const Op& op, const Call& call) {
                const Signature signature{call.inputs, call.attributes, call.outputs};
                const Plan& plan = *parts_.emplace_back(
                    find_plan({op, request_.dispatch, signature, find_overlaps(op, signature).aliases}));
                is_whole &= plan.action() == Plan::Action::kernel;
                if (is_whole) contender.add(*all.emplace_back(&plan.prepared()), call);
            };
            for_each_step(trial_.call(), [&](const LayoutPtr& layout) { return trial_.allocate(layout); }, enter_part);
        }
        if (is_whole) load_all(all);
        return is_whole;
    }

    bool agrees(std::size_t at, const std::vector<std::vector<double>>& expected) const {
        std::optional<std::string> difference;
        try {
            difference = trial_.find_difference(trial_.results_of(contenders_[at]), expected);
        } catch (const OutOfMemory&) {
            throw;
        } catch (const Error& error) {
            difference = error.what();
        }
        if (difference) {
            log(TENON_LOG_WARNING, text_of("kernel ", name(at), " is not used for ", problem(),
                                           ", because it disagrees with ", name(0), ": ", *difference));
        }
        return !difference;
    }

    const Request& request_;
    const std::vector<std::unique_ptr<Prepared>>& kernels_;
    Trial trial_;
    std::vector<Trial::Contender> contenders_;
    std::vector<std::shared_ptr<const Plan>> parts_;
};

}  // namespace

std::string contender_name(const Prepared* kernel) {
    return kernel != nullptr ? kernel->kernel().name() : "parts";
}

std::optional<std::size_t> hold_contest(const Request& request, const Layouts& outputs,
                                        const std::vector<std::unique_ptr<Prepared>>& kernels) {
    // A fault in earlier work belongs to the caller, and not to a contender.
    synchronize(request.dispatch.backend->device());
    try {
        return Contest(request, outputs, kernels).winner();
    } catch (const OutOfMemory&) {
        return std::nullopt;
    }
}

}  // namespace tenon::internal
