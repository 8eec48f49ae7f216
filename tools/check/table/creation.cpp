// Making tensors, and converting them.
#include "../table.hpp"

namespace tenon::check {
namespace {

TensorOptions options(Arguments& a) {
    return {.dtype = a.dtype()};
}

void sample_size(Sampler& s) {
    s.set("size", s.shape());
    s.set("dtype", name_of(s.any_dtype()));
}

void sample_any(Sampler& s) {
    s.input("input", s.any_dtype(), s.shape());
}

void sample_model(Sampler& s) {
    s.set("input", s.tensor(s.any_dtype(), s.shape()));
    s.maybe("dtype", name_of(s.mostly(s.floating())));
}

Outputs call_tensor(Arguments& a) {
    std::vector<double> reals;
    // A double would round those beyond 2^53.
    std::vector<std::int64_t> integers;
    bool is_real = a.raw("data").items.empty();
    if (a.raw("data").kind != Argument::Kind::list) Arguments::reject("data", "a flat list of numbers");
    for (const Argument& item : a.raw("data").items) {
        const bool is_integer = item.kind == Argument::Kind::integer;
        if (!is_integer && item.kind != Argument::Kind::real) Arguments::reject("data", "a flat list of numbers");
        reals.push_back(is_integer ? static_cast<double>(item.integer) : item.real);
        integers.push_back(item.integer);
        is_real |= !is_integer;
    }
    return is_real ? tensor(reals, {.dtype = a.dtype().value_or(DType::f32)}) : tensor(integers, options(a));
}

void sample_arange(Sampler& s) {
    const DType dtype = s.numeric();
    const std::int64_t count = s.between(0, size_of(dtype) == 1 ? 60 : s.by_size(20, 3000, 3000));
    const std::int64_t start = s.between(0, 9);
    if (is_floating(dtype)) {
        const double step = s.real(0.1, 2) * s.pick({-1, 1});
        s.set("start", start);
        s.set("end", static_cast<double>(start) + step * (static_cast<double>(count) + 0.5));
        s.set("step", step);
    } else {
        s.maybe("start", start);
        s.set("end", start + 2 * count);
        s.maybe("step", s.between(1, 3));
    }
    s.set("dtype", name_of(dtype));
}

void sample_cast(Sampler& s) {
    using enum DType;
    const DType from = s.any_dtype();
    const DType to = s.is_smooth() ? f64 : s.pick({f32, f32, f64, bf16, f16, i64, i32, u8, boolean});
    const bool truncates = is_floating(from) && !is_floating(to) && to != boolean;
    const Fill in_range{.low = to == u8 ? -0.9 : -2e4, .high = to == u8 ? 254 : 2e4, .specials = Specials::none};
    s.input("input", from, s.shape(), truncates ? in_range : Fill{.wide = true});
    s.set("dtype", name_of(to));
}

constexpr Row rows[] = {
    {"zeros", [](Arguments& a) -> Outputs { return zeros(a.integers("size"), options(a)); }, sample_size},
    {"ones", [](Arguments& a) -> Outputs { return ones(a.integers("size"), options(a)); }, sample_size},
    {"full", [](Arguments& a) -> Outputs { return full(a.integers("size"), a.scalar("fill_value"), options(a)); },
     [](Sampler& s) {
         sample_size(s);
         s.set("fill_value", s.number(s.any_dtype()));
     }},
    {"zeros_like", [](Arguments& a) -> Outputs { return zeros_like(a.input(), options(a)); }, sample_model},
    {"ones_like", [](Arguments& a) -> Outputs { return ones_like(a.input(), options(a)); }, sample_model},
    {"full_like", [](Arguments& a) -> Outputs { return full_like(a.input(), a.scalar("fill_value"), options(a)); },
     [](Sampler& s) {
         sample_model(s);
         s.set("fill_value", s.between(0, 200));
     }},
    {"tensor", call_tensor,
     [](Sampler& s) {
         s.set("data", std::vector{s.number(s.numeric()), s.number(s.numeric()), s.number(s.numeric())});
         s.maybe("dtype", name_of(s.numeric()));
     }},
    {"arange",
     [](Arguments& a) -> Outputs {
         return arange(a.scalar("start", 0), a.scalar("end"), a.scalar("step", 1), options(a));
     },
     sample_arange},
    {"linspace",
     [](Arguments& a) -> Outputs { return linspace(a.real("start"), a.real("end"), a.integer("steps"), options(a)); },
     [](Sampler& s) {
         s.set("start", s.real(-9, 9));
         s.set("end", s.real(-9, 9));
         s.set("steps", s.shape(1, 1)[0]);
         s.set("dtype", name_of(s.floating()));
     }},
    {"eye", [](Arguments& a) -> Outputs { return eye(a.integer("n"), a.integer("m", a.integer("n")), options(a)); },
     [](Sampler& s) {
         s.set("n", s.between(0, s.by_size(6, 50, 50)));
         s.maybe("m", s.between(0, s.by_size(6, 50, 50)));
         s.set("dtype", name_of(s.any_dtype()));
     }},
    {"one_hot",
     [](Arguments& a) -> Outputs {
         return one_hot(a.has("input") ? a.input() : a.tensor("tensor"), a.integer("num_classes", -1));
     },
     [](Sampler& s) {
         const std::int64_t classes = s.between(1, 9);
         s.set("tensor", s.positions(s.nonempty_shape(0, 2), classes, false, s.maybe("num_classes", classes)));
     }},
    {"to",
     [](Arguments& a) -> Outputs {
         if (!a.dtype()) Arguments::reject("dtype", "given");
         return a.input().to(*a.dtype());
     },
     sample_cast, heavy},
    {"clone", [](Arguments& a) -> Outputs { return a.input().clone(); }, sample_any},
    {"detach", [](Arguments& a) -> Outputs { return a.input().detach(); },
     [](Sampler& s) { s.set("input", s.tensor(s.any_dtype(), s.shape())); }},
    {"contiguous",
     [](Arguments& a) -> Outputs {
         const bool is_image = a.choice("memory_format", {"contiguous_format", "channels_last"}) == 1;
         return is_image ? a.input().channels_last() : a.input().contiguous();
     },
     [](Sampler& s) {
         const bool to_image = s.maybe("memory_format", "channels_last");
         s.input("input", s.any_dtype(), s.shape(to_image ? 4 : 0, 4), {.image = !to_image});
     },
     heavy},
};

}  // namespace

List<Row> creation_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
