// `fft` through cuFFT, which takes lines without gaps and does not scale.
#include <cufftXt.h>

#include <mutex>

#include "elementwise/map.hpp"
#include "library.hpp"

namespace tenon::cuda_custom {
namespace {

const Library& cufft() {
    static const Library library("libcufft", CUFFT_VER_MAJOR);
    return library;
}

/// cuFFT's plan, whose scratch memory is a part of the workspace.
class Transform {
public:
    Transform(i64 size, i64 lines, cudaDataType from, cudaDataType to, cudaDataType computed) {
        TENON_CALL(cufft(), cufftCreate, &handle_.value);
        TENON_CALL(cufft(), cufftSetAutoAllocation, handle_.value, 0);
        TENON_CALL(cufft(), cufftXtMakePlanMany, handle_.value, 1, &size, nullptr, 1, 0, from, nullptr, 1, 0, to, lines,
                   &work_size_, computed);
    }

    std::size_t work_size() const { return work_size_; }

    void run(const u64* addresses, void* stream, int direction) {
        const auto buffer = [&](int at) { return reinterpret_cast<void*>(addresses[at]); };
        const std::lock_guard lock(mutex_);
        TENON_CALL(cufft(), cufftSetStream, handle_.value, static_cast<cudaStream_t>(stream));
        TENON_CALL(cufft(), cufftSetWorkArea, handle_.value, buffer(2));
        TENON_CALL(cufft(), cufftXtExec, handle_.value, buffer(0), buffer(1), direction);
    }

private:
    struct Handle {
        cufftHandle value = 0;

        ~Handle() try { TENON_CALL(cufft(), cufftDestroy, value); } catch (const std::runtime_error&) {
            return;  // freeing fails only once the context is lost
        }
    };

    Handle handle_;
    std::size_t work_size_ = 0;
    std::mutex mutex_;
};

/// The shape of `tensor`, with its lines along `axis` one after another.
TensorInfo as_lines(const TensorInfo& tensor, int axis, bool is_complex) {
    TensorInfo lines{tensor.dtype, tensor.shape, Dims(tensor.rank(), 1)};
    i64 stride = is_complex ? 2 : 1;
    lines.strides[axis] = stride;
    stride *= tensor.shape[axis];
    for (int other = tensor.rank() - (is_complex ? 2 : 1); other >= 0; --other) {
        if (other == axis) continue;
        lines.strides[other] = stride;
        stride *= tensor.shape[other];
    }
    lines.alignment = 16;
    return lines;
}

bool lies_as(const TensorInfo& tensor, const TensorInfo& lines) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
        if (tensor.shape[axis] > 1 && tensor.strides[axis] != lines.strides[axis]) return false;
    }
    return tensor.alignment >= 16;
}

/// cuFFT does not ignore the imaginary parts that a real signal's spectrum cannot have.
void clear_imaginary_ends(Recipe& recipe, TensorInfo lines, Binding spectrum, int axis, i64 size) {
    lines.shape.back() = 1;
    lines.shape[axis] = size % 2 == 0 ? 2 : 1;
    lines.strides[axis] = size;
    lines.alignment = static_cast<int>(size_of(lines.dtype));
    spectrum.value += size_of(lines.dtype);
    add_zeros(recipe, lines, spectrum);
}

}  // namespace

std::optional<Recipe> plan_fft(const Problem& problem, const Gpu&) {
    if (!cufft().is_loaded()) return std::nullopt;
    const TensorInfo x = problem.input(0), y = problem.output(0);
    const bool is_real = problem.integer("real") != 0, is_inverse = problem.integer("inverse") != 0;
    const bool takes_complex = !is_real || is_inverse, gives_complex = !is_real || !is_inverse;
    const auto axis = static_cast<int>(problem.integer("axis"));
    const i64 size = problem.integer("size");
    const double scale = problem.real("scale");
    const TensorInfo x_lines = as_lines(x, axis, takes_complex), y_lines = as_lines(y, axis, gives_complex);

    const cudaDataType real = x.dtype == DType::f32 ? CUDA_R_32F : CUDA_R_64F;
    const cudaDataType complex = x.dtype == DType::f32 ? CUDA_C_32F : CUDA_C_64F;
    const auto transform =
        std::make_shared<Transform>(size, x.numel() / x.shape[axis] / (takes_complex ? 2 : 1),
                                    takes_complex ? complex : real, gives_complex ? complex : real, complex);

    Recipe recipe;
    // A transform to real numbers overwrites its input.
    const bool reads_in_place = gives_complex && lies_as(x, x_lines), writes_in_place = lies_as(y, y_lines);
    const Binding from = reads_in_place ? operand(0) : recipe.reserve(x.numel() * size_of(x.dtype));
    const Binding to = writes_in_place ? operand(1) : recipe.reserve(y.numel() * size_of(y.dtype));
    if (!reads_in_place) add_copy(recipe, x, operand(0), x_lines, from);
    if (!gives_complex) clear_imaginary_ends(recipe, x_lines, from, axis, size);
    recipe.call({from, to, recipe.reserve(transform->work_size() + 1)}, [=](const u64* addresses, void* stream) {
        transform->run(addresses, stream, is_inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
    });
    if (!writes_in_place || scale != 1) add_copy(recipe, y_lines, to, y, operand(1), scale);
    return recipe;
}

}  // namespace tenon::cuda_custom
