// Whole training steps, compared across backends.
#include "../../../examples/mnist/models.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Training);

/// The losses of twenty steps of plain SGD on noisy copies of one pattern for each class.
template <class Model>
std::vector<double> first_losses() {
    constexpr int batch = 6;
    manual_seed(3);
    Model model;
    optim::SGD optimizer(model.parameters(), {.lr = 0.005});
    const Tensor patterns = randn({10, 1, 28, 28});
    std::vector<double> losses;
    for (int step = 0; step < 20; ++step) {
        const Tensor labels = randint(0, 10, batch);
        const Tensor loss = cross_entropy(model(patterns[labels] + 0.1 * randn({batch, 1, 28, 28})), labels);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        losses.push_back(loss.item());
    }
    return losses;
}

template <class Model>
void expect_reference_losses(const std::string& backend) {
    static const std::vector<double> expected = [] {
        const BackendScope reference("cpu_reference");
        return first_losses<Model>();
    }();
    EXPECT_LT(expected.back(), 0.9 * expected.front());
    if (backend == "cpu_reference") return;
    EXPECT_CLOSE(tensor(first_losses<Model>()), tensor(expected), {.relative = 0, .absolute = 2e-3});
}

TEST_P(Training, MlpFollowsTheReference) {
    expect_reference_losses<mnist::Mlp>(GetParam());
}

TEST_P(Training, CnnFollowsTheReference) {
    expect_reference_losses<mnist::Cnn>(GetParam());
}

}  // namespace
}  // namespace tenon::test
