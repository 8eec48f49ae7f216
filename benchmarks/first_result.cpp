// A process that prints one result and ends: `first_result sum` or `first_result product`.
// scripts/compare_footprint.py times it, and also builds it with -DWITH_LIBTORCH.
#ifdef WITH_LIBTORCH
#include <torch/torch.h>
namespace library = torch;
#else
#include <tenon/tenon.hpp>
namespace library = tenon;
#endif

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
    const bool multiplies = argc > 1 && std::string_view(argv[1]) == "product";
    const library::Tensor x = library::ones({64, 64});
    std::printf("%.0f\n", (multiplies ? library::matmul(x, x) : x * 64).sum().item<float>());
    std::fflush(stdout);
}
