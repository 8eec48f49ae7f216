// What the backend under test is doing, kept where another process can read it after a crash or during a hang.
#pragma once

#include <tenon/core/observer.hpp>

#include <atomic>
#include <functional>
#include <set>
#include <stdexcept>

namespace tenon::check {

/// `unwatched` is the tool's own work, such as the oracle's, which may take any time.
enum class Stage { unwatched, loading, between_kernels, preparing, running, waiting, exiting };

/// Memory that a worker shares with its supervisor.
struct Board {
    /// Rises with every change of what follows, so a hang is a time in which it stands still.
    std::atomic<std::uint64_t> changes = 0;
    std::atomic<Stage> stage = Stage::unwatched;
    /// The seconds for which it may stand still; 0 for ever.
    std::atomic<double> limit = 0;
    /// To be read only when the worker has ended.
    char kernel[256] = {};
};

/// This process's board, and the kernels that it must not call again.
struct Watch {
    Board* board;
    std::set<std::string> barred;
};

Watch& watch();

/// A barred kernel was about to be called. It is no Error, so no sample can take it for the one that it expects.
class Barred : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Shows a stage on the board while it lives.
class Activity {
public:
    [[nodiscard]] explicit Activity(Stage stage);
    /// Throws Barred.
    [[nodiscard]] Activity(Stage stage, const KernelInfo& kernel);
    ~Activity();
    Activity(const Activity&) = delete;
    Activity& operator=(const Activity&) = delete;

private:
    Stage outer_stage_ = watch().board->stage;
    std::string outer_kernel_ = watch().board->kernel;
};

/// An observer that also shows which kernel is being prepared.
template <class Base>
class Watched : public Base {
public:
    using Base::Base;

    void prepare(const KernelInfo& kernel, const std::function<void()>& ask) override {
        if (watch().board->stage == Stage::unwatched) return ask();
        const Activity activity(Stage::preparing, kernel);
        ask();
    }
};

/// While it lives, this thread's kernels are shown on the board, and checked only as they were before.
class Announcing : Watched<Observer> {
    Array allocate(const LayoutPtr& layout, Device device) override;
    void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) override;

    Observer* outer_ = ObserverScope::current();
    Activity activity_{Stage::between_kernels};
    ObserverScope scope_{this};
};

}  // namespace tenon::check
