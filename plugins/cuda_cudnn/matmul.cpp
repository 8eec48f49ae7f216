// matmul and matmul_bias through cuBLASLt, alone or with an addend, a relu or a widening of the result.
//
// cuBLASLt is column-major. A row-major output is computed as its transpose, (a b)^T = b^T a^T, which moves no data.
#include <tenon/plugin/loop.hpp>

#include <limits>
#include <map>

#include "epilogue.hpp"
#include "kernels.hpp"

namespace tenon::cudnn {
namespace {

using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr std::uint64_t workspace_limit = 32 << 20;  // NVIDIA's advice for Hopper and later
constexpr std::int64_t size_limit = std::numeric_limits<std::int32_t>::max();
constexpr int bias_input = 2;

/// A batch of matrices, with strides in elements.
struct Matrix {
    int operand;
    DType dtype;
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t row_stride;
    std::int64_t column_stride;
    std::int64_t batch_stride;
    /// In bytes, of every matrix in the batch.
    std::uint32_t alignment;

    Matrix transposed() const {
        return {operand, dtype, columns, rows, column_stride, row_stride, batch_stride, alignment};
    }
    bool is_column_major() const { return (rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows); }
    /// The column-major matrix that lies in memory: this one or its transpose.
    Matrix stored() const { return is_column_major() ? *this : transposed(); }
    std::int64_t leading_dimension() const { return columns == 1 ? rows : column_stride; }
};

/// `result = left right`, plus a bias for each row of the column-major result and an addend, and then a relu.
struct Product {
    DType dtype;
    std::int64_t batch;
    Matrix left;
    Matrix right;
    Matrix result;
    /// Operand numbers.
    std::optional<int> bias;
    std::optional<int> addend;
    bool has_relu;
    bool allows_tf32;

    /// A batch that is too long for a grid is cut into calls of this many matrices, and a last one of the rest.
    std::int64_t per_call() const {
        const std::int64_t calls = (batch - 1) / longest_grid_axis + 1;
        return (batch - 1) / calls + 1;
    }
};

Matrix matrix_of(const TensorInfo& tensor, int operand, std::int64_t batch_stride) {
    const int row = tensor.rank() - 2;
    const auto alignment = std::gcd<std::int64_t, std::int64_t>(tensor.alignment, batch_stride * size_of(tensor.dtype));
    return {operand,
            tensor.dtype,
            tensor.shape[row],
            tensor.shape[row + 1],
            tensor.strides[row],
            tensor.strides[row + 1],
            batch_stride,
            static_cast<std::uint32_t>(alignment)};
}

void admit_bias(Product& product, const TensorInfo& bias) {
    require(bias.is_contiguous() && bias.dtype == product.dtype, "the bias is strided or of another dtype");
    // The heuristic cannot be told the bias's alignment, and assumes the result's.
    product.result.alignment = std::min<std::uint32_t>(product.result.alignment, bias.alignment);
    if (size_of(product.dtype) != 2) return;
    // The 16-bit kernels for less alignment round the product before they add the bias, or refuse to run.
    for (const Matrix& matrix : {product.left, product.right, product.result}) {
        require(matrix.alignment >= 16 && matrix.stored().leading_dimension() % 8 == 0,
                "a 16-bit product with a bias has rows that are not aligned to 16 bytes");
    }
}

Product product_of(const Fusion& fusion) {
    const Problem& problem = fusion.op;
    const auto number_of = [&](int input) { return static_cast<int>(fusion.inputs[input]); };
    const TensorInfo a = problem.input(0);
    const TensorInfo b = problem.input(1);
    TensorInfo output = fusion.whole.output(0);
    if (fusion.addend) output.alignment = std::min(output.alignment, fusion.whole.input(*fusion.addend).alignment);
    const Loop batch = Loop{output.shape, {a.strides, b.strides, output.strides}}
                           .without({output.rank() - 2, output.rank() - 1})
                           .ordered_by(2)
                           .coalesced();
    require(batch.rank() == 1, "the batch axes do not merge into one");

    Product product{.dtype = a.dtype,
                    .batch = batch.count(),
                    .left = matrix_of(a, number_of(0), batch.strides[0][0]),
                    .right = matrix_of(b, number_of(1), batch.strides[1][0]),
                    .result = matrix_of(output, fusion.whole.input_count(), batch.strides[2][0]),
                    .bias = problem.has_input(bias_input) ? std::optional(number_of(bias_input)) : std::nullopt,
                    .addend = fusion.addend,
                    .has_relu = fusion.has_relu,
                    .allows_tf32 = problem.allows_tf32()};
    if (product.result.transposed().is_column_major()) {
        const Matrix left = product.left;
        product.left = product.right.transposed();
        product.right = left.transposed();
        product.result = product.result.transposed();
    } else {
        require(product.result.is_column_major(), "the output is neither row-major nor column-major");
        require(!product.bias, "the bias epilogue needs a row-major output");
    }
    if (product.bias) admit_bias(product, problem.input(bias_input));
    return product;
}

cudaDataType_t data_type(DType dtype) {
    switch (dtype) {
        case DType::f64: return CUDA_R_64F;
        case DType::bf16: return CUDA_R_16BF;
        case DType::f16: return CUDA_R_16F;
        default: return CUDA_R_32F;
    }
}

void set(const Operation& operation, cublasLtMatmulDescAttributes_t name, auto value) {
    check(cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof value),
          "cublasLtMatmulDescSetAttribute");
}

void set(const Layout& layout, cublasLtMatrixLayoutAttribute_t name, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof value),
          "cublasLtMatrixLayoutSetAttribute");
}

void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof value),
          "cublasLtMatmulPreferenceSetAttribute");
}

Layout layout_of(const Matrix& matrix, std::int64_t batch) {
    const Matrix stored = matrix.stored();
    require(stored.is_column_major(), "an input is neither row-major nor column-major");
    require(std::max(stored.columns, stored.leading_dimension()) <= size_limit, "a size exceeds 32 bits");
    auto layout = create<Layout>(cublasLtMatrixLayoutCreate, "cublasLtMatrixLayoutCreate", data_type(matrix.dtype),
                                 stored.rows, stored.columns, stored.leading_dimension());
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stored.batch_stride);
    return layout;
}

Operation operation_of(const Product& product) {
    cublasComputeType_t compute = product.dtype == DType::f64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (product.dtype == DType::f32 && product.allows_tf32) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    auto operation = create<Operation>(cublasLtMatmulDescCreate, "cublasLtMatmulDescCreate", compute,
                                       data_type(compute_type(product.dtype)));
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA, product.left.is_column_major() ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB, product.right.is_column_major() ? CUBLAS_OP_N : CUBLAS_OP_T);
    const cublasLtEpilogue_t with_relu = product.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    const cublasLtEpilogue_t without = product.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, product.has_relu ? with_relu : without);
    return operation;
}

Preference preference_of(const Product& product) {
    auto preference = create<Preference>(cublasLtMatmulPreferenceCreate, "cublasLtMatmulPreferenceCreate");
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_limit);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product.left.alignment);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product.right.alignment);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, product.result.alignment);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product.result.alignment);
    if (compute_type(product.dtype) != product.result.dtype) {
        // The other split-K schemes round partial sums to the output's 16 bits.
        set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    }
    return preference;
}

/// `batch` of a product's matrices in cuBLASLt's terms.
struct Descriptors {
    Operation operation;
    Layout left;
    Layout right;
    Layout result;

    Descriptors(const Product& product, std::int64_t batch)
        : operation(operation_of(product)),
          left(layout_of(product.left, batch)),
          right(layout_of(product.right, batch)),
          result(layout_of(product.result, batch)) {}
};

class MatmulPlan : public Plan {
public:
    MatmulPlan(cublasLtHandle_t handle, const Product& product, const cublasLtMatmulHeuristicResult_t& choice)
        : handle_(handle), product_(product), descriptors_(product, product.per_call()), choice_(choice) {
        if (product.batch % product.per_call() == 0) return;
        const Descriptors& rest = rest_.emplace(product, product.batch % product.per_call());
        cublasLtMatmulHeuristicResult_t needs{};
        check(cublasLtMatmulAlgoCheck(handle, rest.operation.get(), rest.left.get(), rest.right.get(),
                                      rest.result.get(), rest.result.get(), &choice.algo, &needs),
              "cublasLtMatmulAlgoCheck");
        choice_.workspaceSize = std::max(choice.workspaceSize, needs.workspaceSize);
    }

    std::size_t workspace_size() const override { return choice_.workspaceSize; }

    const cublasLtMatmulAlgo_t& algorithm() const { return choice_.algo; }

    void run(const Launch& launch) const override {
        const std::int64_t per_call = product_.per_call();
        for (std::int64_t first = 0; first < product_.batch; first += per_call)
            multiply(first + per_call <= product_.batch ? descriptors_ : *rest_, first, launch);
    }

private:
    /// One call, for the matrices from `first` on.
    void multiply(const Descriptors& descriptors, std::int64_t first, const Launch& launch) const {
        std::unique_lock lock(bias_mutex_, std::defer_lock);
        if (product_.bias) {
            lock.lock();
            set(descriptors.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, launch.input(*product_.bias));
        }
        const auto start_of = [&](int operand, const Matrix& layout) {
            return launch.operand(operand) + first * layout.batch_stride * size_of(layout.dtype);
        };
        std::byte* result = start_of(product_.result.operand, product_.result);
        const std::byte* addend = product_.addend ? start_of(*product_.addend, product_.result) : result;
        const void* beta = product_.addend ? one(product_.dtype) : zero();
        check(cublasLtMatmul(handle_, descriptors.operation.get(), one(product_.dtype),
                             start_of(product_.left.operand, product_.left), descriptors.left.get(),
                             start_of(product_.right.operand, product_.right), descriptors.right.get(), beta, addend,
                             descriptors.result.get(), result, descriptors.result.get(), &choice_.algo,
                             launch.workspace(), choice_.workspaceSize, static_cast<CUstream>(launch.stream())),
              "cublasLtMatmul");
    }

    cublasLtHandle_t handle_;
    Product product_;
    Descriptors descriptors_;
    /// For a last call that has fewer matrices.
    std::optional<Descriptors> rest_;
    cublasLtMatmulHeuristicResult_t choice_;
    mutable std::mutex bias_mutex_;  // the bias's address is part of the operation's descriptor
};

/// The first use of an algorithm loads its code, which takes milliseconds. So a tentative product borrows that of an
/// earlier one which differs only in its columns, as the next length of a sequence does.
class LoadedAlgorithms {
public:
    void add(cublasLtHandle_t handle, const Product& product, const cublasLtMatmulAlgo_t& algorithm) {
        const std::lock_guard lock(mutex_);
        algorithms_[key_of(handle, product)][product.result.columns] = algorithm;
    }

    std::unique_ptr<Plan> plan_for(cublasLtHandle_t handle, const Product& product) {
        const std::lock_guard lock(mutex_);
        const auto& known = algorithms_[key_of(handle, product)];
        const auto nearest = known.lower_bound((product.result.columns + 1) / 2);
        if (nearest == known.end() || nearest->first / most_waste > product.result.columns) return nullptr;
        const Descriptors all(product, product.batch);
        cublasLtMatmulHeuristicResult_t choice{};
        const cublasStatus_t status =
            cublasLtMatmulAlgoCheck(handle, all.operation.get(), all.left.get(), all.right.get(), all.result.get(),
                                    all.result.get(), &nearest->second, &choice);
        if (status != CUBLAS_STATUS_SUCCESS || choice.workspaceSize > workspace_limit) return nullptr;
        choice.algo = nearest->second;
        return std::make_unique<MatmulPlan>(handle, product, choice);
    }

private:
    static constexpr std::int64_t most_waste = 16;

    static std::vector<std::int64_t> key_of(cublasLtHandle_t handle, const Product& product) {
        std::vector<std::int64_t> key{reinterpret_cast<std::intptr_t>(handle), product.left.rows, product.left.columns,
                                      product.bias.has_value(), product.allows_tf32};
        for (const Matrix& matrix : {product.left, product.right, product.result}) {
            key.insert(key.end(), {static_cast<int>(matrix.dtype), matrix.is_column_major(),
                                   std::min<std::int64_t>(matrix.alignment, 16), matrix.stored().leading_dimension()});
        }
        return key;
    }

    std::mutex mutex_;
    std::map<std::vector<std::int64_t>, std::map<std::int64_t, cublasLtMatmulAlgo_t>> algorithms_;
};

/// As `Propose`. The heuristic is always asked for `limit`, so that a rank means the same each time.
Candidates candidates_for(cublasLtHandle_t handle, const Product& product, int limit, int count, int first) {
    const Descriptors descriptors(product, product.per_call());
    std::vector<cublasLtMatmulHeuristicResult_t> choices(limit);
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(handle, descriptors.operation.get(), descriptors.left.get(),
                                         descriptors.right.get(), descriptors.result.get(), descriptors.result.get(),
                                         preference_of(product).get(), limit, choices.data(), &found),
          "cublasLtMatmulAlgoGetHeuristic");

    Candidates candidates;
    for (int rank = first; rank < found && std::ssize(candidates) < count; ++rank) {
        if (choices[rank].state != CUBLAS_STATUS_SUCCESS) continue;
        candidates.push_back({rank, std::make_unique<MatmulPlan>(handle, product, choices[rank])});
    }
    return candidates;
}

}  // namespace

std::unique_ptr<Plan> prepare_fused_matmul(const Fusion& fusion) {
    const Product product = product_of(fusion);
    const cublasLtHandle_t handle = Libraries::of(fusion.whole).cublas();
    const int limit =
        candidate_limit(fusion.whole, static_cast<double>(fusion.op.output(0).numel()) * product.left.columns);
    const auto choose = [&] {
        return fastest_fusion(
            fusion, limit, [&](int count, int first) { return candidates_for(handle, product, limit, count, first); });
    };
    const std::uint32_t haste = fusion.whole.raw().flags & (TENON_IS_TENTATIVE | TENON_REQUIRE_DETERMINISM);
    if (haste != TENON_IS_TENTATIVE || product.batch > 1 || product.has_relu) return choose();

    static auto& loaded = *new LoadedAlgorithms;
    if (std::unique_ptr<Plan> borrowing = loaded.plan_for(handle, product)) return borrowing;
    std::unique_ptr<Plan> plan = choose();
    loaded.add(handle, product, static_cast<const MatmulPlan&>(*plan).algorithm());
    return plan;
}

std::unique_ptr<Plan> prepare_matmul(const Problem& problem) {
    return prepare_fused_matmul(Fusion::alone(problem));
}

}  // namespace tenon::cudnn
