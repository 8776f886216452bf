// Compiles every case of kernel_cases.h for every target, and compares it with the interpreter.
#include <gtest/gtest.h>

#include <random>
#include <utility>

#include "compiler/compiler.h"
#include "experiment.h"
#include "graph/text.h"
#include "random_graphs.h"

namespace fw::test {
namespace {

// For a target that this machine cannot run, generates its real code, which throws if a kernel
// imports a symbol. What comes back is then its schedules in this machine's instructions.
// A matrix unit is always emulated here: where there is a real one, "host" has it.
program::Program compile_to_run(const graph::Graph& graph, target::Target target) {
  program::Program program = compiler::compile(graph, {target}).program;
  if (runs_on_host(target) && !target.has_matrix_unit) return program;
  const target::Target host = target::find("host");
  target.instructions = host.instructions;
  target.instructions.matrices = false;
  if (target.vector_bytes > host.vector_bytes)
    target.instructions.integer_dot = target::IntegerDot::None;
  return compiler::compile(graph, {target}).program;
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

// An extension changes only how matrices are multiplied, and most change it only for integers.
bool has_own_code(const target::Target& target, const graph::Graph& graph) {
  return target.instructions.extension.empty() ||
         std::ranges::any_of(graph.nodes, [&](const graph::Node& node) {
           return node.op == graph::Op::Matmul &&
                  (target.has_matrix_unit || is_integer(node.type.dtype));
         });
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

  const runtime::Executable usual(compiler::compile(graph, {}).program);
  check(usual);
  for (const std::string& name : target::names()) {
    const target::Target target = target::find(name);
    if (c.host_only || !has_own_code(target, graph)) continue;
    SCOPED_TRACE("on " + name);
    check(runtime::Executable(compile_to_run(graph, target)));
  }

  for (const bool streams : {false, true}) {
    const runtime::Executable other(
        shuffled(compiler::compile(graph, {.streams = streams}).program, c.graph.size()));
    for (const Experiment& experiment : experiments) experiment.check_same_bits(usual, other);
  }
}

INSTANTIATE_TEST_SUITE_P(All, Kernels, testing::ValuesIn(chosen(kernel_cases())), name_of);
INSTANTIATE_TEST_SUITE_P(Random, Kernels, testing::ValuesIn(chosen(random_cases())), name_of);

}  // namespace
}  // namespace fw::test
