// Where a module stands in its model. C++ does not tell a member its owner, so each walk over a model notes that.
#pragma once

#include <tenon/nn/module.hpp>

#include <thread>

namespace tenon::internal {

class ModulePlace {
public:
    static std::shared_ptr<ModulePlace> make(const nn::Module& module);

    /// Notes that a walk has found `module` under that name, or has started from it.
    static void note_member(const nn::Module& module, const nn::Module& owner, std::string_view name);
    static void note_root(const nn::Module& module);

    static void note_move(const nn::Module& from, const nn::Module& to);

    /// Its dotted name in the outermost module that is known to hold it; empty for that one itself.
    static std::string path_of(const nn::Module& module);

    explicit ModulePlace(const nn::Module& self) : module(&self) {}

    const nn::Module* module;

private:
    /// Whether the owners lead to a module from which a walk has started.
    bool trace(std::string& path) const;

    /// For a model that nothing has walked: walks the modules of this thread that have no known owner.
    static void find_owners();

    const std::thread::id thread_ = std::this_thread::get_id();
    std::weak_ptr<ModulePlace> owner_;
    std::string name_;
    bool was_root_ = false;
    bool is_moved_from_ = false;
};

}  // namespace tenon::internal
