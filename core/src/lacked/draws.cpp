#include "draws.hpp"

#include <tenon/core/base_ops.hpp>

#include "words.hpp"

namespace tenon::internal {
namespace {

using enum DType;

/// `count` blocks of four words, one after the other. Each round is a map, which keeps the programs short.
Array philox_blocks(const Array& seed, const Array& counter, std::int64_t count) {
    constexpr int rounds = 10;
    constexpr auto round = [](Value a, Value b, Value c, Value d, Value seed_low, Value seed_high, Value turn) {
        const Value first = word(0xD2511F53), second = word(0xCD9E8D57);
        const Value key_low = seed_low + turn * word(0x9E3779B9), key_high = seed_high + turn * word(0xBB67AE85);
        return Values{bitwise_xor(bitwise_xor(high_product(c, second), b), key_low), c * second,
                      bitwise_xor(bitwise_xor(high_product(a, first), d), key_high), a * first};
    };
    constexpr auto place = [] { return expression::position(); };

    const Array blocks = Array::empty(Layout::contiguous(i32, 4 * count), seed.device());
    const auto [seed_low, seed_high] = words_of(seed);
    std::vector<Array> words{Array::empty(Layout::contiguous(i32, count), seed.device()),
                             Array::immediate(std::int64_t{0}), words_of(counter).low, words_of(counter).high};
    base::map(expression::formula_of<decltype(place), 0>.program(i32), {}, {words[0]});
    for (std::int64_t turn = 0; turn < rounds; ++turn) {
        std::vector<Array> next;
        for (int at = 0; at < 4; ++at)
            next.push_back(turn + 1 < rounds ? empty_like(words[0], i32) : blocks.view(count, 4, at));
        base::map(expression::formula_of<decltype(round), 7>.program(i32),
                  {words[0], words[1], words[2], words[3], seed_low, seed_high, Array::immediate(turn)},
                  {next[0], next[1], next[2], next[3]});
        words = std::move(next);
    }
    return blocks;
}

}  // namespace

Array draw_by_words(const Array& seed, const Array& counter, DType dtype, const Shape& shape) {
    const Array draws = Array::empty(Layout::contiguous(dtype, shape), seed.device());
    const Array blocks =
        philox_blocks(seed, counter, static_cast<std::int64_t>(draws.layout().extent_bytes() + 15) / 16);
    const Array bits(blocks.storage(), draws.layout_ptr(), blocks.offset());
    constexpr auto fraction = [](Value x) { return bits_above(x, 8).as(f32) * 0x1p-24; };
    constexpr auto halved = [](Value low, Value high) {
        const auto half = [](Value x) { return bits_above(x, 2) * 2 + low_bits(x, 2) / 2; };
        return Values{half(low) + high * INT32_MIN, half(high)};
    };
    if (dtype == f32) {
        base::map(expression::formula_of<decltype(fraction), 1>.program(i32), {bits_of(bits, i32)}, {draws});
    } else {
        base::map(expression::formula_of<decltype(halved), 2>.program(i32), {words_of(bits).low, words_of(bits).high},
                  {words_of(draws).low, words_of(draws).high});
    }
    return draws;
}

}  // namespace tenon::internal
