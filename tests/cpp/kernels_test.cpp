// Compiles every case of kernel_cases.h for every target, and compares it with the interpreter.
#include <gtest/gtest.h>

#include <random>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "closeness.h"
#include "compiler/compiler.h"
#include "graph/text.h"
#include "guarded.h"
#include "kernel_cases.h"
#include "random_graphs.h"
#include "runtime/executable.h"
#include "samples.h"

namespace fw::test {
namespace {

using interp::Tensor;
using runtime::Handle;
using runtime::Layout;
using runtime::Memory;

GuardedTensor& guarded(const Handle& handle) { return *static_cast<GuardedTensor*>(handle.get()); }

// Keeps every buffer between guard pages. Its functions return their operands and bind their sizes.
class GuardedHost : public runtime::Host {
 public:
  explicit GuardedHost(Flush flush) : flush_(flush) {}

  Memory allocate(const Layout& layout) override {
    const Handle handle(new GuardedTensor(layout.dtype, layout.shape, layout.strides, flush_),
                        [](GuardedTensor* tensor) {
                          EXPECT_TRUE(tensor->gaps_are_untouched());
                          delete tensor;
                        });
    return {guarded(handle).view().memory.data, handle};
  }

  void call(int64_t /*callee*/, std::span<const Handle> operands, std::span<const int64_t> sizes,
            std::span<Handle> results, std::span<int64_t> binds) override {
    std::ranges::copy(operands.first(results.size()), results.begin());
    std::ranges::copy(sizes.first(binds.size()), binds.begin());
  }

  Memory lay_out(Handle result, const Layout& layout) override {
    Memory copy = allocate(layout);
    guarded(copy.handle).write(guarded(result).read());
    return copy;
  }

 private:
  Flush flush_;
};

struct Outcome {
  std::vector<Tensor> tensors;  // the outputs, then the inputs as they are left
  std::vector<int64_t> sizes;
  std::string error;

  bool operator==(const Outcome&) const = default;
};

template <typename Action>
Outcome outcome_of(Action action) {
  try {
    interp::Results results = action();
    results.outputs.insert(results.outputs.end(), results.inputs.begin(), results.inputs.end());
    return {results.outputs, results.size_outputs};
  } catch (const IndexError& error) {
    return {.error = fmt::format("IndexError: {}", error.what())};
  } catch (const InvalidInput& error) {
    return {.error = error.what()};
  }
}

// A graph with one set of inputs, and what the interpreter makes of them.
class Experiment {
 public:
  Experiment(const graph::Graph& graph, const Trial& trial)
      : graph_(&graph), symbols_(trial.symbols) {
    for (const graph::Value input : graph.inputs) {
      const graph::Node& node = graph[input];
      const interp::Shape shape = values(node.type.shape);
      // Going through memory makes elements that share an address equal.
      GuardedTensor memory(node.type.dtype, shape, values(node.attributes.strides), Flush::End);
      memory.write(trial.fill(inputs_.size(), node.type.dtype, shape));
      inputs_.push_back(memory.read());
    }
    expected_ = outcome_of([&] { return interp::run(graph, inputs_, symbols_, echo); });
  }

  void check(const runtime::Executable& executable, Tolerance tolerance) const {
    SCOPED_TRACE(fmt::format("with sizes {}", symbols_));
    const Outcome alone = outcome_of([&] { return run(executable, 1, Flush::End); });
    ASSERT_EQ(alone.error, expected_.error);
    EXPECT_EQ(alone.sizes, expected_.sizes);
    ASSERT_EQ(alone.tensors.size(), expected_.tensors.size());
    for (size_t i = 0; i < alone.tensors.size(); ++i) {
      EXPECT_TRUE(is_close(alone.tensors[i], expected_.tensors[i], tolerance)) << "tensor " << i;
    }
    EXPECT_TRUE(outcome_of([&] { return run(executable, 3, Flush::Start); }) == alone)
        << "three threads give other bits than one";
  }

  // Of several faults, any may come first.
  void check_same_bits(const runtime::Executable& a, const runtime::Executable& b) const {
    if (!expected_.error.empty()) return;
    EXPECT_TRUE(outcome_of([&] { return run(a, 1, Flush::End); }) ==
                outcome_of([&] { return run(b, 1, Flush::End); }))
        << "another order of the kernels gives other bits";
  }

 private:
  [[nodiscard]] std::vector<int64_t> values(const std::vector<sym::Expr>& sizes) const {
    return interp::evaluate(sizes, symbols_);
  }

  [[nodiscard]] interp::Results run(const runtime::Executable& executable, int threads,
                                    Flush flush) const {
    GuardedHost host(flush);
    std::vector<runtime::Tensor> arguments;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const graph::Strides& strides = (*graph_)[graph_->inputs[i]].attributes.strides;
      const Memory memory = host.allocate({inputs_[i].dtype, inputs_[i].shape, values(strides)});
      guarded(memory.handle).write(inputs_[i]);
      arguments.push_back({memory, guarded(memory.handle).view().layout});
    }

    const runtime::Values returned =
        executable.run({arguments, values(graph_->size_inputs)}, host, threads);
    interp::Results results{.size_outputs = returned.sizes};
    for (const auto& output : returned.tensors)
      results.outputs.push_back(guarded(output.memory.handle).read());
    for (const auto& input : arguments)
      results.inputs.push_back(guarded(input.memory.handle).read());
    return results;
  }

  const graph::Graph* graph_;
  interp::Symbols symbols_;
  std::vector<Tensor> inputs_;
  Outcome expected_;
};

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
  std::vector<Experiment> experiments;
  experiments.reserve(c.trials.size());
  for (const Trial& trial : c.trials) experiments.emplace_back(graph, trial);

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

std::string name_of(const testing::TestParamInfo<KernelCase>& instance) {
  return instance.param.name;
}

INSTANTIATE_TEST_SUITE_P(All, Kernels, testing::ValuesIn(kernel_cases()), name_of);
INSTANTIATE_TEST_SUITE_P(Random, Kernels, testing::ValuesIn(random_cases()), name_of);

}  // namespace
}  // namespace fw::test
