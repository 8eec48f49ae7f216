// `scatter_add` and `gather_add` of whole f32 rows, bound by memory. Each thread owns a range of the output's rows, and
// goes through the whole index for the terms that fall into it. So none shares a cache line with another, and each row
// gets its terms in the order of the index.
#include <tenon/plugin/element.hpp>

#include <utility>

#include "base_copy.hpp"
#include "row_sums.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

enum { output_operand, index_operand, table_operand, picks_operand, factors_operand, operand_count };

class AddRowsPlan : public Plan {
public:
    explicit AddRowsPlan(const Problem& problem)
        : has_picks_(problem.has_input(picks_operand)),
          has_factors_(problem.has_input(factors_operand)),
          wraps_(problem.integer("wrap") != 0),
          picks_wrap_(has_picks_ && problem.integer("wrap_picks") != 0),
          base_(problem) {
        const TensorInfo output = problem.output(0), index = problem.input(index_operand);
        const std::int64_t axis = problem.integer("axis");
        Loop loop{index.shape, {output.strides, index.strides, problem.input(table_operand).strides}};
        for (const int optional : {picks_operand, factors_operand}) {
            loop.strides.push_back(problem.has_input(optional) ? broadcast_strides(problem.input(optional), index.shape)
                                                               : Dims(index.shape.size()));
        }
        for (int operand = 0; operand < operand_count; ++operand) steps_[operand] = loop.strides[operand][axis];
        terms_ = index.shape[axis];
        rows_ = output.shape[axis];
        table_rows_ = problem.input(table_operand).shape[axis];

        const Loop others = loop.without({axis}).ordered_by(output_operand).coalesced();
        Dims row_steps;
        for (const Dims& strides : others.strides) row_steps.push_back(strides.back());
        length_ = row_steps == Dims{1, 0, 1, 0, 0} ? others.shape.back() : 0;
        slices_ = others.without({others.rank() - 1});
        threads_ = threads_for(static_cast<double>(index.numel()) * 3 * sizeof(float), problem.thread_count());
    }

    /// Without picks, sharing the columns serves better where there are few rows to share.
    bool is_suitable() const { return length_ >= 8 && (has_picks_ || rows_ >= 4 * std::int64_t{threads_}); }

    void run(const Launch& launch) const override {
        base_.run(launch);
        parallel(threads_, [&](int part) {
            for (std::int64_t slice = 0; slice < slices_.count(); ++slice)
                add_slice(launch, slice, share(rows_, part, threads_));
        });
    }

private:
    void add_slice(const Launch& launch, std::int64_t slice, Range mine) const {
        const auto start = [&]<class T>(T, int operand) {
            return launch.input<T>(operand) + slices_.offset(operand, slice);
        };
        static constexpr float one = 1;
        float* const output = launch.output<float>(0) + slices_.offset(output_operand, slice);
        const float* const table = start(0.0F, table_operand);
        const float* const factors = has_factors_ ? start(0.0F, factors_operand) : &one;
        const std::int64_t* const index = start(std::int64_t{0}, index_operand);
        const std::int64_t* const picks = has_picks_ ? start(std::int64_t{0}, picks_operand) : nullptr;

        constexpr std::int64_t batch = 512;
        RowTerm terms[batch];
        std::int64_t count = 0;
        for (std::int64_t at = 0; at < terms_; ++at) {
            const std::int64_t row = checked_index(index[at * steps_[index_operand]], rows_, wraps_);
            const std::int64_t pick =
                has_picks_ ? checked_index(picks[at * steps_[picks_operand]], table_rows_, picks_wrap_) : at;
            terms[count] = {output + row * steps_[output_operand], table + pick * steps_[table_operand],
                            factors[at * steps_[factors_operand]]};
            // No branch, since it would be as random as the index.
            count += static_cast<std::uint64_t>(row - mine.begin) < static_cast<std::uint64_t>(mine.size()) ? 1 : 0;
            if (count == batch) add_row_terms(terms, std::exchange(count, 0), length_);
        }
        add_row_terms(terms, count, length_);
    }

    bool has_picks_;
    bool has_factors_;
    bool wraps_;
    bool picks_wrap_;
    /// Along the op's axis.
    std::int64_t steps_[operand_count];
    std::int64_t terms_;
    std::int64_t rows_;
    std::int64_t table_rows_;
    /// 0 unless the problem is one of whole rows.
    std::int64_t length_;
    Loop slices_;
    int threads_;
    BaseCopy base_;
};

}  // namespace

std::unique_ptr<Plan> prepare_add_rows(const Problem& problem) {
    if (problem.output(0).dtype != DType::f32 || problem.input(table_operand).dtype != DType::f32) return nullptr;
    auto plan = std::make_unique<AddRowsPlan>(problem);
    return plan->is_suitable() ? std::move(plan) : nullptr;
}

}  // namespace tenon::onednn
