// A network that classifies the nodes of a random graph after three rounds of messages.
#include "task.hpp"

namespace tenon::tools {
namespace {

constexpr Int edges_per_node = 7, classes = 40;

struct Round : nn::Module {
    nn::Linear own, neighbours;
    TENON_MEMBERS(own, neighbours)

    explicit Round(Int width) : own(width, width), neighbours(width, width) {}
};

struct GraphNetwork : nn::Module {
    std::array<Round, 3> rounds;
    nn::Linear head;
    nn::Buffer senders, receivers;
    TENON_MEMBERS(rounds, head, senders, receivers)

    GraphNetwork(Int nodes, Int width)
        : rounds{Round(width), Round(width), Round(width)},
          head(width, classes),
          senders(randint(0, nodes, edges_per_node * nodes)),
          receivers(randint(0, nodes, {edges_per_node * nodes, 1})) {}

    Tensor operator()(Tensor x) const {
        for (const Round& round : rounds) {
            const Tensor messages = index_select(x, 0, senders);
            const Tensor received = scatter_add(zeros_like(x), 0, receivers.expand(messages.shape()), messages);
            x = relu(round.own(x) + round.neighbours(received / edges_per_node));
        }
        return head(x);
    }
};

}  // namespace

Task gnn_task(Scale scale) {
    const Int nodes = scale.batch * scale.size, width = scale.pick(16, 64, 256);
    return {GraphNetwork(nodes, width), Update::adamw, randn({nodes, width}), randint(0, classes, nodes)};
}

}  // namespace tenon::tools
