// Nocedal and Wright's search: go further until an interval must hold a good point, and then narrow that interval.
#include "line_search.hpp"

#include <cmath>

namespace tenon::internal {
namespace {

/// Where the cubic with the losses and slopes of both points has its minimum, within [least, most].
double cubic_minimum(const Probe& a, const Probe& b, double least, double most) {
    if (a.distance > b.distance) return cubic_minimum(b, a, least, most);
    const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.distance - b.distance);
    const double root = std::sqrt(bend * bend - a.slope * b.slope);
    const double place =
        b.distance - (b.distance - a.distance) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root));
    return std::isnan(place) ? (least + most) / 2 : std::min(std::max(place, least), most);
}

class Search {
public:
    Search(const std::function<Probe(double)>& probe, const Probe& start, SearchLimits limits)
        : probe_(probe), start_(start), limits_(limits) {}

    Probe widen(double distance) {
        Probe last = start_, next = probe_(distance);
        for (; probes_ < limits_.probes; ++probes_) {
            if (!falls_enough(next) || (probes_ > 1 && next.loss >= last.loss)) return narrow(last, next);
            if (is_flat_enough(next)) return next;
            if (next.slope >= 0) return narrow(last, next);
            const double least = next.distance + 0.01 * (next.distance - last.distance);
            distance = cubic_minimum(last, next, least, 10 * next.distance);
            last = std::exchange(next, probe_(distance));
        }
        return next.loss < start_.loss ? next : start_;
    }

private:
    /// Never true of NaN, so a search turns back from where the loss has no value.
    bool falls_enough(const Probe& point) const {
        return point.loss <= start_.loss + 1e-4 * point.distance * start_.slope;
    }
    bool is_flat_enough(const Probe& point) const { return std::abs(point.slope) <= -0.9 * start_.slope; }

    Probe narrow(Probe best, Probe other) {
        if (other.loss < best.loss) std::swap(best, other);
        bool was_near_end = false;
        for (; probes_ < limits_.probes && std::abs(best.distance - other.distance) >= limits_.width; ++probes_) {
            const double least = std::min(best.distance, other.distance),
                         most = std::max(best.distance, other.distance);
            double distance = cubic_minimum(best, other, least, most);

            // A point near an end hardly narrows the interval, so the second in a row is moved inwards.
            const double margin = 0.1 * (most - least);
            const bool is_near_end = std::min(most - distance, distance - least) < margin;
            const bool moves = is_near_end && (was_near_end || distance >= most || distance <= least);
            if (moves) distance = most - distance < distance - least ? most - margin : least + margin;
            was_near_end = is_near_end && !moves;

            const Probe next = probe_(distance);
            if (!falls_enough(next) || next.loss >= best.loss) {
                other = next;
                if (other.loss < best.loss) std::swap(best, other);
                continue;
            }
            if (is_flat_enough(next)) return next;
            if (next.slope * (other.distance - best.distance) >= 0) other = best;
            best = next;
        }
        return best;
    }

    const std::function<Probe(double)>& probe_;
    const Probe& start_;
    SearchLimits limits_;
    std::int64_t probes_ = 0;
};

}  // namespace

Probe strong_wolfe_search(const std::function<Probe(double)>& probe, const Probe& start, double distance,
                          SearchLimits limits) {
    return Search(probe, start, limits).widen(distance);
}

}  // namespace tenon::internal
