#include "operators.hpp"

namespace tenon {
namespace {

const std::pair<const char*, const onnx::Family*> families[] = {{"elementwise", &onnx::elementwise_operators},
                                                                {"shape", &onnx::shape_operators},
                                                                {"indexing", &onnx::indexing_operators},
                                                                {"reduce", &onnx::reduce_operators},
                                                                {"matmul", &onnx::matmul_operators},
                                                                {"convolution", &onnx::convolution_operators},
                                                                {"pooling", &onnx::pooling_operators},
                                                                {"resize", &onnx::resize_operators},
                                                                {"norm", &onnx::norm_operators},
                                                                {"attention", &onnx::attention_operators},
                                                                {"recurrent", &onnx::recurrent_operators},
                                                                {"quantization", &onnx::quantization_operators},
                                                                {"vision", &onnx::vision_operators},
                                                                {"signal", &onnx::signal_operators},
                                                                {"random", &onnx::random_operators},
                                                                {"control", &onnx::control_operators}};

}  // namespace

const onnx::Operator* onnx::find_operator(std::string_view name) {
    static const auto by_name = [] {
        std::map<std::string_view, const Operator*> all;
        for (const auto& [family, rows] : families) {
            for (const Operator& row : *rows) all[row.name] = &row;
        }
        return all;
    }();
    const auto found = by_name.find(name);
    return found != by_name.end() ? found->second : nullptr;
}

std::vector<OnnxOperatorInfo> onnx_operators() {
    std::vector<OnnxOperatorInfo> all;
    for (const auto& [family, rows] : families) {
        for (const onnx::Operator& row : *rows) all.push_back({row.name, family, row.since});
    }
    return all;
}

}  // namespace tenon
