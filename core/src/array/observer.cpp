#include <tenon/core/observer.hpp>

namespace tenon {
namespace {

thread_local const ObserverScope* innermost = nullptr;
std::atomic<Observer*> default_observer = nullptr;

}  // namespace

ObserverScope::ObserverScope(Observer* observer) : observer_(observer), outer_(std::exchange(innermost, this)) {}

ObserverScope::~ObserverScope() {
    innermost = outer_;
}

Observer* ObserverScope::current() {
    const ObserverScope* scope = innermost;
    return scope != nullptr ? scope->observer_ : default_observer.load(std::memory_order_acquire);
}

void set_default_observer(Observer* observer) {
    default_observer.store(observer, std::memory_order_release);
}

}  // namespace tenon
