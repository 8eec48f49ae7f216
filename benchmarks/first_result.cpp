// A process that makes one product on the CPU and ends. scripts/compare_footprint.py times it, and also builds it with
// -DWITH_LIBTORCH.
#ifdef WITH_LIBTORCH
#include <torch/torch.h>
namespace library = torch;
#else
#include <tenon/tenon.hpp>
namespace library = tenon;
#endif

#include <cstdio>

int main() {
    const library::Tensor x = library::ones({64, 64});
    std::printf("%.0f\n", library::relu(library::matmul(x, x)).sum().item<float>());
    std::fflush(stdout);
}
