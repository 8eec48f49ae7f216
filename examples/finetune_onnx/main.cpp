// Gives an ONNX model for images a new head, trains all of it on Fashion-MNIST, and exports the result.
#include <tenon/tenon.hpp>

#include <CLI/CLI.hpp>
#include <cstdio>

using namespace tenon;

namespace {

struct Arguments {
    std::string model;
    std::string features;
    std::string output;
    std::string data = "/usr/share/datasets/fashion-mnist";
    std::int64_t side = 64;
    int steps = 300;
};

/// From `[N, 1, 28, 28]` in [0, 1] to ten logits.
struct Classifier : nn::Module {
    OnnxModel body;
    std::int64_t side;
    nn::Linear head;
    TENON_MEMBERS(body, head)

    explicit Classifier(const Arguments& arguments)
        : body(load_onnx(arguments.model, {.outputs = {arguments.features}})),
          side(arguments.side),
          head(features(zeros({1, 1, 28, 28})).size(1), 10) {}

    Tensor features(const Tensor& images) const {
        const Tensor resized =
            interpolate((images - 0.286) / 0.353, {.size = side, .mode = InterpolationMode::bilinear});
        return body({resized.expand({-1, 3, -1, -1})})[0].flatten(1);
    }

    Tensor operator()(const Tensor& images) const { return head(features(images)); }
};

data::TensorDataset<2> read_images(const Arguments& arguments, data::Split split) {
    const auto [images, labels] = data::read_mnist(arguments.data, split);
    return data::TensorDataset(images.to(current_device()) / 255, labels.to(current_device()));
}

void train(Classifier& model, const Arguments& arguments) {
    optim::AdamW optimizer(model.parameters(), {.lr = 1e-4});
    const auto step = compile([&](const Tensor& images, const Tensor& labels) {
        Tensor loss = cross_entropy(model(images), labels);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss;
    });
    data::Loader loader(read_images(arguments, data::Split::train), {.batch_size = 32, .shuffle = true});
    ProgressBar progress("training", arguments.steps);
    model.train();
    for (int done = 0; done < arguments.steps;) {
        for (const auto [images, labels] : loader) {
            const Tensor loss = step(images, labels);
            if (progress.advance()) progress.set_note("loss " + to_string(loss));
            if (++done == arguments.steps) break;
        }
    }
    model.eval();
}

double accuracy(const Classifier& model, const Arguments& arguments) {
    const NoGrad no_grad;
    data::Loader loader(read_images(arguments, data::Split::test), {.batch_size = 100});
    Tensor correct = zeros({}, {.dtype = DType::i64});
    for (const auto [images, labels] : loader) correct += sum(argmax(model(images), 1) == labels);
    return correct.item() / static_cast<double>(loader.dataset().size());
}

}  // namespace

int main(int argc, char** argv) try {
    Arguments arguments;
    CLI::App app("Fine-tunes an ONNX model for images on Fashion-MNIST, with a new head, and exports it.");
    app.option_defaults()->always_capture_default();
    app.add_option("model", arguments.model, "An .onnx file that takes [batch, 3, side, side]")->required();
    app.add_option("features", arguments.features, "The name of the value that its old head reads")->required();
    app.add_option("output", arguments.output, "The .onnx file to write")->required();
    app.add_option("--data", arguments.data, "The folder with the four IDX files");
    app.add_option("--side", arguments.side, "What the images are resized to")->check(CLI::Range(1, 4096));
    app.add_option("--steps", arguments.steps, "Batches of 32 to train on")->check(CLI::Range(0, 1000000));
    CLI11_PARSE(app, argc, argv);

    manual_seed(0);
    Classifier model(arguments);
    train(model, arguments);
    save_onnx([&](const Tensors& in) { return Tensors{model(in[0])}; }, {zeros({1, 1, 28, 28})}, arguments.output,
              {.input_names = {"images"}, .output_names = {"logits"}, .dynamic_axes = {{"images", 0, "batch"}}});
    std::printf("test accuracy %.4f\n", accuracy(model, arguments));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "finetune_onnx: %s\n", error.what());
    return 1;
}
