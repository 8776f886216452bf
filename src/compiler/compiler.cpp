#include "compiler/compiler.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <variant>

#include "compiler/assemble.h"
#include "compiler/code_cache.h"
#include "fusion/plan.h"
#include "graph/text.h"
#include "lower/cpu/schedule.h"
#include "passes/pipeline.h"

namespace fw::compiler {
namespace {

using lower::cpu::Schedule;

// Runs one stage, and adds its time to the report.
auto timed(Report& report, const std::string& stage, const auto& run) {
  const auto start = std::chrono::steady_clock::now();
  auto result = run();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  auto entry = std::ranges::find(report.seconds, stage, &std::pair<std::string, double>::first);
  if (entry == report.seconds.end()) entry = report.seconds.emplace(entry, stage, 0);
  entry->second += elapsed.count();
  return result;
}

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

KernelReport describe(const graph::Graph& graph, const fusion::Group& group,
                      const Schedule& schedule, bool with_code) {
  KernelReport report{.kind = std::string(to_string(group.kind))};
  for (const graph::Value value : group.computed) {
    const graph::Node& node = graph[value];
    if (kind(node.op) == graph::OpKind::View || node.op == graph::Op::Constant) continue;
    report.ops.emplace_back(to_string(node.op));
    if (node.location && std::ranges::count(report.source, *node.location) == 0) {
      report.source.push_back(*node.location);
    }
  }
  if (report.ops.empty()) report.ops.emplace_back("copy");
  for (const lower::Launch& launch : schedule.launches) {
    if (with_code) report.code += to_string(launch.kernel.function);
  }
  return report;
}

std::vector<Schedule> lower_groups(const graph::Graph& graph, const fusion::Plan& plan,
                                   const Options& options, Report& report) {
  std::vector<Schedule> schedules(plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const auto* group = std::get_if<fusion::Group>(&plan.steps[i]);
    if (group == nullptr) continue;
    schedules[i] = lower::cpu::schedule(graph, *group, options.target, plan.buffers.size());
    if (schedules[i].launches.empty()) continue;
    report.kernels.push_back(describe(graph, *group, schedules[i], options.describe));
  }
  return schedules;
}

program::Program build(const graph::Graph& graph, const Options& options, Report& report) {
  const auto plan = timed(report, "fusion", [&] { return fusion::fuse(graph); });
  const auto schedules =
      timed(report, "lowering", [&] { return lower_groups(graph, plan, options, report); });
  auto assembly = timed(report, "memory plan", [&] { return assemble(graph, plan, schedules); });
  auto generated = timed(report, "machine code",
                         [&] { return code_for(assembly.functions, options.target.instructions); });
  report.cache_hits += generated.cache_hits;
  report.kernels_compiled += std::ssize(generated.code) - generated.cache_hits;

  program::Program& program = assembly.program;
  program.code = std::move(generated.code);
  program.target = options.target.name;
  for (const graph::Node& node : graph.nodes) {
    for (const graph::Region& region : node.attributes.regions) {
      program.regions.push_back(build(*region, options, report));
    }
  }
  return std::move(program);
}

}  // namespace

Compilation compile(graph::Graph graph, const Options& options) {
  Report report{.ops_before = op_names(graph)};
  report.rewrites =
      timed(report, "passes", [&] { return passes::run_pipeline(graph, options.disable); });
  report.ops_after = op_names(graph);
  if (options.describe) report.graph = graph::print(graph);
  program::Program program = build(graph, options, report);
  return {std::move(program), std::move(report)};
}

}  // namespace fw::compiler
