// The MLP of `mnist`, trained by several processes: `mpirun -n 2 distributed`. It also runs alone.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>

#include "../mnist/images.hpp"
#include "../mnist/models.hpp"

using namespace tenon;

namespace {

struct Arguments {
    int epochs = 5;
    std::string data = "/usr/share/datasets/fashion-mnist";
    std::string checkpoint;
};

/// Each rank counts in its part of the set.
double accuracy(const mnist::Mlp& model, data::Loader<data::TensorDataset<2>>& loader) {
    const NoGrad no_grad;
    Tensor correct = zeros({}, {.dtype = DType::i64});
    for (const auto [images, labels] : loader) correct += sum(argmax(model(images), 1) == labels);
    return distributed::all_reduce(correct).item() / static_cast<double>(loader.dataset().size());
}

void train(const Arguments& arguments) {
    distributed::init();
    const bool prints = distributed::rank() == 0;
    const int ranks = distributed::world_size();
    if (prints) std::printf("training mlp on %s, in a world of %d\n", current_device().kind().c_str(), ranks);

    manual_seed(distributed::rank());
    mnist::Mlp model;
    const distributed::DataParallel parallel(model);
    optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});
    data::Loader training(mnist::read_images(arguments.data, data::Split::train),
                          {.batch_size = std::max(128 / ranks, 1), .shuffle = true, .shard = true});
    data::Loader testing(mnist::read_images(arguments.data, data::Split::test),
                         {.batch_size = 500, .shard = true, .equal_steps = false});

    const Checkpoint state{{"model", model}, {"optimizer", optimizer}, {"loader", training}};
    const bool saves = !arguments.checkpoint.empty();
    if (saves && std::filesystem::exists(arguments.checkpoint)) state.load(arguments.checkpoint);

    const auto step = compile([&](const Tensor& images, const Tensor& labels) {
        const Tensor loss = cross_entropy(model(images), labels);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss.detach();
    });
    while (training.epoch() < arguments.epochs) {
        Tensor loss_sum = zeros({});
        for (const auto [images, labels] : training) loss_sum += step(images, labels);
        const double loss = distributed::all_reduce(loss_sum / training.size(), distributed::ReduceOp::mean).item();
        if (prints) std::printf("epoch %d: loss %.4f\n", static_cast<int>(training.epoch()), loss);
        std::fflush(stdout);
        if (saves) state.save(arguments.checkpoint);
    }
    const double result = accuracy(model, testing);
    if (prints) std::printf("test accuracy %.4f\n", result);
}

}  // namespace

int main(int argc, char** argv) try {
    Arguments arguments;
    CLI::App app("Trains an MLP on Fashion-MNIST or MNIST, in as many processes as mpirun or srun starts.");
    app.option_defaults()->always_capture_default();
    app.add_option("--epochs", arguments.epochs, "Passes over the training set")->check(CLI::Range(0, 1000000));
    app.add_option("--data", arguments.data, "The folder with the four IDX files");
    app.add_option("--checkpoint", arguments.checkpoint,
                   "The file to save the run in after each epoch, and to resume from if it exists");
    CLI11_PARSE(app, argc, argv);

    train(arguments);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "distributed: %s\n", error.what());
    return 1;
}
