// `matmul` and `matmul_bias`. Threads share the batch, or else cut each product into a grid of blocks, and every block
// is a single-threaded GEMM. An operand that GEMM cannot take as it is, for its strides or its dtype, goes through the
// workspace. Only 16-bit factors stay where they are: our own kernel widens them as it goes, and their result is
// rounded a block at a time.
#include <utility>

#include "elementwise/map_loop.hpp"
#include "fusion/blockwise_plan.hpp"
#include "gemm.hpp"
#include "panel_gemm.hpp"
#include "panel_products.hpp"
#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/onednn_engine.hpp"
#include "thread_grid.hpp"

namespace tenon::onednn {
namespace {

/// An operand as GEMM sees it.
struct Matrix {
    TensorInfo tensor;
    int launch_index = 0;
    /// If the operand goes through the workspace: the copy from launch operand 0 to 1, and the place.
    std::optional<MapLoop> copy;
    std::size_t workspace_offset = 0;

    std::int64_t rows() const { return tensor.shape.end()[-2]; }
    std::int64_t columns() const { return tensor.shape.back(); }
    Steps steps() const { return {tensor.strides.end()[-2], tensor.strides.back()}; }
    std::optional<MatrixLayout> layout() const { return MatrixLayout::of(rows(), columns(), steps()); }

    void transpose() {
        std::swap(tensor.shape.end()[-2], tensor.shape.back());
        std::swap(tensor.strides.end()[-2], tensor.strides.back());
    }

    std::byte* data(const Launch& launch) const {
        return copy ? launch.workspace() + workspace_offset : launch.operand(launch_index);
    }
};

class MatmulPlan : public BlockwisePlan {
public:
    explicit MatmulPlan(const Problem& problem)
        : type_(compute_type(problem.output(0).dtype)),
          left_{problem.input(0), 0},
          right_{problem.input(1), 1},
          output_{problem.output(0), problem.input_count()},
          available_threads_(problem.thread_count()),
          copy_bias_(block_copier(size_of(type_))) {
        const bool widens = size_of(output_.tensor.dtype) == 2 && type_ == DType::f32 &&
                            right_.columns() >= ThreadGrid::column_multiple && panel_kernel().width >= 16;
        for (Matrix* matrix : {&left_, &right_}) {
            if ((matrix->tensor.dtype != type_ && !widens) || !matrix->layout()) pack(*matrix);
        }
        narrows_ = output_.tensor.dtype != type_ && type_ == DType::f32 && output_.tensor.is_contiguous();
        if (output_.tensor.dtype != type_ || !output_.layout()) pack(output_);
        if (problem.has_input(2)) {
            bias_ = Matrix{problem.input(2), 2};
            if (bias_->tensor.dtype != type_) pack(*bias_);
            bias_steps_ = {0, bias_->tensor.strides[0]};
        }
        if (output_.layout()->is_transposed) {
            std::swap(left_, right_);
            for (Matrix* matrix : {&left_, &right_, &output_}) matrix->transpose();
            bias_steps_ = bias_steps_.transposed();
        }
        gemm_ = {type_,           output_.rows(),   output_.columns(), left_.columns(),
                 *left_.layout(), *right_.layout(), *output_.layout()};
        // A single dense column can be read either way, and a few rows meet it best as a row.
        if (gemm_.n == 1 && gemm_.m < 4 && right_.steps().row == 1)
            gemm_.b = {.is_transposed = true, .leading = gemm_.k};
        find_batch();
        share_among_threads();
        gemm_.a_type = dtype_of(left_);
        gemm_.b_type = dtype_of(right_);
        gemm_.library = has_narrow_factor() ? GemmLibrary::panels : likely_fastest(gemm_);
    }

    /// Returns false if that is no change, or the product is too small to be worth timing.
    bool switch_to(GemmLibrary library) {
        if (has_narrow_factor() || (library == GemmLibrary::onednn && !suits_onednn(gemm_))) return false;
        // A trial finds the weight in the cache, and so cannot tell which kernel reads memory best.
        const bool is_streamed = gemm_.library == GemmLibrary::panels && is_better_unpacked(gemm_) && gemm_.m <= 4;
        const bool is_change = std::exchange(gemm_.library, library) != library;
        const bool is_large = static_cast<double>(output_.tensor.numel() * gemm_.k) >= 1 << 18;
        return type_ == DType::f32 && ((is_change && is_large && !is_streamed) || has_preferred_variant());
    }

    int threads() const override { return threads_; }

    std::size_t workspace_size() const override { return workspace_size_; }

    void run_blocks(const Launch& launch, const Epilogue& epilogue) const override {
        for (const Matrix* input : {&left_, &right_, bias_ ? &*bias_ : nullptr}) {
            if (input != nullptr && input->copy)
                run_copy(*input->copy, launch.operand(input->launch_index), input->data(launch));
        }
        parallel(threads_, [&](int part) { run_part(launch, part, epilogue); });
        if (grid_.layers > 1) parallel(threads_, [&](int part) { add_layers(launch, part, epilogue); });
        if (output_.copy && !narrows_) run_copy(*output_.copy, output_.data(launch), launch.output(0));
    }

private:
    DType dtype_of(const Matrix& matrix) const { return matrix.copy ? type_ : matrix.tensor.dtype; }
    bool has_narrow_factor() const { return dtype_of(left_) != type_ || dtype_of(right_) != type_; }

    /// Gives the matrix a row-major twin of the computing type, in which a broadcast batch stays broadcast.
    void pack(Matrix& matrix) {
        TensorInfo original = matrix.tensor;
        for (int axis = 0; axis + 2 < original.rank(); ++axis) {
            if (original.strides[axis] == 0) original.shape[axis] = 1;
        }
        const TensorInfo packed{type_, original.shape, row_major_strides(original.shape)};
        matrix.copy =
            &matrix == &output_ ? MapLoop::copy({packed, 0}, {original, 1}) : MapLoop::copy({original, 0}, {packed, 1});
        matrix.workspace_offset = workspace_size_;
        workspace_size_ += round_up(packed.numel() * size_of(type_), 64);
        matrix.tensor.strides = broadcast_strides(packed, matrix.tensor.shape);
    }

    void run_copy(const MapLoop& copy, void* from, void* to) const {
        void* const buffers[] = {from, to};
        const std::size_t offsets[] = {0, 0};
        const tenon_launch raw{.struct_size = sizeof(tenon_launch), .buffers = buffers, .offsets = offsets};
        const int threads = threads_for(copy.work(), available_threads_);
        parallel(threads, [&](int part) { copy.run(Launch(raw, 1), share(copy.tile_count(), part, threads)); });
    }

    /// Where the right matrix is shared and the left ones lie one after another, they become one taller product.
    void find_batch() {
        const int rank = output_.tensor.rank();
        Loop loop{output_.tensor.shape, {left_.tensor.strides, right_.tensor.strides, output_.tensor.strides}};
        batch_ = loop.without({rank - 2, rank - 1}).coalesced();
        loop.strides[1][rank - 2] = 0;
        const Loop stacked = loop.without({rank - 1}).coalesced();
        const std::int64_t rows = stacked.shape.back();
        const auto left = MatrixLayout::of(rows, gemm_.k, {stacked.strides[0].back(), left_.steps().column});
        const auto output = MatrixLayout::of(rows, gemm_.n, {stacked.strides[2].back(), output_.steps().column});
        if (rows == gemm_.m || stacked.strides[1].back() != 0 || !left || !output || output->is_transposed) return;
        gemm_.m = rows;
        gemm_.a = *left;
        gemm_.c = *output;
        batch_ = stacked.without({stacked.rank() - 1}).coalesced();
    }

    void share_among_threads() {
        const auto m = static_cast<double>(gemm_.m), n = static_cast<double>(gemm_.n), k = static_cast<double>(gemm_.k);
        const double multiply_adds_per_byte = is_floating(type_) ? 1 : 0.1;
        const double work =
            m * n * k / multiply_adds_per_byte + (m * k + k * n + m * n) * static_cast<double>(size_of(type_));
        // Operands that pass to another core's cache, and back when their memory is reused, cost about this much work.
        constexpr double hand_over = 512 << 10;
        threads_ = threads_for(work * static_cast<double>(batch_.count()) - hand_over, available_threads_);
        if (type_ == DType::f64 && has_rival_pool()) threads_ = 1;
        if (batch_.count() >= 4 * threads_) return;
        grid_ = ThreadGrid::of(gemm_, threads_ / std::gcd(batch_.count(), threads_),
                               batch_.count() == 1 && type_ == DType::f32);
        layers_offset_ = workspace_size_;
        workspace_size_ += grid_.floats_apart(gemm_) * sizeof(float);
    }

    float* sums_apart(const Launch& launch) const {
        return reinterpret_cast<float*>(launch.workspace() + layers_offset_);
    }

    void add_layers(const Launch& launch, int part, const Epilogue& epilogue) const {
        const Range rows = share(gemm_.m, part, threads_);
        grid_.add_layers(gemm_, rows, sums_apart(launch), reinterpret_cast<float*>(output_.data(launch)));
        if (rows.size() > 0) finish(launch, part, rows, {0, gemm_.n}, epilogue);
    }

    MatrixView narrow_result(const Launch& launch) const {
        return {launch.output(0), {gemm_.n, 1}, output_.tensor.dtype};
    }

    /// Rows count through the whole batch.
    void finish(const Launch& launch, int part, Range rows, Range columns, const Epilogue& epilogue) const {
        if (narrows_) {
            const MatrixView sums{output_.data(launch), {gemm_.n, 1}};
            convert_rows(narrow_result(launch).from(rows.begin, columns.begin), sums.from(rows.begin, columns.begin),
                         rows.size(), columns.size());
        }
        if (epilogue.finished) epilogue.finished(part, rows, columns);
    }

    void run_part(const Launch& launch, int part, const Epilogue& epilogue) const {
        const std::int64_t blocks = grid_.count();
        const Range tasks = share(batch_.count() * blocks, part, threads_);
        const bool reports = grid_.layers == 1 && (narrows_ || epilogue.finished);
        Cursor<3> cursor(batch_, tasks.begin / blocks);
        ThreadGrid::Block block = grid_.block(gemm_, 0);
        for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
            if (blocks > 1) block = grid_.block(gemm_, task % blocks);
            const std::int64_t row = task / blocks * gemm_.m + block.rows.begin, column = block.columns.begin;
            const auto report = [&](Range rows, Range columns) {
                finish(launch, part, rows.shifted(row), columns.shifted(column), epilogue);
            };
            MatrixView beside[Lookahead::most_blocks];
            std::size_t count = 0;
            if (narrows_) beside[count++] = narrow_result(launch);
            for (const MatrixView& each : epilogue.beside) {
                if (count < std::size(beside)) beside[count++] = each;
            }
            for (MatrixView& each : std::span(beside, count)) each = each.from(row, column);
            run_block(launch, cursor, block,
                      reports ? GemmExtras{.finished = std::cref(report), .beside = {beside, count}} : GemmExtras());
            if (task % blocks + 1 == blocks) cursor.advance();
        }
    }

    void run_block(const Launch& launch, const Cursor<3>& cursor, const ThreadGrid::Block& place,
                   GemmExtras extras) const {
        const auto [rows, columns, depth, layer] = place;
        if (rows.size() == 0 || columns.size() == 0) return;
        const auto address = [&](const Matrix& matrix, std::int64_t start, Steps steps, Range down, Range across) {
            const std::int64_t offset = start + down.begin * steps.row + across.begin * steps.column;
            return matrix.data(launch) + offset * size_of(dtype_of(matrix));
        };
        const void* left = address(left_, cursor.offset(0), gemm_.a.steps(), rows, depth);
        const void* right = address(right_, cursor.offset(1), gemm_.b.steps(), depth, columns);
        void* output =
            layer == 0 ? static_cast<void*>(address(output_, cursor.offset(2), gemm_.c.steps(), rows, columns))
                       : ThreadGrid::sums_of(gemm_, layer, sums_apart(launch)) + rows.begin * gemm_.n + columns.begin;
        const void* bias = bias_ && layer == 0 ? address(*bias_, 0, bias_steps_, rows, columns) : nullptr;
        const bool is_ours = type_ == DType::f32 && gemm_.library == GemmLibrary::panels;
        Gemm block = gemm_;
        block.m = rows.size();
        block.n = columns.size();
        block.k = depth.size();
        if (layer > 0) block.c.leading = gemm_.n;
        block.accumulates = bias != nullptr && !(is_ours && bias_steps_.column == 1);
        if (block.accumulates) copy_bias_(output, gemm_.c.steps(), bias, bias_steps_, block.m, block.n);
        if (is_ours) {
            extras.bias = block.accumulates ? nullptr : static_cast<const float*>(bias);
            return panel_gemm(block, left, right, static_cast<float*>(output), extras);
        }
        multiply(block, left, right, output);
        if (extras.finished) extras.finished({0, block.m}, {0, block.n});
    }

    DType type_;
    Matrix left_;
    Matrix right_;
    Matrix output_;
    int available_threads_;
    CopyBlock copy_bias_;
    std::optional<Matrix> bias_;
    Steps bias_steps_;
    std::size_t workspace_size_ = 0;
    Gemm gemm_;
    /// Over the left matrix, the right one and the output.
    Loop batch_;
    int threads_ = 1;
    ThreadGrid grid_;
    std::size_t layers_offset_ = 0;
    /// Whether the result is dense and has 16 bits.
    bool narrows_ = false;
};

}  // namespace

std::unique_ptr<Plan> prepare_matmul(const Problem& problem) {
    return prepare_as<MatmulPlan>(problem);
}

std::unique_ptr<Plan> prepare_matmul_by(const Problem& problem, GemmLibrary library) {
    auto plan = std::make_unique<MatmulPlan>(problem);
    return plan->switch_to(library) ? std::move(plan) : nullptr;
}

std::unique_ptr<BlockwisePlan> prepare_blockwise_matmul(const Problem& problem, std::optional<GemmLibrary> library) {
    const TensorInfo output = problem.output(0);
    // A processor's own bf16 products are worth more than an epilogue.
    const bool is_widened = is_floating(output.dtype) && !(output.dtype == DType::bf16 && has_native_bf16());
    if ((output.dtype != compute_type(output.dtype) && !is_widened) || !output.is_contiguous()) return nullptr;
    auto plan = std::make_unique<MatmulPlan>(problem);
    return !library || plan->switch_to(*library) ? std::move(plan) : nullptr;
}

}  // namespace tenon::onednn
