// The integer dtypes of ABI 1.1 and the bitwise functions, against C++'s own arithmetic. The frozen device is shown
// none of them, and fails if it is.
#include "testing.hpp"

namespace tenon::test {
namespace {

using enum DType;

class Integers : public OnBackend {
protected:
    static void SetUpTestSuite() { add_plugin_folder(program_folder() + "/../lib/frozen"); }
};

INSTANTIATE_TEST_SUITE_P(On, Integers, testing::Values("cpu_reference", "cpu_onednn", "frozen", "cuda_custom"),
                         [](const auto& info) { return std::string(info.param); });

template <class T>
std::vector<T> awkward_values() {
    constexpr T low = std::numeric_limits<T>::min(), high = std::numeric_limits<T>::max();
    return {high, 1, low, 7, static_cast<T>(-1), high / 2 + 1, 3, static_cast<T>(0x9e3779b97f4a7c15), high - 1, 0};
}

template <class T>
Tensor tensor_of(const std::vector<T>& values) {
    return from_host(values.data(), std::is_same_v<T, std::uint64_t> ? u64 : dtype_of<T>(), values.size());
}

template <class Function>
void for_each_type(const Function& function) {
    std::apply([&](auto... zero) { (function(zero), ...); },
               std::tuple<std::int8_t, std::int16_t, std::uint16_t, std::uint32_t, std::uint64_t, std::int32_t,
                          std::int64_t>());
}

TEST_P(Integers, ComputeAsCppDoes) {
    for_each_type([]<class T>(T) {
        const std::vector<T> values = awkward_values<T>();
        const Tensor b = tensor_of(values), a = b.unsqueeze(1), divisor = where(b == 0, 1, b);
        SCOPED_TRACE(name_of(a.dtype()));
        using Wide = __int128;
        const auto expect = [&](const char* name, const Tensor& actual, Wide (*rule)(Wide, Wide)) {
            std::vector<T> expected;
            for (const T x : values) {
                for (const T y : values) expected.push_back(static_cast<T>(rule(x, y)));
            }
            EXPECT_EQ(actual.to_vector<T>(), expected) << name;
        };
        expect("-", a - b, [](Wide x, Wide y) { return x - y; });
        expect("*", a * b, [](Wide x, Wide y) -> Wide { return std::uint64_t(x) * std::uint64_t(y); });
        expect("<", a < b, [](Wide x, Wide y) -> Wide { return x < y; });
        expect("maximum", maximum(a, b), [](Wide x, Wide y) { return std::max(x, y); });
        expect("fmod", fmod(a, divisor), [](Wide x, Wide y) { return y == 0 ? 0 : x % y; });
        expect("//", floor_divide(a, divisor), [](Wide x, Wide y) { return y == 0 ? x : (x - (x % y + y) % y) / y; });
        expect("&", a & b, [](Wide x, Wide y) { return x & y; });
        expect("|", a | b, [](Wide x, Wide y) { return x | y; });
        expect("^ ~", a ^ ~b, [](Wide x, Wide y) { return x ^ ~y; });
        expect("<<", a << b, [](Wide x, Wide y) { return y < 0 || y > 63 ? 0 : x << y; });
        expect(">>", a >> b, [](Wide x, Wide y) { return x >> (y < 0 || y > 64 ? 64 : y); });
    });
}

TEST_P(Integers, AreConvertedOrderedAndMoved) {
    for_each_type([]<class T>(T) {
        std::vector<T> values = awkward_values<T>();
        const Tensor x = tensor_of(values);
        SCOPED_TRACE(name_of(x.dtype()));
        EXPECT_EQ(x.to_vector<float>(), std::vector<float>(values.begin(), values.end()));
        EXPECT_EQ(x.to_vector<double>(), std::vector<double>(values.begin(), values.end()));
        EXPECT_EQ(x.to_vector<std::int16_t>(), std::vector<std::int16_t>(values.begin(), values.end()));
        EXPECT_EQ(x.max().item<T>(), values[0]);
        EXPECT_EQ(x.max().item(), static_cast<double>(values[0]));
        EXPECT_HOLDS(to_string(x), std::to_string(values[0]));
        EXPECT_EQ(x.argmin().item<int>(), 2);
        EXPECT_EQ(x[tensor({7, 0})].to_vector<T>(), (std::vector{values[7], values[0]}));
        const T large = std::numeric_limits<T>::max() / 2 + 1;
        EXPECT_EQ(full({}, static_cast<double>(large), {.dtype = f64}).to(x.dtype()).item<T>(), large);

        x[tensor({1, 3})] = x.slice(0, 7, 9);
        x.slice(0, 0, {}, 2) += 1;
        values[1] = values[7], values[3] = values[8];
        for (std::size_t at = 0; at < values.size(); at += 2)
            values[at] = static_cast<T>(std::uint64_t(values[at]) + 1);
        EXPECT_EQ(x.to_vector<T>(), values);
        std::ranges::sort(values);
        EXPECT_EQ(x.sort().values.to_vector<T>(), values);
        EXPECT_EQ(x.topk(1).values.item<T>(), values.back());
    });
}

TEST_P(Integers, MeanTheSameWhenCompiled) {
    for_each_type([]<class T>(T) {
        const auto mix = [](const Tensor& x, const Tensor& state) {
            state += x * 3;
            const Tensor hashed = (state ^ (state >> 3)) * 5 + 1;
            return Tensors{hashed.to(f32) / 2, hashed.flip(0), hashed.max(), hashed.to(i8).to(f32).sum()};
        };
        const Tensor x = tensor_of(awkward_values<T>()), eager_state = x.clone(), compiled_state = x.clone();
        auto compiled = compile(mix);
        for (int call = 0; call < 4; ++call) {
            const Tensors expected = mix(x, eager_state), actual = compiled(x, compiled_state);
            for (std::size_t at = 0; at < expected.size(); ++at)
                EXPECT_TRUE(equal(actual[at], expected[at])) << x.dtype() << ", call " << call << ", result " << at;
        }
    });
}

TEST_P(Integers, ServeAsIndices) {
    const Tensor tokens = tensor(std::vector<std::uint16_t>{40000, 2});
    EXPECT_EQ(tokens.dtype(), u16);
    EXPECT_CLOSE(embedding(tokens, arange(50000.0).unsqueeze(1)), {{40000}, {2}});
}

TEST(IntegerPromotion, TakesTheSmallestDtypeThatHoldsBoth) {
    EXPECT_EQ(promote_types(u8, i8), i16);
    EXPECT_EQ(promote_types(u16, i16), i32);
    EXPECT_EQ(promote_types(u32, i8), i64);
    EXPECT_EQ(promote_types(u8, i32), i32);
    EXPECT_EQ(promote_types(u64, u16), u64);
    EXPECT_ERROR(promote_types(u64, i8), "u64 and i8");
    EXPECT_ERROR(full({}, 128, {.dtype = i8}), "does not fit in i8");
    EXPECT_ERROR(ones(2) & 1, "bitwise_and", "f32");
}

}  // namespace
}  // namespace tenon::test
