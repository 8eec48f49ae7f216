#include "epilogue.hpp"

#include <cmath>

namespace tenon::cudnn {
namespace {

void require_faithful_relu(const Problem& problem, const Plan& plan) {
    // In every floating dtype, the first bytes make NaN, and the second a number whose square overflows.
    require(std::isnan(first_result(problem, plan, 0xff)), "the library's relu loses NaN");
    require(std::isinf(first_result(problem, plan, 0x7b)), "the library's relu clips infinity");
}

}  // namespace

std::unique_ptr<Plan> fastest_fusion(const Fusion& fusion, int limit, const Propose& propose, const Judge& is_right) {
    if (!fusion.has_relu) return fastest(fusion.whole, limit, propose, is_right);
    // The first proposal is tried first, so that a library that fails costs no timing.
    const Candidates first = propose(1, 0);
    require(!first.empty(), "the library has no suitable algorithm");
    require_faithful_relu(fusion.whole, *first[0].plan);
    std::unique_ptr<Plan> plan = fastest(fusion.whole, limit, propose, is_right);
    if (limit > 1 || is_right) require_faithful_relu(fusion.whole, *plan);
    return plan;
}

}  // namespace tenon::cudnn
