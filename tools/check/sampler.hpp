// Drawing random calls of an op.
#pragma once

#include "testing/case.hpp"

namespace tenon::check {

/// The non-finite values that a tensor may hold.
enum class Specials { all, nan, none };

/// How a tensor is drawn. By default its values are near 1 in size, and now and then tied, larger or not finite.
struct Fill {
    /// If they differ, the values are uniform between them, both included.
    double low = 0;
    double high = 0;
    /// Values of all magnitudes, for functions of one element.
    bool wide = false;
    bool nonzero = false;
    Specials specials = Specials::all;
    /// The elements are distinct in memory.
    bool writable = false;
    /// The usual layout is channels-last.
    bool image = false;
};

/// The inputs on which `tenon bench --ops` times an op. They are f32 where that is allowed, and hold ordinary values.
enum class Timing { none, small, large, awkward };

/// Where a sample stands in its run. It depends on nothing else.
struct SampleKey {
    std::uint64_t seed = 0;
    std::string_view op;
    int number = 0;
    /// Whether some samples may be large enough to be split over threads and blocks.
    bool may_be_large = false;
    /// Small f64 samples with no ties and no special values, at which finite differences are sound.
    bool smooth = false;
    Timing timing = Timing::none;
};

/// Builds one case. Half of all samples are *tidy*, with every tensor in its usual layout, as fast paths want them.
class Sampler {
public:
    using Argument = differential::Argument;
    enum class Size { small, medium, large };

    explicit Sampler(const SampleKey& key);

    // Random choices.

    std::uint64_t bits();
    bool chance(double probability);
    double real(double low, double high);
    /// Both ends are included.
    std::int64_t between(std::int64_t low, std::int64_t high);

    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[between(0, static_cast<std::int64_t>(choices.size()) - 1)];
    }

    // The sample's main dtype, which takes turns among those allowed.

    DType floating() const;
    DType numeric() const;
    DType integral() const;
    DType any_dtype() const;

    /// Mostly `dtype`, and sometimes another one for promotion to deal with.
    DType mostly(DType dtype);

    // Sizes.

    Size size() const { return size_; }
    bool is_smooth() const { return key_.smooth; }

    /// The one of three values that goes with this sample's size.
    std::int64_t by_size(std::int64_t small, std::int64_t medium, std::int64_t large) const;

    /// Awkward sizes, whose product is near `elements`.
    Shape sizes(std::int64_t rank, std::int64_t elements);
    Shape nonempty_shape(std::int64_t min_rank = 0, std::int64_t max_rank = 4);
    Shape shape(std::int64_t min_rank = 0, std::int64_t max_rank = 4);

    /// A shape that broadcasts to `shape`, and often is `shape`.
    Shape broadcastable(const Shape& shape);

    /// An axis from 0, one that may count from the end, distinct axes of either kind, and all axes shuffled.
    std::int64_t axis(const Shape& shape);
    std::int64_t spell(std::int64_t axis, const Shape& shape);
    Axes axes(const Shape& shape);
    Axes permutation(std::size_t rank);

    // Values.

    /// Makes the tensors that follow tidy, for an op whose kernels take little else.
    void keep_tidy() { is_tidy_ = true; }

    Array tensor(DType dtype, const Shape& shape, const Fill& fill = {});

    /// i64 positions along an axis of `size`. Now and then, if `may_fail`, one is out of range and the op must throw.
    Array positions(const Shape& shape, std::int64_t size, bool may_be_negative = false, bool may_fail = true);

    /// A nonzero number that suits `dtype`.
    Argument number(DType dtype);

    /// A gradient for an output with this layout.
    Array gradient(const Layout& output);

    // The case.

    void set(const char* name, const Argument& value);

    /// Leaves the argument out half of the time. Returns whether it is given.
    bool maybe(const char* name, const Argument& value);

    /// Sets an argument whose floating tensors may be differentiated.
    void input(const char* name, const Argument& value);
    void input(const char* name, DType dtype, const Shape& shape, const Fill& fill = {});

    differential::Case& call() { return call_; }

private:
    Strides strides(const Shape& shape, const Fill& fill);
    double normal();
    double real_element(DType dtype, const Fill& fill);
    std::int64_t integer_element(DType dtype, const Fill& fill);
    void differentiate(const std::string& path, const Argument& value);

    SampleKey key_;
    std::uint64_t state_;
    int turn_ = 0;
    Size size_ = Size::small;
    bool is_tidy_ = false;
    bool has_ties_ = false;
    bool has_specials_ = false;
    bool has_large_values_ = false;
    double gradient_share_ = 1;
    differential::Case call_;
};

}  // namespace tenon::check
