// Trains ResNet-18 on CIFAR-10, with augmentation on worker threads and mixed precision.
#include <CLI/CLI.hpp>
#include <tenon/data/transforms.hpp>
#include <tenon/models/resnet.hpp>
#include <tenon/optim/schedules.hpp>
#include <tenon/tenon.hpp>

#include <cstdio>

using namespace tenon;

namespace {

struct Arguments {
    std::string data = "datasets/cifar10";
    int epochs = 30;
    int batch_size = 128;
    int workers = 4;
    std::string precision;
    std::string save;
    std::uint64_t seed = 0;
};

/// Runs for each sample on a worker. Images stay bytes until they are on the device, which quarters the upload.
std::pair<Tensor, Tensor> augment(const Tensor& image, const Tensor& label) {
    return {data::random_horizontal_flip(data::random_crop(image, 32, {.padding = 4})), label};
}

Tensor prepare(const Tensor& images) {
    return data::normalize(data::to_float(images), {0.4914, 0.4822, 0.4465}, {0.247, 0.243, 0.262});
}

double accuracy(models::ResNet& model, const data::LabeledImages& set) {
    const NoGrad no_grad;
    model.eval();
    Tensor correct = zeros({}, {.dtype = DType::i64});
    for (const auto [images, labels] : data::Loader(data::TensorDataset(set.images, set.labels), {.batch_size = 500}))
        correct += sum(argmax(model(prepare(images)), 1) == labels);
    return correct.item() / static_cast<double>(set.labels.size(0));
}

void train(const Arguments& arguments) {
    const data::LabeledImages training = data::read_cifar10(arguments.data, data::Split::train);
    const data::LabeledImages testing = data::read_cifar10(arguments.data, data::Split::test);
    const bool is_mixed = arguments.precision.empty() ? !current_device().is_cpu() : arguments.precision == "bf16";

    manual_seed(arguments.seed);
    data::Loader loader(
        data::transform(data::TensorDataset(training.images, training.labels), augment),
        {.batch_size = arguments.batch_size, .shuffle = true, .drop_last = true, .num_workers = arguments.workers});
    if (loader.size() == 0) fail("there are fewer than ", arguments.batch_size, " images in ", arguments.data);
    models::ResNet model = models::resnet18({.num_classes = 10, .stem = models::Stem::cifar});
    optim::SGD optimizer(model.parameters(), {.momentum = 0.9, .weight_decay = 5e-4, .nesterov = true});
    optim::OneCycleLR schedule(optimizer, 0.1, arguments.epochs * loader.size());

    const auto step = compile([&](const Tensor& images, const Tensor& labels) {
        // bf16 has the range of f32, so the loss needs no scaling.
        const Autocast autocast(is_mixed ? std::optional(DType::bf16) : std::nullopt);
        Tensor loss = cross_entropy(model(prepare(images)), labels);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss;
    });
    for (int epoch = 1; epoch <= arguments.epochs; ++epoch) {
        ProgressBar progress(text_of("epoch ", epoch), loader.size());
        for (const auto [images, labels] : loader) {
            const Tensor loss = step(images, labels);
            schedule.step();
            if (progress.advance()) progress.set_note("loss " + to_string(loss));
        }
        if (!arguments.save.empty()) save(model, arguments.save);
    }
    std::printf("test accuracy %.4f\n", accuracy(model, testing));
}

}  // namespace

int main(int argc, char** argv) try {
    Arguments arguments;
    CLI::App app("Trains ResNet-18 on CIFAR-10.");
    app.option_defaults()->always_capture_default();
    app.add_option("--data", arguments.data, "The folder that `tenon fetch cifar10` filled");
    app.add_option("--epochs", arguments.epochs, "Passes over the training set")->check(CLI::Range(1, 1000000));
    app.add_option("--batch-size", arguments.batch_size, "Images in a step");
    app.add_option("--workers", arguments.workers, "Threads that augment images");
    app.add_option("--precision", arguments.precision, "By default bf16 on a GPU")
        ->check(CLI::IsMember({"f32", "bf16"}));
    app.add_option("--save", arguments.save, "A safetensors file for the weights after each epoch");
    app.add_option("--seed", arguments.seed, "Decides the weights, the order and the augmentation");
    CLI11_PARSE(app, argc, argv);

    train(arguments);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "cifar10: %s\n", error.what());
    return 1;
}
