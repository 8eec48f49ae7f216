// The gradients that a traced function has looked at. Its graph is right only while they are the tensors that it found.
#pragma once

#include <map>

#include "graph.hpp"

namespace tenon::internal {

class TracedGradients {
public:
    /// Collects what this thread looks at while it lives.
    class Scope {
    public:
        explicit Scope(TracedGradients& gradients) : outer_(std::exchange(active_, &gradients)) {}
        ~Scope() { active_ = outer_; }
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;

    private:
        TracedGradients* outer_;
    };

    /// Call it before a tensor's gradient is read or set.
    static void note(const std::shared_ptr<TensorData>& owner) {
        if (active_ != nullptr) active_->found_.try_emplace(owner, static_cast<TensorImpl&>(*owner).grad);
    }

    /// Puts back the gradients that were found.
    void restore() const;

    /// Throws if a tensor now has another gradient than was found, or none in place of one.
    void require_as_found() const;

private:
    static inline thread_local TracedGradients* active_ = nullptr;
    std::map<std::weak_ptr<TensorData>, Tensor, std::owner_less<>> found_;
};

}  // namespace tenon::internal
