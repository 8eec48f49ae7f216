// `integer_matmul`. Each product is cut into blocks of rows and of columns, which the threads share.
#include "integer_products.hpp"
#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

enum { a_operand, b_operand, a_zero_operand, b_zero_operand, c_operand, operand_count };

class IntegerMatmulPlan : public Plan {
public:
    explicit IntegerMatmulPlan(const Problem& problem) : depth_(problem.input(a_operand).shape.back()) {
        Loop all{problem.output(0).shape, {}};
        for (const TensorInfo& operand : problem.operands()) {
            steps_[all.strides.size()] = {operand.strides.end()[-2], operand.strides.back()};
            all.strides.push_back(operand.strides);
        }
        for (const int operand : {a_operand, b_operand})
            is_signed_[operand] = problem.input(operand).dtype == DType::i8;
        rows_ = all.shape.end()[-2];
        columns_ = all.shape.back();
        batch_ = all.without({all.rank() - 2, all.rank() - 1}).coalesced();
        const auto weights = static_cast<double>(batch_.count() * columns_ * depth_);
        threads_ = threads_for(weights * static_cast<double>(rows_ + 8) / 2, problem.thread_count());
        row_parts_ = divide_up(rows_, IntegerBlock::most_rows);
        // Whole rows are favoured, as the ops before and after share out rows, but each part packs the right matrix
        // anew.
        constexpr std::int64_t least_rows = 48;
        const std::int64_t wanted = threads_ / std::gcd(batch_.count(), std::int64_t{threads_});
        if (rows_ >= least_rows * wanted) {
            row_parts_ = round_up(row_parts_, wanted);
        } else {
            column_parts_ = wanted / std::gcd(row_parts_, wanted);
        }
    }

    std::size_t workspace_size() const override { return threads_ * sizeof(IntegerBlock::Scratch); }

    void run(const Launch& launch) const override {
        const std::int64_t blocks = row_parts_ * column_parts_;
        parallel(threads_, [&](int part) {
            const Range tasks = share(batch_.count() * blocks, part, threads_);
            for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
                run_block(launch, Cursor<operand_count>(batch_, task / blocks),
                          share(rows_, task % blocks / column_parts_, row_parts_),
                          share(columns_, task % column_parts_, column_parts_, IntegerBlock::columns_at_once),
                          launch.workspace<IntegerBlock::Scratch>()[part]);
            }
        });
    }

private:
    void run_block(const Launch& launch, const Cursor<operand_count>& cursor, Range rows, Range columns,
                   IntegerBlock::Scratch& scratch) const {
        const auto bytes = [&](int operand) { return launch.input<std::uint8_t>(operand) + cursor.offset(operand); };
        const ByteLines a{bytes(a_operand), steps_[a_operand], bytes(a_zero_operand), steps_[a_zero_operand].row,
                          is_signed_[a_operand]};
        const ByteLines b{bytes(b_operand), steps_[b_operand].transposed(), bytes(b_zero_operand),
                          steps_[b_zero_operand].column, is_signed_[b_operand]};
        const std::int64_t c_step = steps_[c_operand].row;
        std::int32_t* c =
            launch.output<std::int32_t>(0) + cursor.offset(c_operand) + rows.begin * c_step + columns.begin;
        for (std::int64_t first = 0; first < depth_ && columns.size() > 0; first += IntegerBlock::most_depth) {
            multiply_integers({rows.size(), columns.size(), std::min(IntegerBlock::most_depth, depth_ - first),
                               a.from(rows.begin, first), b.from(columns.begin, first), c, c_step, first > 0},
                              scratch);
        }
    }

    Loop batch_;
    Steps steps_[operand_count];
    bool is_signed_[2];
    std::int64_t rows_;
    std::int64_t columns_;
    std::int64_t depth_;
    std::int64_t row_parts_;
    std::int64_t column_parts_ = 1;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_integer_matmul(const Problem& problem) {
    const TensorInfo c = problem.output(0);
    return c.shape.back() == 1 || c.strides.back() == 1 ? prepare_as<IntegerMatmulPlan>(problem) : nullptr;
}

}  // namespace tenon::onednn
