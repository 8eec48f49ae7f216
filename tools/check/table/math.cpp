// Elementwise mathematics and activations.
#include "../table.hpp"

namespace tenon::check {
namespace {

template <Tensor (*Function)(const Tensor&)>
Outputs unary(Arguments& a) {
    return Function(a.input());
}

template <Tensor (*Function)(const Operand&, const Operand&)>
Outputs binary(Arguments& a) {
    return Function(a.operand("input"), a.operand("other"));
}

template <Tensor (*Function)(const Tensor&, const Tensor&)>
Outputs of_tensors(Arguments& a) {
    return Function(a.input(), a.tensor("other"));
}

/// PyTorch's `alpha * other`.
Operand scaled_other(Arguments& a) {
    const Operand other = a.operand("other");
    return a.real("alpha", 1) == 1 ? other : Operand(other * a.scalar("alpha"));
}

Outputs call_div(Arguments& a) {
    const bool floors = a.choice("rounding_mode", {"floor"}, -1) == 0;
    return floors ? binary<floor_divide>(a) : binary<operator/ >(a);
}

IsCloseOptions closeness(Arguments& a) {
    return {.rtol = a.real("rtol", 1e-5), .atol = a.real("atol", 1e-8), .equal_nan = a.flag("equal_nan")};
}

void any_number(Sampler& s) {
    s.input("input", s.numeric(), s.shape(), {.wide = true});
}

void any_real(Sampler& s) {
    s.input("input", s.floating(), s.shape(), {.wide = true});
}

/// For a function of the C library, which takes integers too. Most samples stay within [low, high].
void real_function(Sampler& s, double low, double high) {
    const Fill fill = s.is_smooth() || s.chance(0.5) ? Fill{.low = low, .high = high} : Fill{.wide = true};
    s.input("input", s.mostly(s.floating()), s.shape(), fill);
}

void anywhere(Sampler& s) {
    real_function(s, -4, 4);
}

void positive(Sampler& s) {
    real_function(s, 0.05, 9);
}

void within_one(Sampler& s) {
    real_function(s, -0.98, 0.98);
}

/// The gamma function has one at 0 and at each negative integer.
void between_poles(Sampler& s) {
    const double pole = -static_cast<double>(s.between(1, 5));
    s.chance(0.3) ? real_function(s, pole + 0.05, pole + 0.95) : real_function(s, 0.05, 14);
}

void any_element(Sampler& s) {
    s.set("input", s.tensor(s.any_dtype(), s.shape(), {.wide = true}));
}

/// Two tensors that broadcast together, or a tensor and a number on either side.
void add_pair(Sampler& s, DType dtype, const Fill& left = {}, const Fill& right = {}, const char* name = "other") {
    const Shape shape = s.shape();
    const std::int64_t form = s.between(0, 7);
    const DType other = right.nonzero && !is_floating(dtype) ? dtype : s.mostly(dtype);
    s.input("input", form == 0 ? s.number(left.low > 0 ? DType::u8 : dtype)
                               : Argument(s.tensor(dtype, form == 1 ? s.broadcastable(shape) : shape, left)));
    s.input(name,
            form == 2 ? s.number(dtype) : Argument(s.tensor(other, form < 2 ? shape : s.broadcastable(shape), right)));
}

void numbers(Sampler& s) {
    add_pair(s, s.numeric());
}

void elements(Sampler& s) {
    add_pair(s, s.any_dtype());
}

/// Finite differences are unsound near a divisor of zero.
void quotient(Sampler& s) {
    const Fill away_from_zero =
        s.is_smooth() && s.chance(0.5) ? Fill{.low = -3, .high = -0.5} : Fill{.low = 0.5, .high = 3};
    add_pair(s, s.numeric(), {}, s.is_smooth() ? away_from_zero : Fill{.nonzero = true});
}

/// As `quotient`, but now and then an integer is divided by zero, which every backend must report.
void whole_quotient(Sampler& s) {
    if (is_floating(s.numeric()) || s.chance(0.75)) return quotient(s);
    const Shape shape = s.nonempty_shape();
    s.set("input", s.tensor(s.numeric(), shape));
    s.set("other", s.tensor(s.numeric(), s.broadcastable(shape), {.low = -0.25, .high = 0.25}));
    s.call().raises = true;
}

void add_tensors(Sampler& s, DType dtype, bool broadcasts = true) {
    const Shape shape = s.shape();
    const Array input = s.tensor(dtype, shape);
    s.set("input", input);
    s.set("other", s.chance(0.25) ? input : s.tensor(dtype, broadcasts ? s.broadcastable(shape) : shape));
}

void truths(Sampler& s) {
    add_tensors(s, s.chance(0.5) ? DType::boolean : s.any_dtype());
}

void bits(Sampler& s) {
    add_tensors(s, s.chance(0.2) ? DType::boolean : s.integral());
}

/// Some counts are negative, and some beyond the dtype's bits.
void shifted(Sampler& s) {
    const Shape shape = s.shape();
    s.set("input", s.tensor(s.integral(), shape));
    const double most = 8.0 * static_cast<double>(size_of(s.integral())) + 2;
    s.set("other", s.tensor(s.integral(), s.broadcastable(shape), {.low = -2, .high = most}));
}

void nearby(Sampler& s) {
    add_tensors(s, s.numeric());
    s.maybe("rtol", s.real(0, 1));
    s.maybe("atol", s.real(0, 1));
    s.maybe("equal_nan", true);
}

void sample_pow(Sampler& s) {
    const DType dtype = s.numeric();
    if (s.chance(0.4)) {
        const double exponent = s.pick({0.0, 1.0, 2.0, 3.0, -1.0, -2.0, 0.5, -0.5});
        const Fill base = s.is_smooth() ? Fill{.low = 0.2, .high = 3} : Fill{};
        s.input("input", dtype, s.shape(), base);
        s.set("exponent", is_floating(dtype) ? Argument(exponent) : Argument(s.between(0, 5)));
    } else if (!is_floating(dtype)) {
        const Shape shape = s.shape();
        s.set("input", s.tensor(dtype, shape));
        s.set("exponent", s.tensor(dtype, s.broadcastable(shape), {.low = -2, .high = 9}));
    } else {
        add_pair(s, dtype, s.is_smooth() || s.chance(0.6) ? Fill{.low = 0.1, .high = 4} : Fill{}, {}, "exponent");
    }
}

Argument tensor_or_number(Sampler& s, DType dtype, const Shape& shape) {
    return s.chance(0.4) ? s.number(dtype) : Argument(s.tensor(dtype, s.broadcastable(shape)));
}

void sample_clamp(Sampler& s) {
    const Shape shape = s.shape();
    const std::int64_t form = s.between(0, 3);
    s.input("input", s.numeric(), shape);
    if (form != 0) s.input("min", tensor_or_number(s, s.numeric(), shape));
    if (form != 1) s.input("max", tensor_or_number(s, s.numeric(), shape));
}

void reals(Sampler& s) {
    add_pair(s, s.floating());
}

std::optional<double> optional_real(Arguments& a, const char* name) {
    return a.has(name) ? std::optional(a.real(name)) : std::nullopt;
}

Outputs call_nan_to_num(Arguments& a) {
    return nan_to_num(
        a.input(),
        {.nan = a.real("nan", 0), .posinf = optional_real(a, "posinf"), .neginf = optional_real(a, "neginf")});
}

void sample_nan_to_num(Sampler& s) {
    any_number(s);
    for (const char* name : {"nan", "posinf", "neginf"}) s.maybe(name, s.real(-9, 9));
}

/// Most values lie about the bends at -3, 3 and 6.
void bends(Sampler& s) {
    s.input("input", s.floating(), s.shape(),
            s.chance(0.75) || s.is_smooth() ? Fill{.low = -7, .high = 7} : Fill{.wide = true});
}

void sample_prelu(Sampler& s) {
    const Shape shape = s.nonempty_shape();
    s.input("input", s.floating(), shape);
    s.input("weight", s.floating(), shape.size() > 1 && s.chance(0.7) ? shape[1] : 1);
}

void sample_glu(Sampler& s) {
    Shape shape = s.shape(1);
    const std::int64_t axis = s.axis(shape);
    shape[axis] += shape[axis] % 2;
    s.input("input", s.floating(), shape);
    s.set("dim", s.spell(axis, shape));
}

Outputs call_gelu(Arguments& a) {
    return gelu(a.input(), {.approximate = static_cast<GeluApproximation>(a.choice("approximate", {"none", "tanh"}))});
}

constexpr Row rows[] = {
    {"add", [](Arguments& a) -> Outputs { return a.operand("input") + scaled_other(a); }, elements, heavy},
    {"sub", [](Arguments& a) -> Outputs { return a.operand("input") - scaled_other(a); }, numbers},
    {"mul", binary<operator*>, elements, heavy},
    {"div", call_div, quotient},
    {"remainder", binary<remainder>, whole_quotient},
    {"fmod", binary<fmod>, whole_quotient},
    {"floor_divide", binary<floor_divide>, whole_quotient},
    {"pow", [](Arguments& a) -> Outputs { return pow(a.operand("input"), a.operand("exponent")); }, sample_pow},
    {"minimum", binary<minimum>, elements},
    {"maximum", binary<maximum>, elements},
    {"neg", unary<neg>, any_number},
    {"abs", unary<abs>, any_number},
    {"sign", unary<sign>, any_number},
    {"floor", unary<floor>, any_number},
    {"ceil", unary<ceil>, any_number},
    {"round", unary<round>, any_number},
    {"sqrt", unary<sqrt>, positive},
    {"rsqrt", unary<rsqrt>, positive},
    {"exp", unary<exp>, anywhere},
    {"expm1", unary<expm1>, anywhere},
    {"log", unary<log>, positive},
    {"log1p", unary<log1p>, within_one},
    {"sin", unary<sin>, anywhere},
    {"cos", unary<cos>, anywhere},
    {"tan", unary<tan>, within_one},
    {"asin", unary<asin>, within_one},
    {"acos", unary<acos>, within_one},
    {"atan", unary<atan>, anywhere},
    {"sinh", unary<sinh>, anywhere},
    {"cosh", unary<cosh>, anywhere},
    {"tanh", unary<tanh>, anywhere},
    {"erf", unary<erf>, anywhere},
    {"erfinv", unary<erfinv>, within_one},
    {"lgamma", unary<lgamma>, between_poles},
    {"digamma", unary<digamma>, between_poles},
    {"exp2", unary<exp2>, anywhere},
    {"log2", unary<log2>, positive},
    {"log10", unary<log10>, positive},
    {"asinh", unary<asinh>, anywhere},
    {"acosh", unary<acosh>, [](Sampler& s) { real_function(s, 1.05, 9); }},
    {"atanh", unary<atanh>, within_one},
    {"atan2", binary<atan2>, reals},
    {"hypot", binary<hypot>, reals},
    {"logaddexp", binary<logaddexp>, reals},
    {"logit", [](Arguments& a) -> Outputs { return logit(a.input(), optional_real(a, "eps")); },
     [](Sampler& s) {
         real_function(s, 0.02, 0.98);
         s.maybe("eps", s.real(0, 0.3));
     }},
    {"nan_to_num", call_nan_to_num, sample_nan_to_num},
    {"lerp", [](Arguments& a) -> Outputs { return lerp(a.input(), a.operand("end"), a.operand("weight")); },
     [](Sampler& s) {
         const Shape shape = s.shape();
         s.input("input", s.floating(), shape);
         s.input("end", s.floating(), s.broadcastable(shape));
         s.input("weight", tensor_or_number(s, s.floating(), shape));
     }},
    {"clamp",
     [](Arguments& a) -> Outputs { return clamp(a.input(), a.optional_operand("min"), a.optional_operand("max")); },
     sample_clamp},
    {"where",
     [](Arguments& a) -> Outputs { return where(a.tensor("condition"), a.operand("input"), a.operand("other")); },
     [](Sampler& s) {
         const Shape shape = s.shape();
         s.set("condition", s.tensor(DType::boolean, s.broadcastable(shape)));
         s.input("input", s.any_dtype(), shape);
         s.input("other", tensor_or_number(s, s.mostly(s.any_dtype()), shape));
     }},
    {"eq", binary<operator== >, elements},
    {"ne", binary<operator!= >, elements},
    {"lt", binary<(operator<)>, elements},
    {"le", binary<(operator<=)>, elements},
    {"gt", binary<(operator>)>, elements},
    {"ge", binary<(operator>=)>, elements},
    {"logical_and", of_tensors<logical_and>, truths},
    {"logical_or", of_tensors<logical_or>, truths},
    {"logical_xor", of_tensors<logical_xor>, truths},
    {"logical_not", unary<logical_not>, any_element},
    {"bitwise_and", binary<bitwise_and>, bits},
    {"bitwise_or", binary<bitwise_or>, bits},
    {"bitwise_xor", binary<bitwise_xor>, bits},
    {"bitwise_not", unary<bitwise_not>,
     [](Sampler& s) { s.set("input", s.tensor(s.chance(0.2) ? DType::boolean : s.integral(), s.shape())); }},
    {"bitwise_left_shift", binary<bitwise_left_shift>, shifted},
    {"bitwise_right_shift", binary<bitwise_right_shift>, shifted},
    {"isnan", unary<isnan>, any_element},
    {"isinf", unary<isinf>, any_element},
    {"isfinite", unary<isfinite>, any_element},
    {"isclose", [](Arguments& a) -> Outputs { return isclose(a.input(), a.tensor("other"), closeness(a)); }, nearby},
    {"allclose", [](Arguments& a) -> Outputs { return tensor(allclose(a.input(), a.tensor("other"), closeness(a))); },
     nearby},
    {"equal", [](Arguments& a) -> Outputs { return tensor(equal(a.input(), a.tensor("other"))); },
     [](Sampler& s) { add_tensors(s, s.any_dtype(), false); }},
    {"relu", unary<relu>, any_number, heavy},
    {"leaky_relu", [](Arguments& a) -> Outputs { return leaky_relu(a.input(), a.real("negative_slope", 0.01)); },
     [](Sampler& s) {
         any_real(s);
         s.maybe("negative_slope", s.real(-1, 2));
     }},
    {"elu", [](Arguments& a) -> Outputs { return elu(a.input(), a.real("alpha", 1)); },
     [](Sampler& s) {
         any_real(s);
         s.maybe("alpha", s.real(-1, 2));
     }},
    {"gelu", call_gelu,
     [](Sampler& s) {
         any_real(s);
         s.maybe("approximate", "tanh");
     }},
    {"selu", unary<selu>, any_real},
    {"prelu", [](Arguments& a) -> Outputs { return prelu(a.input(), a.tensor("weight")); }, sample_prelu},
    {"hardtanh",
     [](Arguments& a) -> Outputs { return hardtanh(a.input(), a.real("min_val", -1), a.real("max_val", 1)); },
     [](Sampler& s) {
         any_real(s);
         s.maybe("min_val", s.real(-2, 0));
         s.maybe("max_val", s.real(0, 2));
     }},
    {"relu6", unary<relu6>, bends},
    {"hardsigmoid", unary<hardsigmoid>, bends},
    {"hardswish", unary<hardswish>, bends},
    {"mish", unary<mish>, any_real},
    {"logsigmoid", unary<logsigmoid>, any_real},
    {"glu", [](Arguments& a) -> Outputs { return glu(a.input(), a.integer("dim", -1)); }, sample_glu},
    {"silu", unary<silu>, any_real},
    {"sigmoid", unary<sigmoid>, any_real},
    {"softplus",
     [](Arguments& a) -> Outputs {
         return softplus(a.input(), {.beta = a.real("beta", 1), .threshold = a.real("threshold", 20)});
     },
     [](Sampler& s) {
         any_real(s);
         s.maybe("beta", s.real(0.3, 3));
         s.maybe("threshold", s.real(1, 5));
     }},
};

}  // namespace

List<Row> math_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
