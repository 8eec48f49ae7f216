// Functions that users attach to tensors and modules.
#pragma once

#include <functional>
#include <memory>

#pragma GCC visibility push(default)
namespace tenon {

/// Any function of these arguments. It returns a replacement for the last one, or else nothing or an undefined tensor.
template <class Result, class... Arguments>
class Hook : public std::function<Result(const Arguments&...)> {
public:
    template <std::invocable<const Arguments&...> Function>
    Hook(Function function)
        : std::function<Result(const Arguments&...)>(
              [function = std::move(function)](const Arguments&... arguments) mutable -> Result {
                  if constexpr (std::is_void_v<decltype(function(arguments...))>) {
                      function(arguments...);
                      return {};
                  } else {
                      return function(arguments...);
                  }
              }) {}
};

/// Lets a hook be taken off again. Dropping the handle leaves the hook in place.
class HookHandle {
public:
    HookHandle() = default;
    explicit HookHandle(std::weak_ptr<std::shared_ptr<void>> slot) : slot_(std::move(slot)) {}

    void remove() const {
        if (const auto slot = slot_.lock()) slot->reset();
    }

private:
    std::weak_ptr<std::shared_ptr<void>> slot_;
};

}  // namespace tenon
#pragma GCC visibility pop

namespace tenon::internal {

/// Holds a hook until its handle removes it. Copies share that fate.
template <class Function>
class HookSlot {
public:
    explicit HookSlot(Function hook)
        : slot_(std::make_shared<std::shared_ptr<void>>(std::make_shared<Function>(std::move(hook)))) {}

    /// Null once it has been removed. The pointer keeps it alive, so it may remove itself.
    std::shared_ptr<Function> get() const { return std::static_pointer_cast<Function>(*slot_); }

    HookHandle handle() const { return HookHandle(slot_); }

private:
    std::shared_ptr<std::shared_ptr<void>> slot_;
};

}  // namespace tenon::internal
