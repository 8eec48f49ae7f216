// Finds the centres of three clouds of points by gradient descent through the new op, eagerly and then compiled.
#include <tenon/tenon.hpp>

#include <cstdio>

#include "squared_distances.hpp"

using namespace tenon;

namespace {

Tensor find_centres(const Tensor& points, bool compiles) {
    const Tensor centres = tensor({{-1.0, 0.0}, {1.0, 0.0}, {0.0, 1.0}}).requires_grad_();
    optim::SGD optimizer({centres}, {.lr = 0.5});
    const auto step = [&](const Tensor& batch) {
        Tensor loss = mean(amin(squared_distances(batch, centres), 1));
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss;
    };
    auto compiled = compile(step);
    for (int count = 0; count < 20; ++count) compiles ? compiled(points) : step(points);
    return centres.detach();
}

}  // namespace

int main() {
    manual_seed(0);
    const Tensor truth = tensor({{-4.0, 0.0}, {4.0, 0.0}, {0.0, 4.0}});
    const Tensor points = (truth + 0.3 * randn({50, 3, 2})).reshape({-1, 2});
    for (const bool compiles : {false, true}) {
        const double error = max(abs(find_centres(points, compiles) - truth)).item();
        std::printf("%s: the centres are off by at most %.3f\n", compiles ? "compiled" : "eager", error);
        if (!(error < 0.2)) return 1;
    }
}
