// ONNX models, which run and train as modules. docs/onnx.md has the operators and the limits.
#pragma once

#include <tenon/nn/module.hpp>

#pragma GCC visibility push(default)
namespace tenon {

namespace onnx {
class Frame;
class Program;
struct Node;
}  // namespace onnx

/// A model is sound, but needs an operator, an option or an element type that Tenon lacks.
class OnnxUnsupported : public Error {
public:
    using Error::Error;
    ~OnnxUnsupported() override;
};

/// One use of an operator, as its function sees it. Asking for what is not there throws, unless a default is given.
class OnnxNode {
public:
    OnnxNode(const onnx::Frame& frame, const onnx::Node& node, Device device)
        : frame_(frame), node_(node), device_(device) {}

    /// The version of the operator's domain that the model imports.
    std::int64_t version() const;

    /// Where the inputs are, and where new tensors belong.
    Device device() const { return device_; }

    std::size_t input_count() const;
    bool has_input(std::size_t index) const;
    Tensor input(std::size_t index) const;
    /// Undefined if it is left out.
    Tensor optional_input(std::size_t index) const;

    /// Whether an input follows from constants and shapes alone, so that reading it waits for no device.
    bool is_known(std::size_t index) const;
    /// The elements of an input, such as sizes or axes; none if it is left out.
    Shape integers_of(std::size_t index) const;
    std::vector<double> reals_of(std::size_t index) const;
    /// The only element of an input.
    std::int64_t integer_of(std::size_t index, std::optional<std::int64_t> otherwise = {}) const;
    double real_of(std::size_t index, std::optional<double> otherwise = {}) const;

    std::size_t output_count() const;
    /// Whether anything reads that output. If not, it may be left undefined.
    bool wants(std::size_t index) const;

    // Attributes. A list that is left out is empty.
    bool has(std::string_view name) const;
    std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
    double real(std::string_view name, std::optional<double> otherwise = {}) const;
    std::string text(std::string_view name, const char* otherwise = nullptr) const;
    Shape integers(std::string_view name) const;
    std::vector<double> reals(std::string_view name) const;
    std::vector<std::string> texts(std::string_view name) const;
    /// On the CPU.
    Tensor tensor(std::string_view name) const;

    /// Whether to behave as in training, given what the file says of this node.
    bool is_training(bool in_file) const;

private:
    const onnx::Frame& frame_;
    const onnx::Node& node_;
    Device device_;
};

/// Gives a node's outputs. It must not write to its inputs.
using OnnxOperator = std::function<Tensors(const OnnxNode&)>;

/// Options of `load_onnx`.
struct OnnxOptions {
    /// Your own operators, as "Name" or "com.example.Name". They come before Tenon's.
    std::map<std::string, OnnxOperator> operators = {};
    /// Any values of the graph, to return in place of its outputs. What they do not need is left out.
    std::vector<std::string> outputs = {};
    /// Initializers of a single number that are to be trained. Most of those are constants.
    std::vector<std::string> parameters = {};
};

/// An input or output as its file declares it.
struct OnnxPort {
    std::string name;
    std::optional<DType> dtype = {};
    /// -1 for an axis that varies, whose name may be among `axis_names`.
    std::optional<Shape> shape = {};
    std::vector<std::string> axis_names = {};
};

/// "ids i64[batch, 128]".
std::string to_string(const OnnxPort& port);

/// A model from `load_onnx`. Its floating weights are its parameters, under their names in the file.
class OnnxModel : public nn::Module {
public:
    /// Takes and gives tensors in the order of `inputs()` and `outputs()`. Threads may call it at once.
    Tensors operator()(const Tensors& inputs) const;

    /// The same by name.
    StateDict run(const StateDict& inputs) const;

    const std::vector<OnnxPort>& inputs() const;
    const std::vector<OnnxPort>& outputs() const;

private:
    friend OnnxModel load_onnx(const std::string& path, const OnnxOptions& options);
    friend void save_onnx(const OnnxModel& model, const std::string& path);

    OnnxModel() = default;
    void list_members(nn::Members& members) const override;
    /// The parameters and then the buffers.
    Tensors members() const;

    std::shared_ptr<const onnx::Program> program_;
    std::vector<std::pair<std::string, nn::Parameter>> parameters_;
    std::vector<std::pair<std::string, nn::Buffer>> buffers_;
};

/// Reads a model onto the current device, in the mode in which it was exported. An error lists all that Tenon lacks.
OnnxModel load_onnx(const std::string& path, const OnnxOptions& options = {});

/// Writes the graph that was loaded, with the weights that the model has now. After `eval()` it is one for inference.
void save_onnx(const OnnxModel& model, const std::string& path);

/// An axis of an input whose size may vary. Axes of one name have one size. For an output it only gives the name.
struct DynamicAxis {
    std::string tensor;
    std::int64_t axis;
    std::string name;
};

/// Options of exporting a function. By default the tensors are called "input_0", "output_0" and so on.
struct OnnxExportOptions {
    std::vector<std::string> input_names = {};
    std::vector<std::string> output_names = {};
    std::vector<DynamicAxis> dynamic_axes = {};
};

/// Writes what `function` does to tensors like `examples` as a model, with all that it captures as its weights. At
/// sizes of the dynamic axes where the function would do something else, the model fails, and says which sizes it
/// takes.
void save_onnx(const std::function<Tensors(const Tensors&)>& function, const Tensors& examples, const std::string& path,
               const OnnxExportOptions& options = {});

/// Reads a `.pb` file of one tensor, as ONNX's test folders have them, onto the CPU.
Tensor load_onnx_tensor(const std::string& path);

/// An operator of Tenon's own, with the first version of ONNX from which it is right.
struct OnnxOperatorInfo {
    std::string name;
    std::string family;
    std::int64_t since;
};

std::vector<OnnxOperatorInfo> onnx_operators();

}  // namespace tenon
#pragma GCC visibility pop
