#include "compiler/report.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "backend/cuda/source.h"
#include "base/cuda.h"
#include "base/format.h"
#include "fusion/cost.h"

namespace fw::compiler {
namespace {

std::optional<int64_t> at_example(sym::Expr e, const Example& example) {
  sym::Map<sym::Expr> values;
  for (const sym::Expr symbol : symbols(e)) {
    if (example.contains(symbol.name())) values.emplace(symbol, example.at(symbol.name()));
  }
  return substitute(e, values).constant();
}

void add_group(const graph::Graph& graph, const fusion::Group& group, const Example& example,
               KernelReport& kernel) {
  const size_t before = kernel.ops.size();
  for (const graph::Value value : group.computed) {
    const graph::Node& node = graph[value];
    if (kind(node.op) == graph::OpKind::View || node.op == graph::Op::Constant) continue;
    kernel.ops.emplace_back(to_string(node.op));
    if (node.location && std::ranges::count(kernel.source, *node.location) == 0) {
      kernel.source.push_back(*node.location);
    }
  }
  if (kernel.ops.size() == before) kernel.ops.emplace_back("copy");
  const auto more = at_example(operations_of(graph, group), example);
  kernel.operations =
      kernel.operations && more ? std::optional(*kernel.operations + *more) : std::nullopt;
}

std::string text_of(const kernel::Function& function, const Assembly& assembly) {
  const program::Program& program = assembly.program;
  if (!program.target.starts_with(cuda::kTargetPrefix)) return to_string(function);
  const auto is_same = [&](const kernel::Function* other) { return *other == function; };
  const size_t id = std::ranges::find_if(assembly.functions, is_same) - assembly.functions.begin();
  const std::string resources =
      program.code.empty() ? "not compiled, for want of NVRTC" : program.code[id]->resources;
  return fmt::format("// {}: {}\n{}", program.target, resources,
                     backend::cuda::source_of(function));
}

// Follows the buffers from kernel to kernel. A call's results count as coming from its operands.
class BoundaryFinder {
 public:
  explicit BoundaryFinder(const graph::Graph& graph) : graph_(&graph) {}

  void pass(const fusion::Statement& statement) {
    for (const fusion::BufferId result : statement.results) {
      for (const fusion::BufferId operand : statement.operands) {
        writers_[result].insert(writers_[operand].begin(), writers_[operand].end());
      }
    }
  }

  void pass(const fusion::Group& group, size_t kernel, std::vector<Boundary>& found) {
    const auto read = [&](graph::Value value, fusion::BufferId buffer, std::string_view reason) {
      for (const size_t writer : writers_[buffer]) {
        if (writer == kernel || !seen_.emplace(writer, kernel).second) continue;
        found.push_back({writer, kernel, to_string((*graph_)[value].type), std::string(reason)});
      }
    };
    for (const auto& [value, window] : group.loads) {
      const auto reason = group.why_loaded.find(value);
      read(value, window.buffer,
           reason != group.why_loaded.end() ? reason->second : "inputs are overwritten last");
    }
    if (group.result) {
      read(*group.anchor, group.result->buffer, "a scatter updates its table in memory");
      writers_[group.result->buffer] = {kernel};
    }
    for (const fusion::Store& store : group.stores)
      writers_[store.destination.buffer].insert(kernel);
  }

 private:
  const graph::Graph* graph_;
  std::map<fusion::BufferId, std::set<size_t>> writers_;
  std::set<std::pair<size_t, size_t>> seen_;
};

void add_arithmetic(const graph::Graph& graph, const fusion::Group& group,
                    const std::vector<lower::Launch>& launches, KernelReport& kernel) {
  using enum fusion::Group::Kind;
  if (group.kind != Matmul && group.kind != Convolution && group.kind != Attention &&
      group.kind != AttentionGradient)
    return;
  const auto add = [&](std::string_view name) {
    if (!name.empty() && std::ranges::count(kernel.arithmetic, name) == 0)
      kernel.arithmetic.emplace_back(name);
  };
  for (const lower::Launch& launch : launches) add(launch.arithmetic);
  if (kernel.arithmetic.empty())
    add(to_string(compute_type(graph[group.anchor.value()].type.dtype)));
}

}  // namespace

std::vector<std::string> op_names(const graph::Graph& graph) {
  std::vector<std::string> names;
  for (const graph::Node& node : graph.nodes) {
    if (node.op != graph::Op::Input) names.emplace_back(to_string(node.op));
    for (const graph::Region& region : node.attributes.regions) {
      std::ranges::move(op_names(*region), std::back_inserter(names));
    }
  }
  return names;
}

void describe_kernels(const graph::Graph& graph, const fusion::Plan& plan,
                      const lower::Schedule& schedule, const Example& example, Assembly& assembly,
                      Report& report) {
  BoundaryFinder boundaries(graph);
  std::vector<uint32_t> labels(plan.steps.size());
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    if (const auto* statement = std::get_if<fusion::Statement>(&plan.steps[step]))
      boundaries.pass(*statement);
    if (schedule.launches[step].empty()) continue;

    const auto& group = std::get<fusion::Group>(plan.steps[step]);
    if (!assembly.joined_sibling[step])
      report.kernels.push_back({std::string(to_string(group.kind))});
    labels[step] = report.kernels.size() - 1;
    add_group(graph, group, example, report.kernels.back());
    for (const lower::Launch& launch : schedule.launches[step]) {
      report.kernels.back().code += text_of(launch.kernel.function, assembly);
    }
    add_arithmetic(graph, group, schedule.launches[step], report.kernels.back());
    boundaries.pass(group, labels[step], report.boundaries);
  }
  for (program::Step& step : assembly.program.steps) {
    auto* launch = std::get_if<program::Launch>(&step.action);
    if (launch == nullptr) continue;
    for (program::Kernel& kernel : launch->kernels) kernel.label = labels[kernel.label];
  }
}

}  // namespace fw::compiler
