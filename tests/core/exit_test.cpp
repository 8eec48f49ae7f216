// Programs that exit while Tenon is still in use. Each runs in a new process, and must end with status 0 in silence.
#include <atomic>
#include <filesystem>
#include <thread>

#include "fixtures.hpp"

namespace tenon::test {
namespace {

/// These are made before any plugin is loaded, and so are destroyed after the static objects of plugins' libraries.
Tensor global_tensor;
std::jthread global_thread;
struct LastWork {
    std::function<void()> work;

    ~LastWork() {
        if (work) work();
    }
} last_work;

std::atomic<int> steps_done = 0;

/// Each step has a new size, so that kernels are still being prepared and timed.
void convolve(int step) {
    const Tensor image = ones({2, 4, 8 + step, 8}).requires_grad_();
    sum(conv2d(image, ones({8, 4, 3, 3}))).backward();
    if (image.grad().get({0, 0, 3, 3}) != 8 * 3 * 3) std::abort();
}

/// In f64, which `cpu_onednn` leaves to OpenBLAS.
void multiply(int) {
    const Tensor matrix = ones({128, 128}, {.dtype = DType::f64});
    if (matmul(matrix, matrix).get({0, 0}) != 128) std::abort();
}

void repeat(const std::stop_token& token, void (*step)(int)) {
    for (int count = 0; !token.stop_requested(); ++count, ++steps_done) step(count);
}

void wait_for_steps() {
    const int wanted = steps_done + 3;
    while (steps_done < wanted) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

/// Flushing files is the last thing that a process does. A slow one lets other threads meet the finalised libraries.
void linger_at_the_very_end() {
    const auto write = [](void*, const char*, std::size_t bytes) -> ssize_t {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        return bytes;
    };
    std::fputc('.', fopencookie(nullptr, "w", {.write = write}));
}

void expect_silent_exit(const std::function<void()>& program) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT((program(), std::exit(0)), testing::ExitedWithCode(0), testing::Eq(""));
}

TEST(Exit, IsSilentWithATensorOfALinkedPluginInAGlobal) {
    expect_silent_exit([] {
        const TemporaryFolder folder;
        std::filesystem::copy(test_plugin_folder() + "/libtenon_toy_device.so", folder.path());
        std::filesystem::create_symlink("libtenon_toy_device.so", folder.path() + "/alias.so");
        add_plugin_folder(folder.path());
        add_plugin_folder(folder.path());
        if (std::ranges::count(inventory().plugins, "toy_device", &PluginInfo::name) != 1) std::abort();
        global_tensor = ones(3, {.device = "toy"}).requires_grad_() * 2;
    });
}

TEST(Exit, IsSilentWhenAGlobalsDestructorRunsOps) {
    expect_silent_exit([] {
        set_default_backend("cpu");
        convolve(0);
        last_work.work = [] {
            convolve(0);
            convolve(1);
        };
    });
}

TEST(Exit, LeavesACompiledStepComputingTheSame) {
    struct Model : nn::Module {
        nn::Conv2d convolution{2, 8, 3};
        nn::BatchNorm2d norm{8};
        nn::LSTM lstm{4, 3};
        TENON_MEMBERS(convolution, norm, lstm)
    };
    expect_silent_exit([] {
        set_default_backend("cpu");
        const auto model = std::make_shared<Model>();
        const auto gradient = compile([model](const Tensor& image) {
            const Tensor features = max_pool2d(relu(model->norm(model->convolution(image))), 2).flatten(2);
            return grad(sum(log_softmax(model->lstm(features * 0.5).output * 3, 2)), model->convolution.weight);
        });
        const Tensor image = randn({3, 2, 6, 6});
        last_work.work = [gradient, image, expected = gradient(image)] {
            if (!close(gradient(image), expected)) std::abort();
        };
    });
}

TEST(Exit, IsSilentWhileADetachedThreadRunsOps) {
    for (const auto step : {convolve, multiply}) {
        expect_silent_exit([&] {
            set_default_backend("cpu");
            std::thread(repeat, std::stop_token(), step).detach();
            wait_for_steps();
            linger_at_the_very_end();
        });
    }
}

TEST(Exit, IsSilentWhenAGlobalJoinsAThreadThatRunsOps) {
    expect_silent_exit([] {
        set_default_backend("cpu");
        global_thread = std::jthread(repeat, convolve);
        wait_for_steps();
        last_work.work = wait_for_steps;
    });
}

}  // namespace
}  // namespace tenon::test
