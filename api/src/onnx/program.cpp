#include "program.hpp"

#include <tenon/core/backend.hpp>
#include <tenon/core/untimed.hpp>

#include <set>

#include "file/element_types.hpp"

namespace tenon::onnx {
namespace {

/// Each value that a node makes goes once the last node of its graph has read it.
void plan_releases(Graph& graph) {
    std::map<Slot, Node*> last_users;
    for (Node& node : graph.nodes) {
        for_each_read(node, [&](Slot slot) {
            if (const auto found = last_users.find(slot); found != last_users.end()) found->second = &node;
        });
        for (const Slot slot : node.outputs) last_users[slot] = &node;
        for (Graph& inner : node.graphs) plan_releases(inner);
    }
    last_users.erase(no_slot);
    for (const Slot slot : graph.outputs) last_users.erase(slot);
    for (const auto& [slot, node] : last_users) node->released.push_back(slot);
}

bool has_node_in_training_mode(const BoundModel& model) {
    Memory none;
    const Frame frame(model.constants, none, Device::cpu(), std::nullopt);
    bool is_found = false;
    for_each_node(model.graph, [&](const Node& node) {
        const auto trains = node.op->traits.trains;
        if (trains != nullptr) is_found |= named(node.label, [&] { return trains(frame.view(node)); });
    });
    return is_found;
}

bool fits(const Tensor& tensor, const OnnxPort& port) {
    return !port.shape ||
           std::ranges::equal(tensor.shape(), *port.shape, [](std::int64_t given, std::int64_t declared) {
               return declared < 0 || given == declared;
           });
}

}  // namespace

Program::Program(ModelFile file, const OnnxOptions& options)
    : file_(std::move(file)), message_(parse_model(file_.skeleton)), functions_(options.operators) {
    for (const auto& [name, function] : functions_)
        own_.push_back({name.c_str(), 0, nullptr, {.varies = true, .own = &function}});
    model_ = bind_model(message_, file_.tensors, own_, options.outputs);
    find_members(options.parameters);
    trains_ = has_node_in_training_mode(model_);
    fuse_patterns(model_);
    plan_releases(model_.graph);
    for_each_node(model_.graph, [&](Node& node) { node.number = node_count_++; });
}

void Program::find_members(const std::vector<std::string>& named) {
    std::set<Slot> read(model_.graph.outputs.begin(), model_.graph.outputs.end()), settings, statistics, filters,
        slopes;
    for (const Node& node : model_.graph.nodes) for_each_read(node, [&](Slot slot) { read.insert(slot); });
    for_each_node(model_.graph, [&](const Node& node) {
        for (std::size_t at = 0; at < node.inputs.size(); ++at) {
            if (node.op->traits.settings.has(at)) settings.insert(node.inputs[at]);
            if (node.op->traits.statistics.has(at)) statistics.insert(node.inputs[at]);
        }
        if (std::string_view(node.op->name).starts_with("Conv")) filters.insert(node.input(1));
        if (std::string_view(node.op->name) == "PRelu") slopes.insert(node.input(1));
    });
    std::set<std::string> names;
    for (const auto& [slot, position] : model_.initializers) {
        const StoredTensor& tensor = file_.tensors[position];
        if (!read.contains(slot) || !is_floating(tensor.values.dtype()) || settings.contains(slot)) continue;
        // Exporters store their constants as they store weights, and most of those are single numbers.
        const bool is_statistic = statistics.contains(slot);
        const bool is_weight = filters.contains(slot) || slopes.contains(slot) ||
                               std::ranges::count(named, tensor.name) > 0 || tensor.name.ends_with("weight") ||
                               tensor.name.ends_with("bias");
        if (tensor.values.numel() <= 1 && !is_weight && !is_statistic) continue;
        const std::string name = names.insert(tensor.name).second ? tensor.name : text_of(tensor.name, "#", slot);
        members_.push_back({name, slot, position, !is_statistic, filters.contains(slot) && tensor.values.dim() > 2});
        model_.constants[slot] = {};
    }
    for (const std::string& name : named) {
        if (!names.contains(name)) fail("it has no floating initializer called '", name, "' that could be trained");
    }
    std::ranges::stable_partition(members_, &Member::is_parameter);
}

Tensor Program::take(const Member& member) {
    Tensor values = std::exchange(file_.tensors[member.stored].values, {});
    if (!values.defined()) lack("weights within a function that is called more than once");
    return values;
}

ModelFile Program::file_with(const Tensors& members, bool is_training) const {
    ModelFile file = file_;
    if (trains_ && !is_training) leave_training_mode(file);
    for (std::size_t at = 0; at < members.size(); ++at) {
        StoredTensor& tensor = file.tensors[members_[at].stored];
        tensor.values = members[at].detach().to(dtype_of_number(tensor.element_type));
    }
    return file;
}

void Program::check(const Tensors& inputs, const Tensors& members) const {
    const std::vector<OnnxPort>& ports = model_.inputs;
    if (inputs.size() != ports.size()) {
        std::string list;
        for (const OnnxPort& port : ports) list += text_of(list.empty() ? "" : "; ", port);
        fail("the model takes ", ports.size(), " inputs, not ", inputs.size(), ": ", list);
    }
    for (std::size_t at = 0; at < inputs.size(); ++at) {
        const Tensor& input = inputs[at];
        if (!input.defined()) fail("the input ", ports[at], " is undefined");
        // The module may have been converted.
        const DType dtype = ports[at].dtype.value_or(input.dtype());
        const bool follows_weights = is_floating(dtype) && !members.empty() && members[0].dtype() == input.dtype();
        if ((input.dtype() != dtype && !follows_weights) || !fits(input, ports[at]))
            fail("the input ", ports[at], " cannot be ", input.dtype(), input.shape());
    }
}

Memory Program::recall(const std::vector<Shape>& shapes) const {
    const std::scoped_lock lock(mutex_);
    if (memories_.empty()) return Memory(node_count_);
    // Other shapes' memory still has what follows from constants alone.
    const auto found = std::ranges::find_if(memories_, [&](const auto& each) { return each.first == shapes; });
    return (found != memories_.end() ? found : memories_.begin())->second;
}

void Program::remember(std::vector<Shape> shapes, Memory memory) const {
    constexpr std::size_t most_memories = 8;
    const std::scoped_lock lock(mutex_);
    memories_.remove_if([&](const auto& each) { return each.first == shapes; });
    memories_.emplace_front(std::move(shapes), std::move(memory));
    if (memories_.size() > most_memories) memories_.pop_back();
}

Tensors Program::run(const Tensors& inputs, const Tensors& members, bool is_training) const {
    check(inputs, members);
    const Device device = !members.empty()  ? members[0].device()
                          : !inputs.empty() ? inputs[0].device()
                                            : current_device();
    Values slots = model_.constants, arguments;
    for (std::size_t at = 0; at < members.size(); ++at) slots[members_[at].slot] = {members[at]};
    std::vector<Shape> shapes;
    for (const Tensor& input : inputs) {
        arguments.push_back({input});
        shapes.push_back(input.shape());
    }
    Memory memory = recall(shapes);
    std::optional<internal::UntimedScope> first_call;
    if (!has_run_.exchange(true)) first_call.emplace();
    Frame frame(std::move(slots), memory, device, is_training != trains_ ? std::optional(is_training) : std::nullopt);
    Tensors outputs;
    for (const Value& value : frame.run(model_.graph, std::move(arguments)))
        outputs.push_back(value.known ? value.on(device).clone() : value.on(device));
    remember(std::move(shapes), std::move(memory));
    return outputs;
}

}  // namespace tenon::onnx
