// PyTorch's results check the oracle, the decompositions and the gradient rules, which all backends share.
#include "testing/host_array.hpp"

#include "check/evaluate.hpp"
#include "report.hpp"

namespace tenon::test {
namespace {

using check::Argument;
using check::Case;

std::vector<std::string> fixture_files() {
    std::vector<std::string> paths;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(TENON_FIXTURES)) {
        if (entry.path().extension() == ".json") paths.push_back(entry.path());
    }
    return paths;
}

/// Converts the f64 tensors of a case, and keeps their strides and what they share.
class Narrowing {
public:
    void operator()(Array& array) {
        if (!array.defined() || array.dtype() != DType::f64) return;
        Array& narrow = storages_[array.storage()];
        if (!narrow.defined()) {
            const Array whole(array.storage(), Layout::contiguous(DType::f64, array.storage()->bytes() / 8));
            narrow = differential::host_array(DType::f32, whole.shape(), differential::to_doubles(whole));
        }
        array = narrow.view(array.shape(), array.strides(), static_cast<std::int64_t>(array.offset() / 8));
    }

    void operator()(Argument& value) {
        (*this)(value.tensor);
        if (value.text == "f64") value.text = "f32";
        for (Argument& item : value.items) (*this)(item);
    }

private:
    std::map<std::shared_ptr<Storage>, Array> storages_;
};

Case in_f32(Case call) {
    Narrowing narrow;
    for (auto& [name, value] : call.args) narrow(value);
    for (Array& gradient : call.output_grads) narrow(gradient);
    for (auto& [label, estimate] : call.expected) {
        narrow(estimate.values);
        estimate.dtype = estimate.values.dtype();
    }
    call.rtol = 1e-5;
    call.atol = 1e-5;
    return call;
}

TENON_SUITE_ON_EACH_BACKEND(Fixtures);

TEST_P(Fixtures, PassAsStored) {
    EXPECT_EQ(Report({.files = {TENON_FIXTURES}}).text, text_of(fixture_files().size(), " passed, 0 failed\n"));
}

TEST_P(Fixtures, PassInF32) {
    std::size_t replayed = 0;
    for (const std::string& path : fixture_files()) {
        const Case stored = differential::read_case(path);
        if (!stored.rtol && !stored.raises) continue;  // it is about particular dtypes, and states no tolerance
        Case call = in_f32(stored);
        const check::Outcome outcome = check::run_on_backend(call);
        EXPECT_EQ(check::find_failure(call, outcome).value_or(""), "") << path;
        ++replayed;
    }
    EXPECT_GT(replayed, fixture_files().size() * 3 / 4);
}

TEST(FixtureFolder, CoversEveryOpThatPyTorchHas) {
    std::map<std::string, bool> has_gradients;
    for (const std::string& path : fixture_files()) {
        const Case call = differential::read_case(path);
        if (!call.raises) has_gradients[call.op] |= !call.differentiated.empty();
    }
    for (const check::Row& row : check::table()) {
        // PyTorch's random numbers are not Tenon's, and it has no internal ops.
        if (row.is(check::seeded) || std::string_view(row.name).starts_with(differential::internal_prefix)) continue;
        ASSERT_TRUE(has_gradients.contains(row.name)) << row.name << " has no fixture";

        const BackendScope backend("cpu_reference");
        check::Sampler sampler({.op = row.name, .smooth = true});
        row.sample(sampler);
        const check::Outcome outcome = check::run_on_backend(sampler.call());
        for (const auto& [label, result] : outcome.results) {
            const std::vector<double> values = differential::to_doubles(result.values);
            const bool is_zero = std::count(values.begin(), values.end(), 0.0) == values.size();
            EXPECT_TRUE(has_gradients[row.name] || is_zero || !label.starts_with("grads/"))
                << row.name << " has no fixture with gradients";
        }
    }
}

}  // namespace
}  // namespace tenon::test
