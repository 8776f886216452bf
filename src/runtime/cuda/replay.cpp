#include "runtime/cuda/replay.h"

#include <utility>

#include "base/cuda.h"

namespace fw::runtime::cuda {
namespace {

using fw::cuda::kBlockThreads;

// The node lasts for this call only: the driver copies it.
Result with_node(KernelCall& call, const auto& use) {
  void* parameter = call.parameter.data();
  const KernelNode node{
      call.function, {call.blocks, 1, 1}, {kBlockThreads, 1, 1}, call.shared_bytes, &parameter};
  return use(&node);
}

}  // namespace

void KernelCall::launch(Object stream) {
  void* only = parameter.data();
  check(driver().launch(function, blocks, 1, 1, kBlockThreads, 1, 1, shared_bytes, stream, &only,
                        nullptr),
        "launch a kernel");
}

Replay::Replay(std::vector<KernelCall> calls, const Dependencies& dependencies)
    : calls_(std::move(calls)),
      graph_(create("create a graph", driver().create_graph, 0U), driver().destroy_graph),
      nodes_(calls_.size()),
      instance_(nullptr, driver().destroy_instance) {
  for (size_t i = 0; i < calls_.size(); ++i) {
    std::vector<Object> after;
    for (const size_t other : dependencies[i]) after.push_back(nodes_[other]);
    const auto add = [&](const KernelNode* node) {
      return driver().add_node(&nodes_[i], graph_.get(), after.data(), after.size(), node);
    };
    check(with_node(calls_[i], add), "add a kernel to a graph");
  }
  instance_.reset(create("instantiate a graph", driver().instantiate, graph_.get(), 0ULL));
}

void Replay::launch(std::span<KernelCall> calls, Object stream) {
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i].parameter == calls_[i].parameter) continue;
    const auto update = [&](const KernelNode* node) {
      return driver().update_node(instance_.get(), nodes_[i], node);
    };
    check(with_node(calls[i], update), "update a graph");
    calls_[i] = std::move(calls[i]);
  }
  check(driver().launch_instance(instance_.get(), stream), "launch a graph");
}

}  // namespace fw::runtime::cuda
