// Compiles every case of kernel_cases.h for several targets, and compares it with the interpreter.
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <random>
#include <utility>

#include "compiler/compiler.h"
#include "experiment.h"
#include "graph/text.h"
#include "random_graphs.h"

namespace fw::test {
namespace {

target::Target to_run_here(const target::Target& target) {
  return runs_on_host(target) ? target : target::find("emulated:" + target.name);
}

// The same program, with its steps in another order that their dependencies allow, and the kernels
// of each launch in any order.
program::Program shuffled(program::Program program, uint32_t seed) {
  std::mt19937 random(seed);
  const std::vector<program::Step> steps = std::exchange(program.steps, {});
  std::vector<bool> done(steps.size());
  while (program.steps.size() < steps.size()) {
    const size_t i = random() % steps.size();
    if (done[i] ||
        !std::ranges::all_of(steps[i].after, [&](size_t before) { return done[before]; }))
      continue;
    done[i] = true;
    auto* launch = std::get_if<program::Launch>(
        &program.steps.emplace_back(program::Step{steps[i].action}).action);
    if (launch != nullptr) std::ranges::shuffle(launch->kernels, random);
  }
  return program;
}

// An extension changes only how matrices of certain types are multiplied.
bool has_own_code(const target::Target& target, const graph::Graph& graph) {
  const auto has_node = [&](const auto& test) { return std::ranges::any_of(graph.nodes, test); };
  const target::InstructionSet& set = target.instructions;
  if (set.extension.empty()) return true;
  const auto has_op = [&](graph::Op op) {
    return has_node([&](const graph::Node& node) { return node.op == op; });
  };
  if (has_op(graph::Op::PackedMatmul)) return true;
  return (has_op(graph::Op::Matmul) || has_op(graph::Op::Attention)) &&
         (target.has_matrix_unit || has_node([&](const graph::Node& node) {
            const DType dtype = node.type.dtype;
            return (dtype != DType::Bool && size_of(dtype) == 1) ||
                   (set.bfloat16_dot && dtype == DType::BF16);
          }));
}

size_t number_of(const KernelCase& c) { return std::hash<std::string>()(c.name) >> 8; }

// A third of the targets, another third for each case. FUSEWRIGHT_ALL_TARGETS asks for all.
bool is_sampled(const KernelCase& c, size_t target) {
  static const bool takes_all = std::getenv("FUSEWRIGHT_ALL_TARGETS") != nullptr;
  return takes_all || (number_of(c) + target) % 3 == 0;
}

class Kernels : public testing::TestWithParam<KernelCase> {};

TEST_P(Kernels, MatchTheInterpreter) {
  const KernelCase& c = GetParam();
  const graph::Graph graph = graph::parse(c.graph);
  const std::vector<Experiment> experiments = experiments_of(graph, c);

  const auto check = [&](const runtime::Executable& executable) {
    for (const Experiment& experiment : experiments)
      experiment.check(executable, {c.ulps, fraction_for(graph)});
  };

  // Each case has a target of its own, so that which paths are tested never depends on the host.
  const std::vector<std::string> names = target::names();
  const target::Target own = to_run_here(target::find(names[number_of(c) % names.size()]));
  SCOPED_TRACE("its own target is " + own.name);
  const runtime::Executable usual(compiler::compile(graph, {own}).program);
  check(usual);
  for (size_t i = 0; i < names.size() && !c.one_target; ++i) {
    const target::Target target = target::find(names[i]);
    if (!is_sampled(c, i) || !has_own_code(target, graph)) continue;
    SCOPED_TRACE("on " + target.name);
    // The real code of a target that must be emulated throws if a kernel imports a symbol.
    if (!runs_on_host(target)) compiler::compile(graph, {target});
    check(runtime::Executable(compiler::compile(graph, {to_run_here(target)}).program));
  }

  for (const bool streams : {false, true}) {
    const runtime::Executable other(shuffled(
        compiler::compile(graph, {.target = own, .streams = streams}).program, c.graph.size()));
    for (const Experiment& experiment : experiments) experiment.check_same_bits(usual, other);
  }
}

INSTANTIATE_TEST_SUITE_P(All, Kernels, testing::ValuesIn(chosen(kernel_cases())), name_of);
INSTANTIATE_TEST_SUITE_P(Random, Kernels, testing::ValuesIn(chosen(random_cases())), name_of);

}  // namespace
}  // namespace fw::test
