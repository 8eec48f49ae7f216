// cpu_onednn's `map`: random programs over random layouts, and the accuracy of its vector functions.
#include <bit>

#include "cpu_onednn_fixture.hpp"

namespace tenon {
namespace {

/// Writes a program whose floating values are all whole and small, so that every rounding gives the same result.
class WholeProgram {
public:
    static constexpr DType value_types[] = {DType::f32, DType::f32, DType::f64, DType::i32, DType::i64};

    WholeProgram(std::uint64_t seed, std::int64_t input_count, std::int64_t length) : random_(seed) {
        const DType usual = value_types[random_() % 5];
        const auto type = [&] { return random_() % 4 == 0 ? value_types[random_() % 5] : usual; };
        emit(TENON_OP_CONSTANT, DType::i64, 2, 2);
        for (std::int64_t input = 0; input < input_count; ++input) emit(TENON_OP_INPUT, type(), 3, input);
        for (std::int64_t step = 0; step < length; ++step) add_step(type());
    }

    /// The last value is the first result.
    Attributes attributes(std::int64_t output_count) {
        Shape results = std::ssize(types_) - 1;
        while (results.size() < output_count) results.push_back(any_value());
        return {{"program", words_}, {"results", results}};
    }

private:
    static constexpr double largest = 30'000;

    std::int64_t emit(int opcode, DType dtype, double bound, std::int64_t a = 0, std::int64_t b = 0,
                      std::int64_t c = 0) {
        words_.append(Shape(opcode, static_cast<int>(dtype), a, b, c));
        types_.push_back(compute_type(dtype));
        bounds_.push_back(bound);
        return std::ssize(types_) - 1;
    }

    std::int64_t any_value() {
        for (;;) {
            const std::size_t among = random_() % 2 == 0 ? types_.size() : std::min<std::size_t>(types_.size(), 3);
            const std::size_t value = types_.size() - 1 - random_() % among;
            if (bounds_[value] <= largest) return static_cast<std::int64_t>(value);
        }
    }

    std::int64_t value_of(DType type) {
        const std::int64_t value = any_value();
        return types_[value] == type ? value : emit(TENON_OP_CAST, type, bounds_[value], value);
    }

    void add_position(DType type) {
        const std::int64_t modulus = emit(TENON_OP_CONSTANT, DType::i64, 97, 97);
        const bool draws = random_() % 2 == 0;
        std::int64_t value = emit(draws ? TENON_OP_RANDOM : TENON_OP_INDEX, DType::i64, 1e30, 0, modulus);
        if (draws && is_floating(type)) {
            const std::int64_t scale = emit(TENON_OP_CONSTANT, type, 1e30, std::bit_cast<std::int64_t>(0x1p53));
            value = emit(TENON_OP_MUL, type, 1e30, emit(TENON_OP_RANDOM, type, 1e30, modulus, 0), scale);
            value = emit(TENON_OP_CAST, DType::i64, 1e30, value);
        }
        emit(TENON_OP_REM, DType::i64, 97, value, modulus);
    }

    void add_step(DType type) {
        const std::int64_t a = value_of(type), b = value_of(type);
        const double bound = std::max(bounds_[a], bounds_[b]);
        const int choice = static_cast<int>(random_() % 16);
        if (choice == 0) return add_position(type);
        if (choice == 1 && bound <= 256) {
            emit(TENON_OP_CAST, static_cast<DType>(random_() % 4), bound, a);
        } else if (choice < 5) {
            const std::int64_t c = value_of(type);
            const std::int64_t test = emit(TENON_OP_EQ + static_cast<int>(random_() % 4), DType::boolean, 1, a, b);
            emit(TENON_OP_SELECT, type, std::max(bound, bounds_[c]), test, c, b);
        } else if (choice < 9 && bounds_[a] * bounds_[b] <= largest) {
            emit(TENON_OP_MUL, type, bounds_[a] * bounds_[b], a, b);
        } else if (choice < 14 && 2 * bound <= largest) {
            emit(choice % 2 == 0 ? TENON_OP_ADD : TENON_OP_SUB, type, 2 * bound, a, b);
        } else {
            emit(choice % 2 == 0 ? TENON_OP_MIN : TENON_OP_MAX, type, bound, a, b);
        }
    }

    std::mt19937_64 random_;
    Shape words_;
    std::vector<DType> types_;
    std::vector<double> bounds_;
};

class CpuOnednnMap : public OnCpuOnednn {
protected:
    /// Adds one map's operands. Outputs are often inputs, and an input is sometimes passed twice.
    void add_operands(std::int64_t input_count, std::int64_t output_count, std::vector<Array>& inputs,
                      std::vector<Array>& outputs) {
        const Shape shape = random_shape(1 + below(4), one_of({40, 3'000, 40'000}));
        const auto dtype = [&] { return below(2) == 0 ? DType::f32 : all_dtypes[below(8)]; };
        const std::size_t first = inputs.size();
        for (std::int64_t at = 0; at < input_count; ++at) {
            if (at > 0 && below(8) == 0) {
                inputs.push_back(Array(inputs.back()));
            } else {
                inputs.push_back(random_array(dtype(), below(6) == 0 ? Shape() : shape, true));
            }
        }
        for (std::int64_t at = 0; at < output_count; ++at) {
            const Array* input = at < input_count && below(2) == 0 ? &inputs[first + at] : nullptr;
            const bool is_free = input != nullptr && std::ranges::none_of(outputs, [&](const Array& output) {
                                     return output.storage() == input->storage();
                                 });
            const bool aliases = is_free && input->shape() == shape && !input->layout().may_overlap();
            outputs.push_back(aliases ? *input : random_array(dtype(), shape, false));
        }
    }

    static Attributes unary(int opcode, DType type) {
        const int code = static_cast<int>(type);
        return {{"program", Shape(int{TENON_OP_INPUT}, code, 0, 0, 0, opcode, code, 0, 0, 0)}, {"results", 1}};
    }

    static Array vector_of(DType dtype, std::int64_t count) {
        return Array::empty(Layout::contiguous(dtype, count), Device::cpu());
    }

    /// Evenly spread bit patterns, so every binade of both signs, subnormals and NaN, and then the special values.
    static Array all_kinds_of_floats() {
        constexpr std::int64_t count = 1 << 17;
        constexpr float infinity = std::numeric_limits<float>::infinity();
        const Array array = vector_of(DType::f32, count);
        auto* values = static_cast<float*>(array.address());
        for (std::uint32_t at = 0; at < count; ++at) values[at] = std::bit_cast<float>(at * 32'771U);
        std::ranges::copy(
            std::initializer_list<float>{0, -0.0F, 1, -1, infinity, -infinity, 88.72283F, 88.72284F, -103.97F, 65'519,
                                         65'520, 1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-11F, 0x1p-25F},
            values);
        return array;
    }
};

TEST_F(CpuOnednnMap, RunsRandomProgramsOnRandomLayouts) {
    for (int sample = 0; sample < 250 && !HasFailure(); ++sample) {
        const std::int64_t input_count = below(5), output_count = one_of({1, 1, 2, 3});
        std::vector<Array> inputs, outputs;
        add_operands(input_count, output_count, inputs, outputs);
        WholeProgram program(below(1 << 30), input_count, one_of({0, 1, 2, 4, 12}));
        expect_same_as_reference(base::map_op, inputs, program.attributes(output_count), outputs);
    }
}

TEST_F(CpuOnednnMap, RunsManyMapsAtOnce) {
    for (int sample = 0; sample < 10 && !HasFailure(); ++sample) {
        const std::int64_t count = 1 + below(9);
        std::vector<Array> inputs, outputs;
        for (std::int64_t map = 0; map < count; ++map) add_operands(4, 3, inputs, outputs);
        expect_same_as_reference(*find_op("map_each"), inputs,
                                 WholeProgram(below(1 << 30), 4, 6).attributes(3).with({"count", count}), outputs);
    }
}

TEST_F(CpuOnednnMap, CopiesBetweenRandomLayouts) {
    for (int sample = 0; sample < 200 && !HasFailure(); ++sample) {
        const DType dtype = all_dtypes[sample % 8];
        const Shape shape = random_shape(1 + below(4), one_of({3'000, 70'000}));
        const Attributes copy{{"program", Shape(int{TENON_OP_INPUT}, static_cast<int>(compute_type(dtype)), 0, 0, 0)},
                              {"results", Shape(0)}};
        expect_same_as_reference(base::map_op, {random_array(dtype, shape, true, -99, 99)}, copy,
                                 {random_array(dtype, shape, false)});
    }
}

TEST_F(CpuOnednnMap, StreamsOutputsLargerThanTheCache) {
    // Rows far apart make a large extent out of few elements. They start at every alignment.
    constexpr std::int64_t rows = 9, columns = 1501, step = 400'001;
    const Array all = vector_of(DType::f64, rows * step);
    auto* values = static_cast<double*>(all.address());
    const Array input = base::copy_as(random_array(DType::f64, {rows, columns}, false, 1, 99),
                                      Layout::contiguous(DType::f64, {rows, columns}));
    const Array output = all.view({rows, columns}, {step, 1}, 1);
    for (const double sign : {1, -1}) {
        for (std::int64_t row = 0; row < rows; ++row) std::fill_n(values + row * step, columns + 2, 0.0);
        sign > 0 ? base::copy(input, output)
                 : static_cast<void>(apply(base::map_op, {input}, unary(TENON_OP_NEG, DType::f64), {output}));
        for (std::int64_t row = 0; row < rows; ++row) {
            std::vector<double> expected(columns + 2);
            const double* source = static_cast<double*>(input.address()) + row * columns;
            std::transform(source, source + columns, expected.begin() + 1, [&](double value) { return sign * value; });
            ASSERT_TRUE(std::equal(expected.begin(), expected.end(), values + row * step)) << "row " << row;
        }
    }
}

TEST_F(CpuOnednnMap, RoundsToSixteenBitsAsTheReferenceDoes) {
    const Array input = all_kinds_of_floats();
    for (const DType dtype : {DType::bf16, DType::f16}) {
        const Array rounded = vector_of(dtype, input.numel());
        expect_same_as_reference(base::map_op, {input}, unary(TENON_OP_CAST, DType::f32), {rounded});
        expect_same_as_reference(base::map_op, {rounded}, unary(TENON_OP_CAST, DType::f32),
                                 {vector_of(DType::f32, input.numel())});
    }
}

TEST_F(CpuOnednnMap, VectorFunctionsAreWithinTwoUlp) {
    const std::pair<int, double (*)(double)> functions[] = {
        {TENON_OP_EXP, std::exp}, {TENON_OP_LOG, std::log}, {TENON_OP_TANH, std::tanh}, {TENON_OP_ERF, std::erf}};
    const Array input = all_kinds_of_floats();
    const Array output = vector_of(DType::f32, input.numel());
    for (const auto& [opcode, function] : functions) {
        apply(base::map_op, {input}, unary(opcode, DType::f32), {output});
        for (std::int64_t at = 0; at < input.numel(); ++at) {
            const float x = static_cast<float*>(input.address())[at], got = static_cast<float*>(output.address())[at];
            const double exact = function(x);
            const auto rounded = static_cast<float>(exact);
            const double ulp = std::nextafter(std::fabs(rounded), INFINITY) - std::fabs(rounded);
            const bool is_near = std::isfinite(rounded) ? std::fabs(got - exact) <= 2 * ulp : got == rounded;
            if (std::isnan(exact) ? std::isnan(got) : is_near && std::signbit(got) == std::signbit(exact)) continue;
            FAIL() << "opcode " << opcode << " of " << x << " gives " << got << ", not " << exact;
        }
    }
}

TEST_F(CpuOnednnMap, LibraryFunctionsAreWithinFourEpsilonInAndBeyondTheirRanges) {
    const Tensor floats(all_kinds_of_floats());
    const auto expect_near = [](const Tensor& input, const std::function<Tensor(const Tensor&)>& function) {
        const Tensor actual = function(input);
        const BackendScope reference("cpu_reference");
        EXPECT_CLOSE(
            actual, function(input),
            {.relative = 4 * epsilon_of(input.dtype()), .absolute = input.dtype() == DType::f32 ? 1e-44 : 1e-322});
    };
    using Function = Tensor (*)(const Tensor&);
    for (const Function function :
         std::initializer_list<Function>{sin, cos, tan, asin, acos, atan, sinh, cosh, log1p, expm1, exp2})
        expect_near(floats, function);
    const Tensor doubles = floats.to(DType::f64);
    for (const Function function : std::initializer_list<Function>{exp, log, log1p, sin, cos, tan, asin, acos, atan,
                                                                   sinh, cosh, tanh, erf, expm1}) {
        expect_near(cat({doubles, doubles / 3, doubles * 1e-280, doubles * 1e270}), function);
        const Tensor zeros = tensor({0.0, -0.0}, {DType::f64}), is_negative = 1 / function(zeros) < 0;
        const BackendScope reference("cpu_reference");
        EXPECT_TRUE(equal(is_negative, 1 / function(zeros) < 0));
    }
    for (const Tensor& exponent : {tensor(2.4), tensor(-7.0), flip(floats, 0), 120 / log2(abs(floats)), tensor(0.0)})
        expect_near(floats, [&](const Tensor& x) { return pow(x, exponent); });
    EXPECT_CLOSE(pow(3, arange(15.0)), pow(3, arange(15)), {.relative = 0, .absolute = 0});
    EXPECT_CLOSE(exp2(arange(40.0)), pow(2, arange(40)), {.relative = 0, .absolute = 0});
}

TEST_F(CpuOnednnMap, RoundsLargeIntegersAsTheReferenceDoes) {
    const Tensor sizes = floor_divide(randint(0, INT64_MAX, 630), pow(2, remainder(arange(630), 63)));
    const Tensor integers = cat({sizes, -1 - sizes, tensor({INT64_MIN, INT64_MAX})}), actual = integers.to(DType::f64);
    const BackendScope reference("cpu_reference");
    EXPECT_TRUE(equal(actual, integers.to(DType::f64)));
}

TEST_F(CpuOnednnMap, RemaindersAreExact) {
    const Tensor floats(all_kinds_of_floats());
    const Tensor divisors = rand(floats.shape()) + 0.01,
                 multiples = divisors * randint(-9'000'000, 9'000'000, floats.shape());
    const std::pair<Tensor, Tensor> pairs[] = {
        {floats, flip(floats, 0)}, {floats, roll(floats, 700)}, {floats, divisors}, {multiples, divisors}};
    for (const DType dtype : {DType::f32, DType::f64}) {
        for (const auto& [x, y] : pairs) {
            const Tensor actual = fmod(x.to(dtype), y.to(dtype));
            const BackendScope reference("cpu_reference");
            const Tensor expected = fmod(x.to(dtype), y.to(dtype));
            EXPECT_CLOSE(actual, expected, {.relative = 0, .absolute = 0});
            EXPECT_TRUE(equal(1 / actual < 0, 1 / expected < 0));
        }
    }
}

}  // namespace
}  // namespace tenon
