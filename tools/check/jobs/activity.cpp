#include "activity.hpp"

#include "testing/memory_guard.hpp"

namespace tenon::check {
namespace {

void show(Stage stage, std::string_view kernel) {
    Board& board = *watch().board;
    board.kernel[kernel.copy(board.kernel, sizeof board.kernel - 1)] = '\0';
    board.stage = stage;
    ++board.changes;
}

}  // namespace

Watch& watch() {
    static Board unshared;
    static Watch instance{&unshared, {}};
    return instance;
}

Activity::Activity(Stage stage) {
    show(stage, "");
}

Activity::Activity(Stage stage, const KernelInfo& kernel) {
    const std::string name = differential::describe(kernel).substr(0, sizeof Board::kernel - 1);
    if (watch().barred.contains(name)) throw Barred("the kernel " + name + " has crashed or hung");
    show(stage, name);
}

Activity::~Activity() {
    show(outer_stage_, outer_kernel_);
}

void Announcing::run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) {
    const auto announced = [&] {
        const Activity activity(Stage::running, kernel);
        launch();
        synchronize();
    };
    outer_ == nullptr ? announced() : outer_->run(op, call, kernel, announced);
}

Array Announcing::allocate(const LayoutPtr& layout, Device device) {
    return outer_ == nullptr ? Array::empty(layout, device) : outer_->allocate(layout, device);
}

}  // namespace tenon::check
