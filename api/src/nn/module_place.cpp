#include "module_place.hpp"

#include <mutex>

namespace tenon::internal {
namespace {

/// Every place, the oldest first. Its mutex guards their content too.
struct Places {
    std::mutex mutex;
    std::vector<std::weak_ptr<ModulePlace>> all;
    std::size_t next_sweep = 0;
};

Places& places() {
    static auto* const instance = new Places;
    return *instance;
}

}  // namespace

std::shared_ptr<ModulePlace> ModulePlace::make(const nn::Module& module) {
    auto place = std::make_shared<ModulePlace>(module);
    auto& [mutex, all, next_sweep] = places();
    const std::lock_guard lock(mutex);
    if (all.size() >= next_sweep) {
        std::erase_if(all, [](const auto& each) { return each.expired(); });
        next_sweep = 2 * all.size() + 64;
    }
    all.push_back(place);
    return place;
}

void ModulePlace::note_member(const nn::Module& module, const nn::Module& owner, std::string_view name) {
    const std::lock_guard lock(places().mutex);
    module.place_->owner_ = owner.place_;
    module.place_->name_ = name;
    // The two may once have been the other way round.
    for (auto outer = owner.place_; outer; outer = outer->owner_.lock()) {
        if (outer->owner_.lock() == module.place_) outer->owner_.reset();
    }
}

void ModulePlace::note_root(const nn::Module& module) {
    const std::lock_guard lock(places().mutex);
    module.place_->was_root_ = true;
}

void ModulePlace::note_move(const nn::Module& from, const nn::Module& to) {
    const std::lock_guard lock(places().mutex);
    from.place_->is_moved_from_ = true;
    to.place_->is_moved_from_ = false;
}

bool ModulePlace::trace(std::string& path) const {
    const std::lock_guard lock(places().mutex);
    path.clear();
    std::shared_ptr<ModulePlace> place = module->place_;
    while (auto owner = place->owner_.lock()) {
        path = nn::Members::join(place->name_, path);
        place = std::move(owner);
    }
    return place->was_root_;
}

void ModulePlace::find_owners() {
    std::unique_lock lock(places().mutex);
    for (const std::weak_ptr<ModulePlace>& each : std::vector(places().all)) {
        const std::shared_ptr<ModulePlace> place = each.lock();
        if (!place || place->thread_ != std::this_thread::get_id() || place->is_moved_from_ || !place->owner_.expired())
            continue;
        lock.unlock();
        try {
            nn::Members members;
            members.takes_only_enrolled_ = true;
            members.add("", *place->module);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another model's fault is not this error's business
        }
        lock.lock();
    }
}

std::string ModulePlace::path_of(const nn::Module& module) {
    std::string path;
    if (module.place_->trace(path) || module.place_->thread_ != std::this_thread::get_id()) return path;
    find_owners();
    module.place_->trace(path);
    return path;
}

}  // namespace tenon::internal
