#include "experiment.h"

#include <algorithm>
#include <cstdlib>

#include "base/cuda.h"
#include "base/error.h"
#include "base/format.h"
#include "samples.h"

namespace fw::test {
namespace {

using runtime::Handle;
using runtime::Layout;
using runtime::Memory;

GuardedTensor& guarded(const Handle& handle) { return *static_cast<GuardedTensor*>(handle.get()); }

// Keeps every buffer between guard pages. Its functions return their operands and bind their sizes.
class GuardedHost : public runtime::Host {
 public:
  explicit GuardedHost(Flush flush) : flush_(flush) {}

  void align_to(int64_t bytes) { alignment_ = bytes; }

  Memory allocate(const Layout& layout) override {
    const Handle handle(
        new GuardedTensor(layout.dtype, layout.shape, layout.strides, flush_, alignment_),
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
  int64_t alignment_ = 1;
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

}  // namespace

Experiment::Experiment(const graph::Graph& graph, const Trial& trial)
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

void Experiment::check(const runtime::Executable& executable, Tolerance tolerance) const {
  SCOPED_TRACE(fmt::format("with sizes {}", symbols_));
  const Outcome alone = run(executable);
  ASSERT_EQ(alone.error, expected_.error);
  EXPECT_EQ(alone.sizes, expected_.sizes);
  ASSERT_EQ(alone.tensors.size(), expected_.tensors.size());
  for (size_t i = 0; i < alone.tensors.size(); ++i) {
    EXPECT_TRUE(is_close(alone.tensors[i], expected_.tensors[i], tolerance)) << "tensor " << i;
  }
  EXPECT_TRUE(run(executable, 3, Flush::Start) == alone)
      << "three threads give other bits than one";
}

// Of several faults, any may come first.
void Experiment::check_same_bits(const runtime::Executable& a, const runtime::Executable& b) const {
  if (!expected_.error.empty()) return;
  EXPECT_TRUE(run(a) == run(b)) << "another order of the kernels gives other bits";
}

std::vector<int64_t> Experiment::values(const std::vector<sym::Expr>& sizes) const {
  return interp::evaluate(sizes, symbols_);
}

interp::Results Experiment::results_of(const runtime::Executable& executable, int threads,
                                       Flush flush) const {
  GuardedHost host(flush);
  std::vector<runtime::Tensor> arguments;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const graph::Strides& strides = (*graph_)[graph_->inputs[i]].attributes.strides;
    const Memory memory = host.allocate({inputs_[i].dtype, inputs_[i].shape, values(strides)});
    guarded(memory.handle).write(inputs_[i]);
    arguments.push_back({memory, guarded(memory.handle).view().layout});
  }

  if (executable.program().target.starts_with(cuda::kTargetPrefix)) host.align_to(cuda::kAlignment);
  const runtime::Values returned =
      executable.run({arguments, values(graph_->size_inputs)}, host, threads);
  interp::Results results{.size_outputs = returned.sizes};
  for (const auto& output : returned.tensors)
    results.outputs.push_back(guarded(output.memory.handle).read());
  for (const auto& input : arguments) results.inputs.push_back(guarded(input.memory.handle).read());
  return results;
}

std::vector<Experiment> experiments_of(const graph::Graph& graph, const KernelCase& c) {
  std::vector<Experiment> experiments;
  experiments.reserve(c.trials.size());
  for (const Trial& trial : c.trials) experiments.emplace_back(graph, trial);
  return experiments;
}

std::vector<KernelCase> chosen(const std::vector<KernelCase>& cases) {
  const char* given = std::getenv("FUSEWRIGHT_KERNEL_STRIDE");
  const size_t stride = given != nullptr ? std::max(std::stoi(given), 1) : 1;
  std::vector<KernelCase> some;
  for (size_t i = 0; i < cases.size(); i += stride) some.push_back(cases[i]);
  return some;
}

Outcome Experiment::run(const runtime::Executable& executable, int threads, Flush flush) const {
  return outcome_of([&] { return results_of(executable, threads, flush); });
}

}  // namespace fw::test
