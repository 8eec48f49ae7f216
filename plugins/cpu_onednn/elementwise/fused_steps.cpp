// The loop takes eight elements at a time with AVX2, and the last few one by one. Value i lives in vector register i.
// All loads come before the steps and all stores after them, so a short formula is bound by memory as one step is.
#include "fused_steps.hpp"

// Other processors compile this too, and never run it.
#define XBYAK64
#include <xbyak/xbyak.h>

#include <algorithm>
#include <mutex>

#include "simd/targets.hpp"
#include "tile_functions.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/fused_steps.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

namespace tenon::onednn::HWY_NAMESPACE {
namespace {

/// By dispatch, since `hwy::SupportedTargets` would undo the cap of TENON_MAX_SIMD for all other kernels.
bool has_avx2() {
    return HWY_TARGET <= HWY_AVX2;
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(has_avx2);

/// A hardened service may forbid code that is made at run time.
static bool may_make_code() {
    static const bool may = Xbyak::CodeGenerator(1, Xbyak::DontSetProtectRWE).setProtectModeRE(false);
    return may;
}

bool can_fuse(int opcode) {
    static constexpr int known[] = {TENON_OP_NEG,  TENON_OP_ABS,   TENON_OP_SQRT,     TENON_OP_RSQRT, TENON_OP_FLOOR,
                                    TENON_OP_CEIL, TENON_OP_ROUND, TENON_OP_ADD,      TENON_OP_SUB,   TENON_OP_MUL,
                                    TENON_OP_DIV,  TENON_OP_MIN,   TENON_OP_MAX,      multiply_add,   multiply_subtract,
                                    select_less,   select_equal,   select_less_equal, limit};
    return HWY_DYNAMIC_DISPATCH(has_avx2)() && may_make_code() && std::ranges::count(known, opcode) > 0;
}

class FusedLoop::Code : public Xbyak::CodeGenerator {
public:
    explicit Code(const FusedSteps& fused)
        : CodeGenerator(fixed_bytes + bytes_per_step * fused.steps.size(), Xbyak::DontSetProtectRWE), fused_(fused) {
        const std::size_t count = std::ranges::count_if(fused.values, &FusedSteps::Value::is_in_memory);
        for (std::size_t at = free_pointers; at < count; ++at) push(pointers_[at]);
        for_each_value([&](const FusedSteps::Value& value, int number, const Xbyak::Reg64& pointer) {
            if (value.is_in_memory()) mov(pointer, ptr[rdi + value.slot * sizeof(void*)]);
            if (!value.is_uniform) return;
            mov(rax, ptr[rdi + value.slot * sizeof(void*)]);
            vbroadcastss(Xbyak::Ymm(number), ptr[rax]);
        });
        xor_(eax, eax);
        mov(rdi, rsi);
        and_(rdi, -lanes);
        emit_loop<Xbyak::Ymm>(rdi, lanes);
        emit_loop<Xbyak::Xmm>(rsi, 1);
        for (std::size_t at = count; at > free_pointers; --at) pop(pointers_[at - 1]);
        vzeroupper();
        ret();
        emit_constant(sign_, 0x80000000);
        emit_constant(magnitude_, 0x7fffffff);
        emit_constant(one_, 0x3f800000);
        setProtectModeRE();
    }

    const FusedSteps& steps() const { return fused_; }

private:
    static constexpr int lanes = 8;
    static constexpr std::size_t fixed_bytes = 2048;
    static constexpr std::size_t bytes_per_step = 96;
    /// The caller expects the pointers after these to be restored.
    static constexpr std::size_t free_pointers = 6;

    template <class Visit>
    void for_each_value(const Visit& visit) const {
        for (int number = 0, in_memory = 0; number < std::ssize(fused_.values); ++number) {
            const FusedSteps::Value& value = fused_.values[number];
            visit(value, number, pointers_[value.is_in_memory() ? in_memory++ : 0]);
        }
    }

    /// Advances the element in rax up to `end`.
    template <class Vector>
    void emit_loop(const Xbyak::Reg64& end, int step) {
        Xbyak::Label again, done;
        cmp(rax, end);
        jge(done, T_NEAR);
        align(16);
        L(again);
        for_each_value([&](const FusedSteps::Value& value, int number, const Xbyak::Reg64& pointer) {
            if (!value.is_loaded || value.is_uniform) return;
            step == 1 ? vmovss(Vector(number), ptr[pointer + rax * 4])
                      : vmovups(Vector(number), ptr[pointer + rax * 4]);
        });
        for (const auto& [opcode, result, from] : fused_.steps)
            emit(opcode, Vector(result), Vector(from[0]), Vector(from[1]), Vector(from[2]), Vector(from[3]));
        for_each_value([&](const FusedSteps::Value& value, int number, const Xbyak::Reg64& pointer) {
            if (!value.is_stored) return;
            step == 1 ? vmovss(ptr[pointer + rax * 4], Vector(number))
                      : vmovups(ptr[pointer + rax * 4], Vector(number));
        });
        add(rax, step);
        cmp(rax, end);
        jl(again, T_NEAR);
        L(done);
    }

    /// `to` may be any of the others.
    template <class Vector>
    void emit(int opcode, Vector to, Vector a, Vector b, Vector c, Vector d) {
        constexpr int to_nearest = 8, down = 9, up = 10;
        const Vector spare(FusedSteps::most_values), mask(FusedSteps::most_values + 1);
        switch (opcode) {
            case TENON_OP_NEG: return vxorps(to, a, ptr[rip + sign_]);
            case TENON_OP_ABS: return vandps(to, a, ptr[rip + magnitude_]);
            case TENON_OP_SQRT: return vsqrtps(to, a);
            case TENON_OP_RSQRT:
                vsqrtps(to, a);
                vmovups(spare, ptr[rip + one_]);
                return vdivps(to, spare, to);
            case TENON_OP_FLOOR: return vroundps(to, a, down);
            case TENON_OP_CEIL: return vroundps(to, a, up);
            case TENON_OP_ROUND: return vroundps(to, a, to_nearest);
            case TENON_OP_ADD: return vaddps(to, a, b);
            case TENON_OP_SUB: return vsubps(to, a, b);
            case TENON_OP_MUL: return vmulps(to, a, b);
            case TENON_OP_DIV: return vdivps(to, a, b);
            case TENON_OP_MIN:
            case TENON_OP_MAX:
                // The instructions give b if either is NaN.
                opcode == TENON_OP_MIN ? vminps(spare, a, b) : vmaxps(spare, a, b);
                vcmpunordps(mask, a, a);
                return vblendvps(to, spare, a, mask);
            case limit:
                vcmpunordps(mask, b, c);
                vmaxps(spare, b, a);
                vminps(spare, c, spare);
                return vorps(to, spare, mask);
            case multiply_add:
            case multiply_subtract:
                vmovaps(spare, c);
                opcode == multiply_add ? vfmadd231ps(spare, a, b) : vfnmadd231ps(spare, a, b);
                return vmovaps(to, spare);
            case select_less: vcmpltps(mask, a, b); break;
            case select_less_equal: vcmpleps(mask, a, b); break;
            default: vcmpeqps(mask, a, b);
        }
        vblendvps(to, d, c, mask);
    }

    void emit_constant(Xbyak::Label& label, std::uint32_t bits) {
        align(lanes * sizeof bits);
        L(label);
        for (int lane = 0; lane < lanes; ++lane) dd(bits);
    }

    FusedSteps fused_;
    /// The arguments arrive in rdi and rsi.
    const Xbyak::Reg64 pointers_[FusedSteps::most_in_memory] = {rcx, rdx, r8,  r9,  r10, r11,
                                                                rbx, rbp, r12, r13, r14, r15};
    Xbyak::Label sign_;
    Xbyak::Label magnitude_;
    Xbyak::Label one_;
};

FusedLoop::FusedLoop(const FusedSteps& steps) {
    static auto* const mutex = new std::mutex;
    static auto* const known = new std::vector<std::weak_ptr<const Code>>;
    const std::lock_guard lock(*mutex);
    std::erase_if(*known, [](const auto& each) { return each.expired(); });
    for (auto each = known->rbegin(); each != known->rend() && !code_; ++each) {
        if (auto code = each->lock(); code && code->steps() == steps) code_ = std::move(code);
    }
    if (!code_) known->push_back(code_ = std::make_shared<Code>(steps));
    function_ = code_->getCode<decltype(function_)>();
}

}  // namespace tenon::onednn
#endif
