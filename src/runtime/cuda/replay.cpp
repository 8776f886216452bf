#include "runtime/cuda/replay.h"

namespace fw::runtime::cuda {

Replay::Replay(std::span<KernelCall> calls, const Dependencies& dependencies)
    : addresses_(calls.size()),
      graph_(create("create a graph", driver().create_graph, 0U), driver().destroy_graph),
      instance_(nullptr, driver().destroy_instance) {
  for (size_t i = 0; i < calls.size(); ++i) {
    const KernelNode node = calls[i].node();
    calls[i].note_addresses(addresses_[i]);
    nodes_.push_back(
        create("add a kernel to a graph", driver().add_node, graph_.get(), nullptr, 0, &node));
    const Edge edge = calls[i].starts_early() ? kProgrammaticEdge : Edge();
    for (const size_t other : dependencies[i]) {
      check(driver().add_edges(graph_.get(), &nodes_[other], &nodes_[i], &edge, 1),
            "order the kernels of a graph");
    }
  }
  instance_.reset(create("instantiate a graph", driver().instantiate, graph_.get(), 0ULL));
}

void Replay::launch(std::span<KernelCall> calls, Object stream) {
  for (size_t i = 0; i < calls.size(); ++i) {
    if (!calls[i].note_addresses(addresses_[i])) continue;
    std::vector<uint64_t> noted = std::move(addresses_[i]);  // a failure leaves none
    const KernelNode node = calls[i].node();
    check(driver().update_node(instance_.get(), nodes_[i], &node), "update a graph");
    addresses_[i] = std::move(noted);
  }
  check(driver().launch_instance(instance_.get(), stream), "launch a graph");
}

}  // namespace fw::runtime::cuda
