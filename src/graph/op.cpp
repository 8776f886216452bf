#include "graph/op.h"

#include <algorithm>
#include <array>

namespace fw::graph {
namespace {

struct Row {
  std::string_view text;
  OpKind kind;
};

constexpr auto kOps = std::to_array<Row>({
#define FW_OP(name, text, inputs, op_kind, ...) {text, OpKind::op_kind},
#include "graph/ops.inc"
#undef FW_OP
});

}  // namespace

OpKind kind(Op op) { return kOps.at(static_cast<size_t>(op)).kind; }

std::string_view to_string(Op op) { return kOps.at(static_cast<size_t>(op)).text; }

std::optional<Op> parse_op(std::string_view text) {
  const auto* row = std::ranges::find(kOps, text, &Row::text);
  if (row == kOps.end()) return std::nullopt;
  return static_cast<Op>(row - kOps.begin());
}

}  // namespace fw::graph
