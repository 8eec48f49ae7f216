// What a device owes Tenon beyond the right numbers.
#include <tenon/pointwise.hpp>

#include <future>

#include "named_tests.hpp"

using namespace tenon;

namespace {

/// Made before the driver is loaded, and so destroyed after the driver's own globals.
Tensor global;

void draws_are_the_references() {
    const auto draw = [](const char* backend, DType dtype) {
        const BackendScope scope(backend);
        Generator generator;
        generator.set_state({.seed = 0x123456789abcdef0, .counter = 0xfedcba987});
        const RandomOptions options{.dtype = dtype, .generator = &generator};
        const Shape shape{7, 10001};
        return (is_floating(dtype) ? rand(shape, options) : randint(0, 1LL << 62, shape, options)).to(Device::cpu());
    };
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::f16, DType::i64}) {
        const double differences = sum(draw("opencl", dtype) != draw("cpu_reference", dtype)).item();
        expect(differences == 0, differences, " draws of ", name_of(dtype), " differ");
    }
}

void expect_fault(const std::string& expected) {
    std::string message = "no error";
    try {
        synchronize();
    } catch (const Error& error) {
        message = error.what();
    }
    expect(message.starts_with(expected), "expected '", expected, "', but got '", message, "'");
    synchronize();  // the record is clear again
}

void faults_surface_once_at_the_next_synchronisation() {
    const Tensor numbers = arange(5);
    const Tensor far = full({3}, 1LL << 40);
    gather(numbers, 0, far);
    gather(numbers, 0, far + 1);
    expect_fault("index 1099511627776 is out of range for an axis of size 5");
    scatter_add(numbers, 0, -far, far);
    expect_fault("index -1099511627776 is out of range for an axis of size 5");
    remainder(numbers, numbers);
    expect_fault("integer division by zero");
}

/// Adds `count` inputs, each times its number, in one map. Every one of `detours` is two more instructions.
void expect_weighted_sum(int count, int detours) {
    const auto formula = [&](List<Value> values) {
        Value total = values[0] - 1;
        for (int at = 0; at < detours; ++at) total = total + values[0] - values[0];
        for (std::size_t at = 0; at < values.size(); ++at) total = total + values[at] * static_cast<double>(at + 1);
        return Values{total};
    };
    Tensors inputs;
    for (int at = 0; at < count; ++at) inputs.push_back(full({100}, at + 1.0));
    const std::vector<ArrayRef> arrays(inputs.begin(), inputs.end());
    const double total = sum(Tensor(base::map(expression::trace(formula, count, DType::f32), arrays)[0])).item();
    const int sum_of_squares = count * (count + 1) * (2 * count + 1) / 6;
    expect(total == 100 * sum_of_squares, count, " inputs gave ", total);
}

void formulas_may_outgrow_the_shared_kernel() {
    expect_weighted_sum(61, 890);  // the most operands, and nearly the most instructions
    expect_weighted_sum(62, 0);    // on the host, as is the next
    expect_weighted_sum(1, 1100);
}

void threads_share_a_plan() {
    const auto count_in_steps_of = [](int step) {
        Tensor total = zeros({100});
        for (int count = 0; count < 2000; ++count) total += step;
        return sum(total).item();
    };
    std::vector<std::future<double>> totals;
    for (int step = 1; step <= 4; ++step) totals.push_back(std::async(std::launch::async, count_in_steps_of, step));
    for (int step = 1; step <= 4; ++step) {
        const double total = totals[step - 1].get();
        expect(total == 200000 * step, "steps of ", step, " came to ", total);
    }
}

void too_large_a_tensor_is_out_of_memory() {
    try {
        empty({1LL << 45});
    } catch (const OutOfMemory&) {
        return expect(sum(ones({3})).item() == 3, "the device no longer works");
    }
    fail("128 TiB were allocated");
}

/// Passes if the program then ends with status 0 and prints nothing.
void exits_with_a_global_tensor_and_queued_work() {
    global = ones({300, 300});
    expect(sum(global).item() == 90000, "the sum is wrong");
    for (int count = 0; count < 10; ++count) global = tanh(matmul(global, global));
}

}  // namespace

int main(int argc, char** argv) {
    return run_named_test(argc, argv,
                          {{"draws", draws_are_the_references},
                           {"faults", faults_surface_once_at_the_next_synchronisation},
                           {"large_formulas", formulas_may_outgrow_the_shared_kernel},
                           {"threads", threads_share_a_plan},
                           {"out_of_memory", too_large_a_tensor_is_out_of_memory},
                           {"exit", exits_with_a_global_tensor_and_queued_work}});
}
