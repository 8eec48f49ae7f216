#include "numbers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "records.hpp"

namespace tenon::internal::csv {
namespace {

constexpr std::string_view narrow_space = "\xE2\x80\xAF";
constexpr std::string_view thin_space = "\xE2\x80\x89";
constexpr std::string_view minus_sign = "\xE2\x88\x92";
constexpr std::string_view curly_apostrophe = "\xE2\x80\x99";

std::string_view take_digits(std::string_view& text) {
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
    text.remove_prefix(digits.size());
    return digits;
}

/// A number as C writes it.
std::optional<Scalar> parse_plain(std::string_view text) {
    const auto read = [&](auto& value) {
        const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
        return end == text.data() + text.size() ? failure : std::errc::invalid_argument;
    };
    if (std::int64_t integer = 0; read(integer) == std::errc()) return integer;
    double real = 0;
    const std::errc failure = read(real);
    if (failure == std::errc()) return real;
    long double tiny = 0;
    if (failure == std::errc::result_out_of_range && read(tiny) == std::errc() && std::abs(tiny) < 1)
        return static_cast<double>(tiny);
    return std::nullopt;
}

/// The digits before any exponent, from the first that is not zero.
std::string significant_digits(std::string_view cell) {
    std::string digits;
    for (const char letter : cell.substr(0, cell.find_first_of("eE"))) {
        if (letter >= (digits.empty() ? '1' : '0') && letter <= '9') digits += letter;
    }
    return digits;
}

/// All the digits before the decimal mark.
std::string whole_digits(double number) {
    char text[std::numeric_limits<double>::max_exponent10 + 1];
    return {text, std::to_chars(text, std::end(text), std::trunc(std::abs(number)), std::chars_format::fixed, 0).ptr};
}

double rounded_to(DType dtype, double number) {
    std::int64_t element = 0;
    store_element(dtype, &element, 0, number);
    return load_element<double>(dtype, &element);
}

}  // namespace

std::optional<Scalar> parse_number(std::string_view cell, char decimal, char separator) {
    if (decimal == '.' || cell.find('.') == std::string_view::npos) {
        if (const std::optional<Scalar> number = parse_plain(cell)) return number;
    }
    std::string plain;
    if (remove_start(cell, "-") || remove_start(cell, minus_sign)) plain = "-";
    if (plain.empty() && remove_start(cell, "+") && cell.starts_with('-')) return std::nullopt;

    const std::string_view head = take_digits(cell);
    plain += head;
    const std::string_view marks[] = {decimal == '.' ? "," : ".",
                                      separator == ',' ? "'" : " ",
                                      "'",
                                      curly_apostrophe,
                                      no_break_space,
                                      narrow_space,
                                      thin_space};
    const auto mark = std::find_if(marks, std::end(marks), [&](auto each) { return cell.starts_with(each); });
    while (mark != std::end(marks) && remove_start(cell, *mark)) {
        const std::string_view group = take_digits(cell);
        if (head.empty() || head.size() > 3 || head[0] == '0' || group.size() != 3) return std::nullopt;
        plain += group;
    }
    if (remove_start(cell, {&decimal, 1})) plain += '.';
    if (cell.find('.') != std::string_view::npos) return std::nullopt;
    return parse_plain(plain += cell);
}

bool is_number(std::string_view cell, char separator) {
    return parse_number(cell, '.', separator) || parse_number(cell, ',', separator);
}

bool is_in_range(Scalar number, DType dtype) {
    const auto real = number.as<double>();
    if (is_floating(dtype)) return std::isfinite(rounded_to(dtype, real)) || !std::isfinite(real);
    if (number.dtype() == DType::f64 && !(std::abs(real) < 0x1p53 && real == std::trunc(real))) return false;
    std::int64_t element = 0;
    store_element(dtype, &element, 0, number.as<std::int64_t>());
    return load_element<std::int64_t>(dtype, &element) == number.as<std::int64_t>();
}

bool keeps_whole_part(std::string_view cell, Scalar number, DType dtype) {
    const auto real = number.as<double>();
    if (!is_floating(dtype) || !std::isfinite(real) || std::abs(real) < static_cast<double>(highest_whole(dtype)))
        return true;
    // Whoever asks for 16 bits expects measurements such as 300.7 to round.
    if (size_of(dtype) == 2 && real != std::trunc(real)) return true;
    const std::string written = significant_digits(cell);
    const bool has_exponent = cell.find_first_of("eE") != std::string_view::npos;
    if (has_exponent && written.size() < whole_digits(real).size()) return true;
    return written.starts_with(whole_digits(rounded_to(dtype, real)));
}

}  // namespace tenon::internal::csv
