// The reference interpreter: the meaning of a graph, written to be plain rather than fast.
// Every 16-bit result is rounded, as in eager PyTorch.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "interp/tensor.h"
#include "interp/walk.h"

namespace fw::interp {

using Symbols = sym::Map<int64_t>;

std::vector<int64_t> evaluate(std::span<const sym::Expr> sizes, const Symbols& symbols);

// The value of any node but an input, a statement or a result. A bad index or a division by zero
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

// A statement's value is an opaque tensor. One that replaces a node's must have that node's type.
class Interpreter final : public Walk<Tensor> {
 public:
  // `symbols` holds those that the inputs' shapes do not show. Without a `host`, a host call throws
  // Unsupported.
  Interpreter(const graph::Graph& graph, std::vector<Tensor> inputs, Symbols symbols,
              Host host = nullptr);

  [[nodiscard]] const Symbols& symbols() const { return symbols_; }
  // Takes the steps that are left.
  Results finish();

 private:
  Tensor compute(graph::Value value) override;
  void admit(graph::Value value, const Tensor& given) override;

  void require(const graph::Node& node, sym::Condition condition) const;
  void bind(const graph::Node& node, std::span<const int64_t> values);
  [[nodiscard]] HostResults call(const graph::Node& node, Operands operands) const;

  Symbols symbols_;
  Host host_;
  std::map<graph::Value, std::vector<Tensor>> returned_;  // by each call
};

// The whole walk at once.
Results run(const graph::Graph& graph, std::vector<Tensor> inputs, Symbols symbols,
            const Host& host = nullptr);

}  // namespace fw::interp
