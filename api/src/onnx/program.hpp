// All of a loaded model but its parameters and buffers. Clones of a model share it.
#pragma once

#include <atomic>
#include <list>

#include "frame.hpp"

namespace tenon::onnx {

class Program {
public:
    /// A parameter or a buffer.
    struct Member {
        std::string name;
        Slot slot;
        /// Its position among the file's tensors.
        std::size_t stored;
        bool is_parameter;
        /// Whether it is a convolution's weight, which is kept channels-last.
        bool is_filter;
    };

    Program(ModelFile file, const OnnxOptions& options);
    Program(const Program&) = delete;
    Program& operator=(const Program&) = delete;

    /// The parameters and then the buffers.
    const std::vector<Member>& members() const { return members_; }

    /// The values that the file gave a member, which the program then lets go of.
    Tensor take(const Member& member);

    const BoundModel& model() const { return model_; }

    /// Whether the file has a node that behaves as in training.
    bool trains() const { return trains_; }

    Tensors run(const Tensors& inputs, const Tensors& members, bool is_training) const;

    /// The file, with these values for the members, and without training nodes unless it is training.
    ModelFile file_with(const Tensors& members, bool is_training) const;

private:
    void find_members(const std::vector<std::string>& named);
    void check(const Tensors& inputs, const Tensors& members) const;
    Memory recall(const std::vector<Shape>& shapes) const;
    void remember(std::vector<Shape> shapes, Memory memory) const;

    ModelFile file_;
    ModelMessage message_;
    std::map<std::string, OnnxOperator> functions_;
    std::vector<Operator> own_;
    BoundModel model_;
    std::vector<Member> members_;
    std::size_t node_count_ = 0;
    bool trains_ = false;

    /// For the latest few shapes of the inputs, the most recent first.
    mutable std::list<std::pair<std::vector<Shape>, Memory>> memories_;
    mutable std::atomic<bool> has_run_ = false;
    mutable std::mutex mutex_;
};

}  // namespace tenon::onnx
