#include <tenon/data/collate.hpp>
#include <tenon/ops/shape.hpp>

namespace tenon {

Tensor internal::stack_samples(const Tensors& samples) {
    if (samples.empty()) fail("collate: there are no samples");
    const Tensor& first = samples[0];
    bool can_copy_bytes = first.numel() > 0;
    for (const Tensor& sample : samples) {
        if (sample.shape() != first.shape() || sample.dtype() != first.dtype()) {
            fail("collate: one batch has samples of ", first.array().layout(), " and of ", sample.array().layout(),
                 "; make them alike, or give the loader a collate function");
        }
        can_copy_bytes = can_copy_bytes && sample.device().is_cpu() && !sample.requires_grad();
    }
    if (!can_copy_bytes) return stack(samples);

    Shape shape = first.shape();
    shape.insert(0, static_cast<std::int64_t>(samples.size()));
    Tensor batch = empty(shape, {.dtype = first.dtype(), .device = Device::cpu()});
    const std::size_t bytes = first.numel() * size_of(first.dtype());
    auto* target = static_cast<std::byte*>(batch.array().own_address());
    for (const Tensor& sample : samples)
        target = std::copy_n(static_cast<const std::byte*>(sample.contiguous().array().own_address()), bytes, target);
    return batch;
}

Tensor data::pad_sequence(const Tensors& sequences, const PadSequenceOptions& options) {
    return named("pad_sequence", [&] {
        if (sequences.empty()) fail("there are no sequences");
        const Tensor& first = sequences[0];
        Shape shape = first.shape();
        for (const Tensor& sequence : sequences) {
            if (sequence.dim() == 0) fail("a 0-d tensor is no sequence");
            if (sequence.dtype() != first.dtype() ||
                sequence.shape().part(1, sequence.dim()) != shape.part(1, shape.size())) {
                fail(first.array().layout(), " and ", sequence.array().layout(), " differ in more than their length");
            }
            shape[0] = std::max(shape[0], sequence.size(0));
        }
        const int batch_axis = options.batch_first ? 0 : 1;
        shape.insert(batch_axis, static_cast<std::int64_t>(sequences.size()));
        Tensor padded = full(shape, options.padding_value, {.dtype = first.dtype(), .device = first.device()});
        for (std::size_t at = 0; at < sequences.size(); ++at)
            padded.select(batch_axis, at).slice(0, 0, sequences[at].size(0)).copy_(sequences[at]);
        return padded;
    });
}

}  // namespace tenon
