#include "sampler.hpp"

#include <array>
#include <cmath>
#include <numbers>
#include <tenon/core/error.hpp>
#include <tenon/plugin/element.hpp>
#include "testing/host_array.hpp"

namespace tenon::check {
namespace {

using enum DType;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Sizes come round every 6 samples, and the lists of dtypes have prime lengths, so that each meets each.
constexpr DType floating_turns[] = {f32, bf16, f64, f32, f16};
constexpr DType numeric_turns[] = {f32, i64, bf16, f32, f64, i32, f32, f16, u8, f32, bf16};
constexpr DType any_turns[] = {f32, i64, bf16, boolean, f64, i32, f32, f16, u8, f32, f32};

/// The rarer integers share the turns of i32 and u8. u64 meets no signed dtype, and has tests of its own.
DType turn_of(const DType (&turns)[11], int turn) {
    const DType dtype = turns[turn % std::size(turns)];
    const std::size_t round = turn / std::size(turns) % 4;
    if (dtype == i32) return std::array{i32, i16, i32, u32}[round];
    return dtype == u8 ? std::array{i8, u8, u16, u8}[round] : dtype;
}

/// The roundings of a sum of equal terms all go one way, which the oracle allows for only up to about this length.
constexpr std::int64_t longest_broadcast_axis = 256;

}  // namespace

Sampler::Sampler(const SampleKey& key) : key_(key), state_(key.seed) {
    for (const char letter : key.op) state_ = bits() + static_cast<unsigned char>(letter);
    turn_ = static_cast<int>(bits() % 1024) + key.number;
    state_ = bits() + key.number;
    state_ = bits();
    call_.op = key.op;
    is_tidy_ = chance(0.5);
    if (key.smooth) return;
    if (key.timing != Timing::none) {
        turn_ = 0;
        is_tidy_ = key.timing != Timing::awkward;
        if (key.timing != Timing::small) size_ = Size::large;
        return;
    }
    if (key.number % 6 == 2 || (key.number % 6 == 4 && key.may_be_large)) size_ = Size::medium;
    if (key.number % 6 == 5) size_ = key.may_be_large ? Size::large : Size::medium;
    has_ties_ = chance(0.2);
    has_specials_ = chance(0.3);
    has_large_values_ = chance(0.2);
    gradient_share_ = pick({0.0, 0.6, 1.0, 1.0, 1.0});
}

std::uint64_t Sampler::bits() {  // SplitMix64
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
}

bool Sampler::chance(double probability) {
    return real(0, 1) < probability;
}

double Sampler::real(double low, double high) {
    return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

std::int64_t Sampler::between(std::int64_t low, std::int64_t high) {
    return high <= low ? low : low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
}

double Sampler::normal() {
    const double radius = std::sqrt(-2 * std::log(1 - real(0, 1)));
    return radius * std::cos(real(0, 2 * std::numbers::pi));
}

DType Sampler::floating() const {
    return key_.smooth ? f64 : floating_turns[turn_ % std::size(floating_turns)];
}

DType Sampler::numeric() const {
    return key_.smooth ? f64 : turn_of(numeric_turns, turn_);
}

DType Sampler::integral() const {
    constexpr DType turns[] = {i64, i8, i32, u16, u8, i16, u32};
    return turns[turn_ % std::size(turns)];
}

DType Sampler::any_dtype() const {
    return key_.smooth ? f64 : turn_of(any_turns, turn_);
}

DType Sampler::mostly(DType dtype) {
    return key_.smooth || key_.timing != Timing::none || chance(0.8) ? dtype
                                                                     : pick({f32, f64, bf16, f16, i64, i32, u8});
}

std::int64_t Sampler::by_size(std::int64_t small, std::int64_t medium, std::int64_t large) const {
    return size_ == Size::small ? small : size_ == Size::medium ? medium : large;
}

Shape Sampler::sizes(std::int64_t rank, std::int64_t elements) {
    Shape shape = Shape::filled(rank, 1);
    const bool is_round = size_ != Size::small && chance(0.4);  // vectorised paths want whole vectors
    auto left = static_cast<double>(elements);
    std::int64_t to_go = rank;
    for (const std::int64_t axis : permutation(rank)) {
        const double share = to_go == 1 ? 1 : std::min(1.0, real(0, 2.0 / static_cast<double>(to_go)));
        --to_go;
        shape[axis] = std::max<std::int64_t>(1, std::llround(std::pow(left, share)));
        if (is_round && shape[axis] > 4) shape[axis] = (shape[axis] + 3) / 8 * 8;
        left = std::max(1.0, left / static_cast<double>(shape[axis]));
    }
    return shape;
}

Shape Sampler::nonempty_shape(std::int64_t min_rank, std::int64_t max_rank) {
    if (size_ != Size::small) min_rank = std::min(std::max<std::int64_t>(min_rank, 1), max_rank);
    std::int64_t rank = between(min_rank, max_rank);
    if (max_rank == 4 && chance(0.05)) rank = between(5, 8);
    if (key_.timing == Timing::large) return sizes(rank, 1'000'000);
    return sizes(rank, between(by_size(1, 300, 40'000), by_size(70, 4'000, 140'000)));
}

Shape Sampler::shape(std::int64_t min_rank, std::int64_t max_rank) {
    Shape shape = nonempty_shape(min_rank, max_rank);
    if (size_ == Size::small && !shape.empty() && chance(0.12)) shape[axis(shape)] = 0;
    return shape;
}

Shape Sampler::broadcastable(const Shape& shape) {
    if (chance(0.55)) return shape;
    Shape result = shape.part(chance(0.5) ? 0 : between(0, static_cast<std::int64_t>(shape.size())), shape.size());
    for (std::int64_t& size : result) size = chance(0.4) ? 1 : size;
    return result;
}

std::int64_t Sampler::axis(const Shape& shape) {
    return between(0, static_cast<std::int64_t>(shape.size()) - 1);
}

std::int64_t Sampler::spell(std::int64_t axis, const Shape& shape) {
    return chance(0.3) ? axis - static_cast<std::int64_t>(shape.size()) : axis;
}

Axes Sampler::axes(const Shape& shape) {
    Axes chosen = permutation(shape.size());
    if (!chosen.empty()) chosen.resize(chance(0.5) ? 1 : between(1, static_cast<std::int64_t>(shape.size())));
    for (std::int64_t& each : chosen) each = spell(each, shape);
    return chosen;
}

Axes Sampler::permutation(std::size_t rank) {
    Axes order;
    for (std::int64_t next = 0; next < static_cast<std::int64_t>(rank); ++next) order.insert(between(0, next), next);
    return order;
}

Strides Sampler::strides(const Shape& shape, const Fill& fill) {
    const bool is_channels_last = is_tidy_ ? fill.image : chance(0.25);
    const Strides usual = (is_channels_last ? Layout::channels_last : Layout::contiguous)(f32, shape)->strides();
    if (is_tidy_ || shape.empty() || chance(0.3)) return usual;

    Axes order = permutation(shape.size());
    if (chance(0.5)) std::sort(order.begin(), order.end(), [&](auto a, auto b) { return usual[a] < usual[b]; });
    const std::int64_t padded = chance(0.6) ? axis(shape) : -1;
    const std::int64_t repeated = !fill.writable && !key_.smooth && chance(0.3) ? axis(shape) : -1;
    Strides result = usual;
    std::int64_t next = 1;
    for (const std::int64_t each : order) {
        if (each == padded) next = chance(0.5) ? 2 * next : next + pick({1, 2, 8});
        const bool is_broadcast = each == repeated && shape[each] <= longest_broadcast_axis;
        result[each] = is_broadcast ? 0 : next;
        if (!is_broadcast) next *= std::max<std::int64_t>(shape[each], 1);
    }
    return result;
}

double Sampler::real_element(DType dtype, const Fill& fill) {
    if (fill.low != fill.high) return real(fill.low, fill.high);
    if (has_ties_) return static_cast<double>(between(-5, 5)) / 2;
    if (!fill.wide || key_.smooth || chance(0.5)) return normal() * (has_large_values_ ? 8 : 1);
    const double decades = has_large_values_ ? (dtype == f16 ? 4.8 : 30) : 3;
    return std::pow(10, real(-decades, decades)) * pick({-1, 1});
}

std::int64_t Sampler::integer_element(DType dtype, const Fill& fill) {
    if (dtype == boolean) return between(0, 1);
    if (fill.low != fill.high) {
        return between(std::llround(std::ceil(is_unsigned(dtype) ? std::max(fill.low, 0.0) : fill.low)),
                       std::llround(fill.high));
    }
    if (!has_large_values_) return between(is_unsigned(dtype) ? 0 : -9, 9);
    if (chance(0.1))
        return pick<std::int64_t>({-1, dtype == i64 ? INT64_MIN : INT32_MIN, dtype == i64 ? INT64_MAX : INT32_MAX});
    return static_cast<std::int64_t>(bits()) >> between(0, 60);
}

Array Sampler::tensor(DType dtype, const Shape& shape, const Fill& fill) {
    const std::int64_t offset = is_tidy_ || chance(0.5) ? 0 : between(1, 9);
    Array array = differential::host_array(Layout::strided(dtype, shape, strides(shape, fill)), offset);
    const Storage& storage = *array.storage();
    if (!is_tidy_) {  // what lies between the elements spoils any result that reads it
        const double gap = is_floating(dtype) ? not_a_number : 113;
        for (std::size_t at = 0; at < storage.bytes() / size_of(dtype); ++at)
            store_element(dtype, storage.buffer(), at, gap);
    }
    const std::vector<std::int64_t> offsets = differential::element_offsets(shape, array.strides());
    void* data = array.own_address();
    for (const std::int64_t at : offsets) {
        if (is_floating(dtype)) store_element(dtype, data, at, real_element(dtype, fill));
        if (!is_floating(dtype)) store_element(dtype, data, at, integer_element(dtype, fill));
        if (fill.nonzero && !load_element<bool>(dtype, data, at)) store_element(dtype, data, at, 1);
    }
    if (!has_specials_ || !is_floating(dtype) || fill.specials == Specials::none || offsets.empty()) return array;
    for (std::int64_t left = between(1, fill.wide ? 12 : 3); left > 0; --left) {
        const double special = pick({not_a_number, not_a_number, infinity, -infinity, fill.wide ? 0.0 : -infinity,
                                     fill.wide ? pick({-0.0, 1.0, -1.0}) : not_a_number});
        const std::int64_t at = chance(0.2) ? offsets.back() : offsets[between(0, array.numel() - 1)];
        store_element(dtype, data, at, fill.specials == Specials::nan ? not_a_number : special);
    }
    return array;
}

Array Sampler::positions(const Shape& shape, std::int64_t size, bool may_be_negative, bool may_fail) {
    const auto last = static_cast<double>(chance(0.2) ? std::min<std::int64_t>(size, 3) - 1 : size - 1);
    Array array = tensor(i64, shape, {.low = may_be_negative ? -last - 1 : -0.25, .high = last + 0.25});
    if (may_fail && !key_.smooth && array.numel() > 0 && chance(0.1)) {
        const std::int64_t wrong = pick({size, size + 1000, -size - 1, std::int64_t{1} << 32});
        const std::int64_t at = differential::element_offsets(shape, array.strides())[between(0, array.numel() - 1)];
        store_element(i64, array.own_address(), at, wrong);
        call_.raises = true;
    }
    return array;
}

Sampler::Argument Sampler::number(DType dtype) {
    if (dtype == boolean) return true;
    if (!is_floating(dtype) || chance(0.3)) return between(1, 4) * (is_unsigned(dtype) ? 1 : pick({-1, 1}));
    return real(0.25, 3) * pick({-1, 1});
}

Array Sampler::gradient(const Layout& output) {
    const bool is_image = output.is_channels_last() && !output.is_contiguous();
    return tensor(output.dtype(), output.shape(),
                  {.low = -2, .high = 2, .specials = Specials::none, .image = is_image});
}

void Sampler::set(const char* name, const Argument& value) {
    call_.args.push_back({name, value});
}

bool Sampler::maybe(const char* name, const Argument& value) {
    const bool is_given = chance(0.5);
    if (is_given) set(name, value);
    return is_given;
}

void Sampler::differentiate(const std::string& path, const Argument& value) {
    for (std::size_t at = 0; at < value.items.size(); ++at) differentiate(text_of(path, "/", at), value.items[at]);
    if (value.kind == Argument::Kind::tensor && is_floating(value.tensor.dtype()) && chance(gradient_share_)) {
        call_.differentiated.push_back(path);
    }
}

void Sampler::input(const char* name, const Argument& value) {
    set(name, value);
    differentiate(name, value);
}

void Sampler::input(const char* name, DType dtype, const Shape& shape, const Fill& fill) {
    input(name, tensor(dtype, shape, fill));
}

}  // namespace tenon::check
