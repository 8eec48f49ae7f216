// The shared frame of the kernels that work on one matrix at a time, in f64.
#pragma once

#include "kernels.hpp"

namespace tenon::reference {

/// A row-major matrix. A vector is one row, and a number one element.
struct Matrix {
    Matrix(std::int64_t rows, std::int64_t columns, double value = 0)
        : rows(rows), columns(columns), elements(rows * columns, value) {}

    static Matrix identity(std::int64_t rows, std::int64_t columns) {
        Matrix result(rows, columns);
        for (std::int64_t at = 0; at < std::min(rows, columns); ++at) result(at, at) = 1;
        return result;
    }

    double& operator()(std::int64_t row, std::int64_t column) { return elements[row * columns + column]; }
    double operator()(std::int64_t row, std::int64_t column) const { return elements[row * columns + column]; }

    Matrix transposed() const {
        Matrix result(columns, rows);
        for (std::int64_t at = 0; at < rows * columns; ++at) result(at % columns, at / columns) = elements[at];
        return result;
    }

    bool is_finite() const {
        return std::all_of(elements.begin(), elements.end(), [](double each) { return std::isfinite(each); });
    }

    std::int64_t rows;
    std::int64_t columns;
    std::vector<double> elements;
};

using Matrices = std::vector<Matrix>;

/// A plan for an op whose first input is a batch of matrices, and whose other operands have the same batch axes.
class MatrixPlan : public Plan {
public:
    explicit MatrixPlan(const Problem& problem) : input_count_(problem.input_count()), operands_(problem.operands()) {}

    void run(const Launch& launch) const final {
        const Dims& shape = operands_[0].shape;
        const int batch_rank = operands_[0].rank() - 2;
        const std::int64_t count = operands_[0].numel() / (shape[batch_rank] * shape.back());
        for (std::int64_t number = 0; number < count; ++number) {
            Matrices matrices;
            for (const TensorInfo& operand : operands_) {
                const std::int64_t columns = operand.rank() > batch_rank ? operand.shape.back() : 1;
                matrices.emplace_back(operand.numel() / count / columns, columns, NAN);
            }
            for (int index = 0; index < input_count_; ++index) move(launch, index, number, matrices[index]);
            run_matrix(matrices);
            for (int index = input_count_; index < std::ssize(matrices); ++index)
                move(launch, index, number, matrices[index]);
        }
    }

protected:
    /// Gets the same part of each input, which it may change, and then of each output, which is NaN so far.
    virtual void run_matrix(Matrices& operands) const = 0;

private:
    /// Loads an input's part, or stores an output's.
    void move(const Launch& launch, int index, std::int64_t number, Matrix& matrix) const {
        const TensorInfo& operand = operands_[index];
        const Loop all{operand.shape, {operand.strides}};
        const std::int64_t size = std::ssize(matrix.elements);
        for (std::int64_t at = 0; at < size; ++at) {
            const std::int64_t offset = all.offset(0, number * size + at);
            if (index < input_count_) {
                matrix.elements[at] = load_element<double>(operand.dtype, launch.operand(index), offset);
            } else {
                store_element(operand.dtype, launch.operand(index), offset, matrix.elements[at]);
            }
        }
    }

    int input_count_;
    std::vector<TensorInfo> operands_;
};

}  // namespace tenon::reference
