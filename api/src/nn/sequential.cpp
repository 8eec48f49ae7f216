#include <tenon/nn/sequential.hpp>

#include "module_place.hpp"

namespace tenon::nn {

Tensor Sequential::operator()(const Tensor& input) const {
    return call(input, [&](Tensor result) {
        for (const Step& step : steps_) {
            try {
                result = step.call(*step.module, result);
            } catch (Error& error) {  // from a module that cannot name itself
                if (!error.is_located()) error.locate_in(internal::ModulePlace::path_of(*step.module));
                throw;
            }
        }
        return result;
    });
}

Module& Sequential::layer(std::int64_t index) const {
    if (index < -size() || index >= size()) fail("Sequential: there is no layer ", index, " among ", size());
    return *steps_[index < 0 ? index + size() : index].module;
}

void Sequential::list_members(Members& members) const {
    members.add("", steps_);
}

void Sequential::Step::list_content(std::string_view name, Members& members) const {
    if (members.stand_ins == nullptr) return list(*module, name, members);
    members.stand_ins->add(const_cast<Step&>(*this), duplicate(*module, *members.stand_ins));
}

}  // namespace tenon::nn
