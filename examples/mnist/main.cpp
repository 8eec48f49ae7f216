// Trains a classifier on Fashion-MNIST or MNIST. TENON_BACKEND decides where: this program does not know.
#include <tenon/io/checkpoint.hpp>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "images.hpp"
#include "models.hpp"

using namespace tenon;

namespace {

struct Arguments {
    std::string model = "mlp";
    int epochs = 5;
    std::string data = "/usr/share/datasets/fashion-mnist";
    std::uint64_t seed = 0;
    std::string checkpoint;
    int checkpoint_every = 200;
    std::string log;
};

template <class Model>
double accuracy(Model& model, data::Loader<data::TensorDataset<2>>& loader) {
    const NoGrad no_grad;
    model.eval();
    Tensor correct = zeros({}, {.dtype = DType::i64});
    for (const auto [images, labels] : loader) correct += sum(argmax(model(images), 1) == labels);
    return correct.item() / static_cast<double>(loader.dataset().size());
}

void write_log(const std::string& path, const std::string& csv) {
    if (!path.empty() && !(std::ofstream(path) << csv << std::flush)) fail(path, ": cannot write it");
}

template <class Model>
void train(const Arguments& arguments) {
    std::printf("training %s on %s\n", arguments.model.c_str(), to_string(current_device()).c_str());
    std::fflush(stdout);

    manual_seed(arguments.seed);
    Model model;
    optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});
    data::Loader training(mnist::read_images(arguments.data, data::Split::train), {.batch_size = 128, .shuffle = true});
    data::Loader testing(mnist::read_images(arguments.data, data::Split::test), {.batch_size = 500});

    // The log travels in the checkpoint's metadata, so that a resumed run neither repeats a row nor loses one.
    Tensor loss_sum = zeros({});
    Metadata notes{{"log", "epoch,train_loss,test_accuracy\n"}};
    const Checkpoint state{{"model", model}, {"optimizer", optimizer}, {"loader", training}, {"loss_sum", loss_sum}};
    const bool saves = !arguments.checkpoint.empty();
    if (saves && std::filesystem::exists(arguments.checkpoint)) notes = state.load(arguments.checkpoint);
    write_log(arguments.log, notes["log"]);

    while (training.epoch() < arguments.epochs) {
        const std::int64_t epoch = training.epoch() + 1;
        ProgressBar progress(text_of("epoch ", epoch), training.size() - training.position().batch);
        model.train();
        for (const auto [images, labels] : training) {
            const Tensor loss = cross_entropy(model(images), labels);
            optimizer.zero_grad();
            loss.backward();
            optimizer.step();
            loss_sum += loss.detach() * labels.size(0);
            // Reading the loss waits for a GPU, so it is done only when the bar is redrawn.
            if (progress.advance()) progress.set_note("loss " + to_string(loss));
            if (saves && training.position().batch % arguments.checkpoint_every == 0) {
                state.save(arguments.checkpoint, notes);
            }
        }
        const double mean_loss = loss_sum.item() / static_cast<double>(training.dataset().size());
        notes["log"] += text_of(epoch, ",", mean_loss, ",", accuracy(model, testing), "\n");
        loss_sum.zero_();
        if (saves) state.save(arguments.checkpoint, notes);
        write_log(arguments.log, notes["log"]);
    }
    std::printf("test accuracy %.4f\n", accuracy(model, testing));
}

}  // namespace

int main(int argc, char** argv) try {
    Arguments arguments;
    CLI::App app("Trains a classifier on Fashion-MNIST or MNIST.");
    app.option_defaults()->always_capture_default();
    app.add_option("--model", arguments.model, "The network")->check(CLI::IsMember({"mlp", "cnn"}));
    app.add_option("--epochs", arguments.epochs, "Passes over the training set")->check(CLI::Range(0, 1000000));
    app.add_option("--data", arguments.data, "The folder with the four IDX files");
    app.add_option("--seed", arguments.seed, "Decides the weights, the order of samples and dropout");
    app.add_option("--checkpoint", arguments.checkpoint,
                   "The file to save the run in, and to resume from if it exists");
    app.add_option("--checkpoint-every", arguments.checkpoint_every,
                   "Batches between saves; each epoch's end is one too")
        ->check(CLI::Range(1, 1000000));
    app.add_option("--log", arguments.log, "A CSV file for each epoch's loss and test accuracy");
    CLI11_PARSE(app, argc, argv);

    arguments.model == "mlp" ? train<mnist::Mlp>(arguments) : train<mnist::Cnn>(arguments);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "mnist: %s\n", error.what());
    return 1;
}
