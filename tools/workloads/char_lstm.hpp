// The model of the `lstm` workload.
#pragma once

#include <tenon/tenon.hpp>

namespace tenon::tools {

inline constexpr std::int64_t byte_values = 256;

/// Predicts each next byte of sequences, `[T, N]`.
struct CharLstm : nn::Module {
    nn::Embedding embed;
    nn::LSTM lstm;
    nn::Linear head;
    TENON_MEMBERS(embed, lstm, head)

    explicit CharLstm(std::int64_t width)
        : embed(byte_values, width), lstm(width, width, {.num_layers = 2}), head(width, byte_values) {}

    Tensor operator()(const Tensor& tokens) const { return head(lstm(embed(tokens)).output); }
};

}  // namespace tenon::tools
