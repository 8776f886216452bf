// The reference interpreter: the meaning of a graph, written to be plain rather than fast.
// Every 16-bit result is rounded, as in eager PyTorch.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "interp/tensor.h"

namespace fw::interp {

using Symbols = sym::Map<int64_t>;

std::vector<int64_t> evaluate(std::span<const sym::Expr> sizes, const Symbols& symbols);

// The value of any node but an input, a host call or a result. A bad index or a division by zero
// throws what a compiled program would.
Tensor evaluate(const graph::Node& node, Operands operands, const Symbols& symbols);

struct HostResults {
  std::vector<Tensor> tensors;
  std::vector<int64_t> binds;
};

using Host = std::function<HostResults(int64_t callee, Operands, std::span<const int64_t> sizes)>;

struct Results {
  std::vector<Tensor> outputs;
  std::vector<int64_t> size_outputs;
  std::vector<Tensor> inputs;  // after the graph's writes
};

// Runs a verified graph. `symbols` holds those that its inputs bind. Without a `host`, a host call
// throws Unsupported.
Results run(const graph::Graph& graph, std::vector<Tensor> inputs, Symbols symbols,
            const Host& host = nullptr);

}  // namespace fw::interp
