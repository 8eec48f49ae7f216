// `qr`, `eigh` and `svd`, the last two by LAPACK's divide and conquer. Their reductions are half bound by memory.
#include <limits>

#include "matrix_plan.hpp"

namespace tenon::onednn {
namespace {

using lapack::Int;

/// Asks a routine for the size of its work array.
constexpr Int query = -1;

/// The answer comes as a real number, which f32 may have rounded down.
Int work_size(double answer) {
    return static_cast<Int>(std::min<double>(answer * (1 + 0x1p-20) + 1, std::numeric_limits<Int>::max()));
}

void require_success(Int info) {
    if (info != 0) throw std::runtime_error("LAPACK did not converge, with the code " + std::to_string(info));
}

template <class T>
void negate(T* numbers, std::int64_t count, std::int64_t step = 1) {
    for (std::int64_t at = 0; at < count; ++at) numbers[at * step] = -numbers[at * step];
}

/// Whether the first element with 0.9 of the largest magnitude is negative.
template <class T>
bool has_wrong_sign(const T* vector, std::int64_t count, std::int64_t step = 1) {
    T largest = 0;
    for (std::int64_t at = 0; at < count; ++at) largest = std::max(largest, std::fabs(vector[at * step]));
    while (std::fabs(*vector) < T(0.9) * largest) vector += step;
    return *vector < 0;
}

template <class T>
void fill_with_nan(const Part* outputs, std::size_t count) {
    for (std::size_t at = 0; at < count; ++at) outputs[at].fill<T>(NAN);
}

template <class T>
class QRPlan : public MatrixPlan {
public:
    explicit QRPlan(const Problem& problem)
        : MatrixPlan(problem, 4),
          steps_(std::min(rows_, columns_)),
          inner_(operand(1).rows),
          a_(reserve<T>(rows_ * std::max(columns_, inner_))),
          r_(reserve<T>(inner_ * columns_)),
          tau_(reserve<T>(steps_)) {
        T sizes[2] = {};
        Int info = 0;
        lapack::geqrf<T>(rows_, columns_, nullptr, rows_, nullptr, &sizes[0], query, info);
        lapack::orgqr<T>(rows_, inner_, steps_, nullptr, rows_, nullptr, &sizes[1], query, info);
        work_size_ = work_size(std::max(sizes[0], sizes[1]));
        work_ = reserve<T>(work_size_);
    }

private:
    void run_matrix(const Part* operands, std::byte* scratch) const override {
        T *a = a_.in(scratch), *r = r_.in(scratch);
        operands[0].load(a, {1, rows_});
        if (!are_finite(a, rows_ * columns_)) return fill_with_nan<T>(operands + 1, operand_count() - 1);
        Int info = 0;
        lapack::geqrf<T>(rows_, columns_, a, rows_, tau_.in(scratch), work_.in(scratch), work_size_, info);
        for (Int column = 0; column < columns_; ++column) {
            const Int filled = std::min(column + 1, inner_);
            std::fill_n(std::copy_n(a + column * rows_, filled, r + column * inner_), inner_ - filled, 0);
        }
        const bool has_q = operand_count() > 2;
        if (has_q)
            lapack::orgqr<T>(rows_, inner_, steps_, a, rows_, tau_.in(scratch), work_.in(scratch), work_size_, info);
        for (Int at = 0; at < steps_; ++at) {
            if (r[at * (inner_ + 1)] >= 0) continue;
            negate(r + at * (inner_ + 1), columns_ - at, inner_);
            negate(a + at * rows_, rows_);
        }
        operands[1].store(r, {1, inner_});
        if (has_q) operands[2].store(a, {1, rows_});
    }

    Int steps_;
    /// The rows of R.
    Int inner_;
    Int work_size_;
    Slot<T> a_, r_, tau_, work_;
};

template <class T>
class EighPlan : public MatrixPlan {
public:
    explicit EighPlan(const Problem& problem)
        : MatrixPlan(problem, 10),
          job_(operand_count() > 2 ? "V" : "N"),
          a_(reserve<T>(rows_ * rows_)),
          values_(reserve<T>(rows_)) {
        T size = 0;
        Int info = 0;
        lapack::syevd<T>(job_, "L", rows_, nullptr, rows_, nullptr, &size, query, &integer_count_, query, info, 1, 1);
        // What it asks for leaves the last step, which applies the reflections, no room to do so in blocks.
        work_size_ = work_size(size + 64.0 * rows_ + 65 * 64);
        work_ = reserve<T>(work_size_);
        integers_ = reserve<Int>(integer_count_);
    }

private:
    void run_matrix(const Part* operands, std::byte* scratch) const override {
        const Int n = rows_;
        T* a = a_.in(scratch);
        operands[0].load(a, {1, n});
        for (Int at = 0; at < n; ++at) {
            if (!are_finite(a + at * (n + 1), n - at)) return fill_with_nan<T>(operands + 1, operand_count() - 1);
        }
        Int info = 0;
        lapack::syevd<T>(job_, "L", n, a, n, values_.in(scratch), work_.in(scratch), work_size_, integers_.in(scratch),
                         integer_count_, info, 1, 1);
        require_success(info);
        operands[1].store(values_.in(scratch));
        if (operand_count() == 2) return;
        for (Int at = 0; at < n; ++at) {
            if (has_wrong_sign(a + at * n, n)) negate(a + at * n, n);
        }
        operands[2].store(a, {1, n});
    }

    const char* job_;
    Int work_size_;
    Int integer_count_ = 0;
    Slot<T> a_, values_, work_;
    Slot<Int> integers_;
};

/// LAPACK is faster on a tall matrix than on a wide one, which it is therefore given transposed.
template <class T>
class SVDPlan : public MatrixPlan {
public:
    explicit SVDPlan(const Problem& problem)
        : MatrixPlan(problem, 20), long_(std::max(rows_, columns_)), short_(std::min(rows_, columns_)) {
        const bool has_vectors = operand_count() > 2;
        const Int count = has_vectors ? std::max(operand(2).columns, operand(3).rows) : 0;
        job_ = !has_vectors ? "N" : count > short_ ? "A" : "S";
        T size = 0;
        Int info = 0;
        lapack::gesdd<T>(job_, long_, short_, nullptr, long_, nullptr, nullptr, long_, nullptr, short_, &size, query,
                         nullptr, info, 1);
        work_size_ = work_size(size);
        a_ = reserve<T>(long_ * short_);
        values_ = reserve<T>(short_);
        u_ = reserve<T>(long_ * count);
        vt_ = reserve<T>(has_vectors ? short_ * short_ : 0);
        work_ = reserve<T>(work_size_);
        integers_ = reserve<Int>(8 * short_);
    }

private:
    void run_matrix(const Part* operands, std::byte* scratch) const override {
        const bool is_wide = columns_ > rows_;
        T *a = a_.in(scratch), *u = u_.in(scratch), *vt = vt_.in(scratch);
        operands[0].load(a, is_wide ? Steps{long_, 1} : Steps{1, long_});
        if (!are_finite(a, long_ * short_)) return fill_with_nan<T>(operands + 1, operand_count() - 1);
        Int info = 0;
        lapack::gesdd<T>(job_, long_, short_, a, long_, values_.in(scratch), u, long_, vt, short_, work_.in(scratch),
                         work_size_, integers_.in(scratch), info, 1);
        require_success(info);
        operands[1].store(values_.in(scratch));
        if (operand_count() == 2) return;
        for (Int at = 0; at < short_; ++at) {
            if (!(is_wide ? has_wrong_sign(u + at * long_, long_) : has_wrong_sign(vt + at, short_, short_))) continue;
            negate(u + at * long_, long_);
            negate(vt + at, short_, short_);
        }
        is_wide ? operands[2].store(vt, {short_, 1}) : operands[2].store(u, {1, long_});
        is_wide ? operands[3].store(u, {long_, 1}) : operands[3].store(vt, {1, short_});
    }

    Int long_;
    Int short_;
    const char* job_;
    Int work_size_;
    Slot<T> a_, values_, u_, vt_, work_;
    Slot<Int> integers_;
};

}  // namespace

std::unique_ptr<Plan> prepare_orthogonal(const Problem& problem) {
    if (problem.op() == "qr") return prepare_for_dtype<QRPlan>(problem);
    return problem.op() == "eigh" ? prepare_for_dtype<EighPlan>(problem) : prepare_for_dtype<SVDPlan>(problem);
}

}  // namespace tenon::onednn
