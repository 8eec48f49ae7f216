// cpu_reference in f64, with a running bound on rounding error. docs/kit/differential-testing.md states the rules.
#pragma once

#include <tenon/core/observer.hpp>
#include "comparison.hpp"

#include <map>

namespace tenon::differential {

/// While it lives, this thread's ops run on cpu_reference, and each kernel is computed in f64 whatever its dtypes.
/// Every op decomposes into a few kernels, so every op gets its tolerance from the same few rules.
class Oracle : Observer {
public:
    /// What an array on the CPU should hold. One that no kernel has written is exact.
    Estimate estimate(const Array& array) const;

private:
    /// The unrounded value and the bound of each element of a storage.
    struct Shadow {
        std::weak_ptr<Storage> storage;
        std::vector<double> values;
        std::vector<double> bounds;
    };

    void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) override;
    void store(Estimate result, const Array& output);

    std::map<const Storage*, Shadow> shadows_;
    BackendScope backend_{"cpu_reference"};
    ObserverScope scope_{this};
};

}  // namespace tenon::differential
