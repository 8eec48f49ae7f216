// The frame of the kernels on LAPACK. Each matrix is copied to its thread's part of the workspace, which LAPACK may
// overwrite, so operands can have any strides. Threads share out a batch, or work together on a large matrix.
#pragma once

#include <cmath>

#include "lapack.hpp"
#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "simd/block_copy.hpp"

namespace tenon::onednn {

/// One item of the batch, in each of the inputs and then the outputs. A vector is one row, and a number one element.
struct Part {
    template <class T>
    void load(T* to, Steps to_steps) const {
        copy(to, to_steps, data, steps, rows, columns);
    }

    template <class T>
    void store(const T* from, Steps from_steps = {0, 1}) const {
        copy(data, steps, from, from_steps, rows, columns);
    }

    template <class T>
    void fill(T value) const {
        store(&value, {0, 0});
    }

    std::byte* data;
    std::int64_t rows;
    std::int64_t columns;
    Steps steps;
    CopyBlock copy;
};

class MatrixPlan : public Plan {
public:
    /// `passes` times the product of the sides and the shorter side is about the number of operations on a matrix.
    MatrixPlan(const Problem& problem, double passes);

    std::size_t workspace_size() const final { return parts_ * scratch_bytes_; }
    void run(const Launch& launch) const final;

protected:
    virtual void run_matrix(const Part* operands, std::byte* scratch) const = 0;

    /// A place for `count` elements in each thread's scratch memory.
    template <class T>
    struct Slot {
        std::size_t offset = 0;
        T* in(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + offset); }
    };

    template <class T>
    Slot<T> reserve(std::int64_t count) {
        return {std::exchange(scratch_bytes_, scratch_bytes_ + (count * sizeof(T) + 63) / 64 * 64)};
    }

    std::size_t operand_count() const { return operands_.size(); }
    const Part& operand(int index) const { return operands_[index]; }

    /// Of the first input.
    lapack::Int rows_;
    lapack::Int columns_;

private:
    std::vector<Part> operands_;
    /// With strides in bytes.
    Loop batch_;
    int parts_ = 1;
    int library_threads_ = 1;
    /// Rounding must not depend on the load of the machine.
    bool is_repeatable_;
    std::size_t scratch_bytes_ = 0;
};

/// Whether all of `count` numbers are finite. LAPACK may loop for ever on others.
template <class T>
bool are_finite(const T* numbers, std::int64_t count) {
    T total = 0;
#pragma omp simd reduction(+ : total)
    for (std::int64_t at = 0; at < count; ++at) total += numbers[at] * 0;
    return total == 0;
}

/// Whether each matrix has few enough elements for LAPACK's integers, which also count its work arrays.
bool fits_lapack(const Problem& problem);

template <template <class> class ConcretePlan>
std::unique_ptr<Plan> prepare_for_dtype(const Problem& problem) {
    if (!fits_lapack(problem)) return nullptr;
    const bool is_single = problem.input(0).dtype == DType::f32;
    return is_single ? prepare_as<ConcretePlan<float>>(problem) : prepare_as<ConcretePlan<double>>(problem);
}

}  // namespace tenon::onednn
