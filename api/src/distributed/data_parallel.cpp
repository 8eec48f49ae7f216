#include <tenon/distributed.hpp>

#include <utility>

#include "bucket.hpp"
#include "collective_ops.hpp"
#include "replica.hpp"
#include "world.hpp"

namespace tenon {

void internal::copy_from_first_rank(const Tensors& tensors, std::size_t bucket_bytes) {
    for (Bucket& each : Bucket::split(tensors, bucket_bytes)) {
        Bucket bucket = std::move(each);  // so that only one has memory at a time
        bucket.pack(bucket.members());
        connect(bucket.array().device());
        const std::string call = text_of("sharing rank 0's tensors, ", bucket.array().layout());
        apply(broadcast_op, {bucket.array()}, {{"root", 0}, {"call", call.c_str()}}, {bucket.array()});
        // Rank 0 too, so that the same tensors count as changed everywhere.
        bucket.unpack(bucket.members());
    }
}

namespace distributed {

DataParallel::DataParallel(nn::Module& model, const DataParallelOptions& options)
    : replica_(std::make_shared<internal::Replica>(
          internal::Replica{options, model.named_parameters(), model.named_buffers(), nn::Members::watch(model)})) {
    if (!internal::world().is_launched) return;
    named("DataParallel", [&] {
        internal::require_same_model(*replica_);
        internal::copy_from_first_rank(model.parameters(), options.bucket_bytes);
        internal::copy_from_first_rank(model.buffers(), options.bucket_bytes);
    });
    for (const Tensor& buffer : model.buffers())
        replica_->buffer_versions.push_back(buffer.array().storage()->version());
    internal::average_gradients_of(replica_);
}

DataParallel::NoSync::NoSync(std::shared_ptr<bool> averages, bool enabled)
    : averages_(std::move(averages)), previous_(*averages_) {
    if (enabled) *averages_ = false;
}

DataParallel::NoSync DataParallel::no_sync(bool enabled) const {
    return {replica_->averages, enabled};
}

}  // namespace distributed
}  // namespace tenon
