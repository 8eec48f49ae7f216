#include <tenon/nn/dropout.hpp>
#include <tenon/ops/channel_dropout.hpp>
#include <tenon/ops/random.hpp>

namespace tenon::nn {

Dropout::Dropout(double p) : p_(p) {
    if (!(p >= 0 && p <= 1)) fail("Dropout: p must be in [0, 1], but is ", p);
}

Tensor Dropout::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return dropout(x, p_, is_training()); });
}

template <int Rank>
ChannelDropout<Rank>::ChannelDropout(double p) : p_(p) {
    if (!(p >= 0 && p <= 1)) fail("Dropout", Rank, "d: p must be in [0, 1], but is ", p);
}

template <int Rank>
Tensor ChannelDropout<Rank>::operator()(const Tensor& input) const {
    static constexpr decltype(&dropout1d) by_rank[] = {dropout1d, dropout2d, dropout3d};
    return call(input, [&](const Tensor& x) { return by_rank[Rank - 1](x, p_, is_training()); });
}

template class ChannelDropout<1>;
template class ChannelDropout<2>;
template class ChannelDropout<3>;

}  // namespace tenon::nn
