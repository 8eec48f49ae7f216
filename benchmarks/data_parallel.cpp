// What averaging gradients costs: `TENON_NUM_THREADS=1 mpirun -n 2 data_parallel [eager|compile] [ROUNDS]`.
//
// Each process has the `resnet18` step of `tenon bench` twice: on a model of its own, and on one that is trained in
// parallel. They take turns, so that a change in the machine's speed hits both alike.
#include <tenon/tenon.hpp>

#include <chrono>
#include <cstdio>

using namespace tenon;

namespace {

constexpr int steps_per_round = 3;

class Training {
public:
    explicit Training(bool compiles) {
        step_ = [this](const Tensor& images, const Tensor& labels) {
            optimizer_.zero_grad();
            loss_of(images, labels).backward();
            optimizer_.step();
        };
        if (compiles) step_ = compile(step_);
    }

    nn::Module& model() { return model_; }

    /// Images per second, of all processes together. They start at once, and each is timed by itself.
    double throughput(int steps) {
        distributed::barrier();
        const auto start = std::chrono::steady_clock::now();
        for (int done = 0; done < steps; ++done) step_(images_, labels_);
        synchronize();
        const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        return distributed::all_reduce(full({}, static_cast<double>(batch_ * steps) / seconds)).item();
    }

private:
    Tensor loss_of(const Tensor& images, const Tensor& labels) {
        const Autocast autocast(on_gpu_ ? std::optional(DType::bf16) : std::nullopt);
        return cross_entropy(model_(images), labels);
    }

    bool on_gpu_ = !current_device().is_cpu();
    std::int64_t batch_ = on_gpu_ ? 256 : 32;
    models::ResNet model_ = models::resnet18({.num_classes = 10, .stem = models::Stem::cifar});
    optim::SGD optimizer_{model_.parameters(), {.lr = 0.01, .momentum = 0.9}};
    Tensor images_ = randn({batch_, 3, 32, 32}).channels_last();
    Tensor labels_ = randint(0, 10, batch_);
    std::function<void(const Tensor&, const Tensor&)> step_;
};

}  // namespace

int main(int argc, char** argv) try {
    const std::string mode = argc > 1 ? argv[1] : "compile";
    const int rounds = argc > 2 ? std::atoi(argv[2]) : 7;
    if ((mode != "eager" && mode != "compile") || rounds < 1) fail("usage: data_parallel [eager|compile] [ROUNDS]");
    distributed::init();
    const bool prints = distributed::rank() == 0;

    Training independent(mode == "compile");
    Training parallel(mode == "compile");
    const distributed::DataParallel averaging(parallel.model());
    independent.throughput(2);
    parallel.throughput(2);

    std::vector<double> shares;
    for (int round = 0; round < rounds; ++round) {
        const double alone = independent.throughput(steps_per_round);
        const double together = parallel.throughput(steps_per_round);
        shares.push_back(together / alone);
        if (prints) std::printf("independent %.1f images/s, data-parallel %.1f images/s\n", alone, together);
    }
    std::ranges::sort(shares);
    if (prints) {
        std::printf("%d ranks, %s: %.1f%% of independent processes (median; from %.1f%% to %.1f%%)\n",
                    distributed::world_size(), mode.c_str(), 100 * shares[rounds / 2], 100 * shares[0],
                    100 * shares.back());
    }
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "data_parallel: %s\n", error.what());
    return 1;
}
