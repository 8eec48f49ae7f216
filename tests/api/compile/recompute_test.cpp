// On a device that is no processor, nodes compute what an earlier one would have stored for them.
#include "testing.hpp"

namespace tenon::test {
namespace {

class Recomputing : public testing::Test {
protected:
    Recomputing() {
        add_plugin_folder(program_folder() + "/../lib/core_tests");
        backend_.emplace("toy");
    }

    /// Compares compiled calls with an eager one, and returns whether a map stores two large results.
    static bool stores_both(const std::function<Tensor(const Tensor&, const Tensor&)>& function) {
        // The device has room for only a few such tensors.
        const Tensor x = randn({1 << 16, 4}).to(Device::cpu()), weight = randn({4, 4});
        const Tensor expected = function(x.to(weight.device()), weight).to(Device::cpu());
        const auto compiled = compile(function);
        for (int call = 0; call < 3; ++call)
            EXPECT_CLOSE(compiled(x.to(weight.device()), weight).to(Device::cpu()), expected);
        return compiled.plan().find("-> f32[65536, 4], f32[65536, 4]") != std::string::npos;
    }

private:
    std::optional<BackendScope> backend_;
};

TEST_F(Recomputing, TakesAValueFromAnInputThatIsStillThere) {
    EXPECT_FALSE(stores_both([](const Tensor& x, const Tensor& weight) {
        const Tensor square = x * x;
        return matmul(square + 1, weight) * square;
    }));
}

TEST_F(Recomputing, LeavesOneWhoseInputChangesMeanwhile) {
    EXPECT_TRUE(stores_both([](const Tensor& x, const Tensor& weight) {
        const Tensor square = x * x, product = matmul(square + 1, weight);
        x.slice(0, 0, 1).zero_();
        return product * square;
    }));
}

TEST_F(Recomputing, LeavesOneThatWouldKeepMoreAlive) {
    EXPECT_TRUE(stores_both([](const Tensor& x, const Tensor& weight) {
        const Tensor mixed = x * matmul(x, weight);
        return matmul(mixed + 1, weight) * mixed;
    }));
}

}  // namespace
}  // namespace tenon::test
