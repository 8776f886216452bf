#include "compiler/footprint.h"

#include <algorithm>

#include "base/overloaded.h"

namespace fw::compiler {
namespace {

using program::Formula;

std::vector<int64_t> evaluate_sizes(const program::Program& program, const Example& example) {
  std::vector<int64_t> sizes(program.sizes.size());
  for (const program::Dimension& dimension : program.dimensions) {
    if (example.contains(dimension.name)) sizes[dimension.size] = example.at(dimension.name);
  }
  for (size_t id = 0; id < sizes.size(); ++id) {
    const Formula& formula = program.sizes[id];
    if (formula.op == Formula::Op::Constant) {
      sizes[id] = formula.constant;
    } else if (formula.op != Formula::Op::Symbol) {
      sizes[id] = formula.apply(sizes[formula.left], sizes[formula.right]);
    }
  }
  return sizes;
}

}  // namespace

int64_t peak_bytes(const program::Program& program, const Example& example) {
  const std::vector<int64_t> sizes = evaluate_sizes(program, example);
  const auto bytes_of = [&](program::BufferId id) {
    int64_t bytes = size_of(program.buffers[id].dtype);
    for (const program::SizeId size : program.buffers[id].shape)
      bytes *= std::max<int64_t>(sizes[size], 0);
    return bytes;
  };
  std::map<uint32_t, int64_t> arenas;
  int64_t held = 0;
  int64_t peak = 0;
  const Overloaded account{
      [&](const program::Allocate& step) { held += bytes_of(step.buffer); },
      [&](const program::Release& step) {
        if (program.buffers[step.buffer].storage == program::Storage::Host)
          held -= bytes_of(step.buffer);
      },
      [&](const program::Reserve& step) {
        const int64_t growth = std::max<int64_t>(sizes[step.bytes] - arenas[step.arena], 0);
        arenas[step.arena] += growth;
        held += growth;
      },
      [&](const program::Call& call) {
        for (int i = 0; call.kind != program::Call::Kind::Host && i < 2; ++i) {
          peak = std::max(peak, held + peak_bytes(program.regions[call.callee + i], example));
        }
        for (const program::BufferId result : call.results) held += bytes_of(result);
      },
      [](const auto& /*other*/) {},
  };
  for (const program::Step& step : program.steps) {
    std::visit(account, step.action);
    peak = std::max(peak, held);
  }
  return peak;
}

}  // namespace fw::compiler
