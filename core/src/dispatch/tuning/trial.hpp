// Running rival implementations of one call on scratch data, to see which are right and which is fastest.
#pragma once

#include <optional>

#include "dispatch/plan.hpp"

namespace tenon::internal {

class Trial {
public:
    /// Kernels that together do what the call asks.
    class Candidate {
    public:
        void add(const Prepared& kernel, const Call& call);

    private:
        friend class Trial;

        struct Step {
            const Prepared* kernel;
            std::vector<Array> operands;
            std::size_t input_count;
        };

        std::vector<Step> steps_;
    };

    /// Makes operands like the request's. With `is_exact`, their values are so coarse that products and sums do not
    /// round, as a step function of the result needs.
    Trial(const Request& request, const Layouts& outputs, bool is_exact);

    /// The call on the scratch operands.
    Call call() const;

    /// Memory that no recording or observer knows of.
    Array allocate(const LayoutPtr& layout) const;

    /// A sample of each output.
    using Samples = std::vector<std::vector<double>>;

    /// Runs a candidate once.
    Samples results_of(const Candidate& candidate) const;

    /// What `op` gives in f64 on the CPU, by kernels that come with Tenon. That is slow, and none of them is a
    /// candidate.
    Samples true_results(const Op& op) const;

    /// How two candidates' results differ by more than rounding, if they do.
    std::optional<std::string> find_difference(const Samples& actual, const Samples& expected) const;

    /// Each candidate's best time, in seconds.
    std::vector<double> time(const std::vector<const Candidate*>& candidates) const;

private:
    class Runner;

    void fill(const Array& array, std::size_t seed) const;
    void reset_outputs() const;
    Samples sample_outputs() const;

    Device device_;
    Attributes attributes_;
    Aliases aliases_;
    std::vector<Array> operands_;
    std::vector<ArrayRef> references_;
    std::size_t input_count_;
    bool is_exact_;
    double tolerance_ = 0;
};

}  // namespace tenon::internal
