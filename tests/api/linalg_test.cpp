// What neither PyTorch's fixtures nor `tenon check` can show of linear algebra and signals: failures, results that are
// not unique, and long transforms.
#include <tenon/ops/fft.hpp>
#include <tenon/ops/linalg.hpp>
#include <tenon/ops/signal.hpp>

#include <numbers>

#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace linalg;

TENON_SUITE_ON_EACH_BACKEND(Linalg);
TENON_SUITE_ON_EACH_BACKEND(Signals);

constexpr Tolerance loosely{.relative = 1e-4, .absolute = 1e-4};

void expect_orthonormal_columns(const Tensor& q) {
    EXPECT_CLOSE(matmul(q.t(), q), eye(q.size(1)), loosely);
}

TEST_P(Linalg, NamesTheMatrixThatFailsEagerlyAndCompiled) {
    const Tensor good = eye(2).expand({2, 2, 2}).clone(), bad = floats({{{2, 0}, {0, 2}}, {{1, 2}, {2, 4}}});
    const std::pair<std::function<Tensor(const Tensor&)>, const char*> calls[] = {
        {[](const Tensor& a) { return inv(a); }, "linalg::inv: matrix 1 of the batch [2, 2, 2] is singular"},
        {[](const Tensor& a) { return solve(a, ones(2)); },
         "linalg::solve: matrix 1 of the batch [2, 2, 2] is singular"},
        {[](const Tensor& a) { return cholesky(a); }, "not positive definite in its leading minor of order 2"}};
    for (const auto& call : calls) {
        auto compiled = compile([&](const Tensor& a) { return call.first(a * 1) * 2; });
        for (int round = 0; round < 2; ++round) EXPECT_CLOSE(compiled(good), call.first(good) * 2);
        EXPECT_THROW(call.first(bad), LinAlgError);
        EXPECT_ERROR(compiled(bad), call.second);
        EXPECT_CLOSE(compiled(good), call.first(good) * 2);
    }
    const auto traced = trace([](const Tensor& a) { return inv_ex(a).result; }, good);
    EXPECT_CLOSE(traced(bad), {{{0.5, 0}, {0, 0.5}}, {{NAN, NAN}, {NAN, NAN}}});
    EXPECT_CLOSE(cholesky_ex(-bad).info, {1, 1});
}

TEST_P(Linalg, ANumberThatIsNotFiniteSpoilsItsOwnMatrixAlone) {
    for (const double special : {NAN, INFINITY}) {
        const Tensor a = eye(30).repeat({2, 1, 1});
        a.set({0, 7, 3}, special);
        for (const Tensor& result : {inv(a), det(a), qr(a).Q, eigh(a).eigenvectors, svd(a).U, svdvals(a), pinv(a),
                                     cholesky_ex(a).result, lstsq(a, ones(30)).solution}) {
            EXPECT_TRUE(isnan(result[0]).all().item<bool>());
            EXPECT_TRUE(isfinite(result[1]).all().item<bool>());
        }
        EXPECT_ERROR(cholesky(a), "matrix 0", "order 8");
        EXPECT_CLOSE(cholesky(a, {.upper = true})[0], eye(30));
        EXPECT_CLOSE(eigvalsh(a, 'U')[0], ones(30));
    }
}

TEST_P(Linalg, VectorsAreOrthonormalWhereTheyAreNotUnique) {
    const Tensor low_rank = matmul(randn({7, 2}), randn({2, 4}));
    for (const Tensor& a :
         {low_rank, low_rank.t(), zeros({3, 2}), ones({4, 4}), eye(3), zeros({3, 0}), zeros({0, 3})}) {
        const auto [u, s, vh] = svd(a);
        const auto [q, r] = qr(a, QRMode::complete);
        const Tensor gram = matmul(a, a.t());
        const auto [values, vectors] = eigh(gram);
        for (const Tensor& basis : {u, vh, q, vectors}) expect_orthonormal_columns(basis);
        EXPECT_CLOSE(matmul(u.slice(1, 0, s.numel()) * s, vh.slice(0, 0, s.numel())), a, loosely);
        EXPECT_CLOSE(matmul(q, triu(r)), a, loosely);
        EXPECT_CLOSE(matmul(vectors * values, vectors.t()), gram, loosely);
    }
}

TEST_P(Linalg, ValuesKeepTheirDigitsNearTheEndsOfTheRange) {
    const Tensor a = floats({{2, 1}, {1, 2}}).to(DType::f64);
    for (const double scale : {1e-200, 1e200}) {
        EXPECT_CLOSE(svdvals(a * scale) / scale, {3, 1});
        EXPECT_CLOSE(eigvalsh(a * scale) / scale, {1, 3});
        EXPECT_CLOSE(qr(a * scale).R / scale, qr(a).R);
        EXPECT_CLOSE(slogdet(a * scale).logabsdet, std::log(3) + 2 * std::log(scale));
    }
    EXPECT_CLOSE(det(diag(floats({1e30, 1e30, 1e-30, -1e-30}))), -1);
}

TEST_P(Linalg, RepeatedValuesHaveGradients) {
    const Tensor square = eye(3).requires_grad_(), tall = eye(3, 2).requires_grad_();
    EXPECT_CLOSE(grad(eigvalsh(square).sum(), square), eye(3));
    EXPECT_CLOSE(grad(svdvals(tall).sum(), tall), eye(3, 2));
    EXPECT_CLOSE(grad(pinv(square).sum(), square), -ones({3, 3}));
}

TEST_P(Linalg, StaysInF32UnderAutocast) {
    const Tensor a = (randn({5, 3}) + 4 * eye(5, 3)).to(DType::bf16), b = randn(5);
    const Tensor expected = lstsq(a.to(DType::f32), b).solution;
    EXPECT_ERROR(pinv(a), "linalg::pinv", "f32 or f64", "bf16[5, 3]");
    const Autocast autocast;
    EXPECT_CLOSE(lstsq(a, b).solution, expected);
    EXPECT_EQ(pinv(a).dtype(), DType::f32);
    EXPECT_EQ(fft::rfft(a).dtype(), DType::f32);
}

TEST(LinalgErrors, NameTheFunctionAndTheShapes) {
    const Tensor wide = ones({2, 3}), square = eye(2);
    EXPECT_ERROR(inv(wide), "linalg::inv: ", "[2, 3]", "not square");
    EXPECT_ERROR(svd(ones(3)), "linalg::svd: ", "[3]");
    EXPECT_ERROR(solve(square, wide.t()), "linalg::solve: ", "[2, 2]", "[3, 2]");
    EXPECT_ERROR(solve(square, wide.to(DType::f64)), "f32", "f64");
    EXPECT_ERROR(solve(square.expand({4, 2, 2}), ones({3, 2, 1})), "[4, 2, 2]", "[3, 2, 1]", "broadcast");
    EXPECT_ERROR(eigh(square, 'x'), "linalg::eigh: ", "'x'");
    EXPECT_ERROR(qr(randn({3, 2}).requires_grad_(), QRMode::complete).Q.sum().backward(), "QRMode::reduced");
    EXPECT_ERROR(fft::fft(wide), "fft::fft: ", "[2, 3]", "fft::complex");
    EXPECT_ERROR(fft::irfft(ones({1, 2})), "fft::irfft: ", "length is 0");
    EXPECT_ERROR(fft::rfft2(wide, {.dim = {0, -2}}), "fft::rfft2: ", "[0, -2]", "[2, 3]");
    EXPECT_ERROR(stft(wide, 8, {.center = false}), "stft: ", "[2, 3]", "8");
    EXPECT_ERROR(stft(ones(20), 8, {.window = ones(5)}), "stft: ", "[5]", "8");
    EXPECT_ERROR(istft(ones({5, 3, 2}), 8, {.window = hann_window(8), .center = false}), "istft: ", "windows are 0");
}

TEST_P(Signals, AToneOfAnyLengthHasOnePeakAndComesBack) {
    for (const std::int64_t n : {1, 2, 77, 2 * 1009, 10007, 1 << 15}) {
        const Tensor turns = remainder(arange(n) * (n / 3), n).to(DType::f64) / n;
        const Tensor phase = (turns * (2 * std::numbers::pi)).to(DType::f32);
        const Tensor peak = zeros({n, 2});
        peak.set({n / 3, 0}, 1);
        EXPECT_CLOSE(fft::fft(fft::complex(cos(phase), sin(phase)), {.norm = fft::Norm::forward}), peak) << n;
        EXPECT_CLOSE(fft::irfft(fft::rfft(phase), {.n = n}), phase, {.absolute = 2e-5}) << n;
    }
}

TEST_P(Signals, ANanStaysInItsLine) {
    const Tensor x = ones({6, 10});
    x.set({1, 4}, NAN);
    EXPECT_CLOSE(isnan(fft::rfft(x)).any({1, 2}), {0, 1, 0, 0, 0, 0});
}

TEST_P(Signals, IstftUndoesStft) {
    const Tensor x = randn({2, 1, 100}), window = hann_window(16);
    for (const std::int64_t hop : {1, 5}) {
        const Tensor spectra = stft(x, 16, {.hop_length = hop, .window = window});
        EXPECT_CLOSE(istft(spectra, 16, {.hop_length = hop, .window = window, .length = 100}), x, loosely);
    }
}

/// Reaches each op that has no decomposition, forward and backward.
Tensor gradient_through_all_kernels(const Tensor& given) {
    const Tensor x = given.detach().requires_grad_();
    const Tensor a = mel_spectrogram(x, {.n_fft = 16, .n_mels = 3}).slice(1, 0, 3) / 64 + diag(floats({2, 4, 6}));
    const Tensor gram = matmul(a, a.t());
    const Tensor parts =
        cholesky_ex(gram).result + solve_ex(a, gram).result + qr(a).Q + eigh(gram).eigenvectors + svd(a).U;
    return grad(parts.sum() + slogdet(a).logabsdet, x);
}

TEST_P(Signals, CompiledAndTracedTheGradientsAreTheSame) {
    auto compiled = compile(gradient_through_all_kernels);
    const auto traced = trace(gradient_through_all_kernels, zeros(40));
    for (int round = 0; round < 3; ++round) {
        const Tensor x = randn(40), expected = gradient_through_all_kernels(x);
        EXPECT_CLOSE(compiled(x), expected, loosely);
        EXPECT_CLOSE(traced(x), expected, loosely);
    }
}

TEST(LinalgOnADevice, RunsOnTheHostWhereThereIsNoKernel) {
    add_plugin_folder(program_folder() + "/../lib/core_tests");
    const Tensor x = randn(40).cpu(), expected = gradient_through_all_kernels(x);
    const BackendScope backend("toy");
    const Tensor result = gradient_through_all_kernels(x.to(current_device()));
    EXPECT_FALSE(result.device().is_cpu());
    EXPECT_CLOSE(result.cpu(), expected, loosely);
}

}  // namespace
}  // namespace tenon::test
