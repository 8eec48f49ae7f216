// Jobs in which rank 1 stops in the middle of training. The launching test looks at what is left.
#include <csignal>

#include "on_ranks.hpp"

namespace tenon::test {
namespace {

class Fault : public OnRanks {
protected:
    /// Every step adds 1 to each weight. The checkpoint of the third is being written when rank 1 stops.
    void train(void (*stop)()) {
        nn::Linear model(64, 64, {.bias = false});
        model.weight.detach().zero_();
        const distributed::DataParallel parallel(model);
        optim::SGD optimizer(model.parameters(), {.lr = 1});
        std::int64_t steps = 0;
        const Checkpoint state{{"model", model}, {"steps", steps}};
        while (steps < 10) {
            optimizer.zero_grad();
            (-sum(model.weight)).backward();
            optimizer.step();
            if (++steps == 3 && rank == 1) stop();
            state.save(shared_folder() + "/run");
        }
    }
};

TEST_F(Fault, Throws) {
    train([] { matmul(ones({2, 3}), ones({2, 3})); });  // GoogleTest catches it, and main returns 1
}

TEST_F(Fault, Dies) {
    train([] { std::raise(SIGKILL); });
}

TEST_F(Fault, EndsEarly) {
    train([] { std::exit(0); });
}

}  // namespace
}  // namespace tenon::test
