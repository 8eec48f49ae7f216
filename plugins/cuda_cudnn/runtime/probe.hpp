// Operands for which a convolution's result is known, and which show the faults that cuDNN's engines have had without
// admitting to them in their notes. Nothing here needs a GPU.
#pragma once

#include <tenon/plugin/problem.hpp>

#include <array>
#include <functional>
#include <map>
#include <optional>

namespace tenon::cudnn {

enum class Pass { forward, backward_data, backward_weight };

/// A convolution of channels-last tensors, or one of its gradients, for which `x`, `weight` or `y` is the gradient.
struct ConvolutionSizes {
    Pass pass;
    DType dtype;
    plugin::Dims x, weight, y;
    plugin::Dims stride, padding, dilation;
    bool allows_tf32 = false;
    bool has_relu = false;
};

/// An operand's elements in the order of memory: `pattern` over and over, except where a patch lies.
struct Filling {
    std::vector<double> pattern;
    /// By the offset of their first element.
    std::map<std::int64_t, std::vector<double>> patches;

    double at(std::int64_t offset) const;
};

/// Gives `count` elements of a result from `offset` on.
using ReadResult = std::function<std::vector<double>(std::int64_t offset, std::int64_t count)>;

/// Whatever the problem's size, it takes the host a few milliseconds. Three things make it sharp:
///
/// - The forward pass has one pixel of -inf, which must reach the outputs that read it and no others.
/// - The weight's gradient sums few pixels, far apart, so that rounding a partial sum to 16 bits stands out.
/// - The first and the last elements of the result are among those compared, which shows a grid that fell short.
class ConvolutionProbe {
public:
    explicit ConvolutionProbe(const ConvolutionSizes& sizes);

    /// The op's first two inputs. A bias is zero.
    const Filling& input(int index) const { return inputs_.at(index); }

    /// Describes an element of the result that is further off than any order of summing could leave it.
    std::optional<std::string> find_error(const ReadResult& read) const;

private:
    struct Expected {
        double value;
        double bound;
    };

    std::array<Filling, 2> inputs_;
    /// Stretches of the result, by the offset of their first element.
    std::map<std::int64_t, std::vector<Expected>> stretches_;
};

}  // namespace tenon::cudnn
