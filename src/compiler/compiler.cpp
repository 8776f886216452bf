#include "compiler/compiler.h"

#include <algorithm>
#include <chrono>

#include "base/float_modes.h"
#include "base/interruption.h"
#include "compiler/batch_invariance.h"
#include "compiler/cache_key.h"
#include "compiler/code_cache.h"
#include "compiler/footprint.h"
#include "compiler/formulas.h"
#include "graph/text.h"
#include "lower/cpu/schedule.h"
#include "lower/cuda/schedule.h"
#include "passes/frozen.h"
#include "passes/skip_padding.h"

namespace fw::compiler {
namespace {

using passes::kFuseSiblings;

// Runs one stage, and adds its time to the report.
auto timed(Report& report, const std::string& stage, const auto& run) {
  allow_interruption();
  const auto start = std::chrono::steady_clock::now();
  auto result = run();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  auto entry = std::ranges::find(report.seconds, stage, &std::pair<std::string, double>::first);
  if (entry == report.seconds.end()) entry = report.seconds.emplace(entry, stage, 0);
  entry->second += elapsed.count();
  return result;
}

// A GPU runs side by side whatever the dependencies allow.
void keep_in_order(program::Program& program) {
  for (program::StepId id = 1; id < program.steps.size(); ++id) program.steps[id].after = {id - 1};
}

program::Program build(const graph::Graph& graph, const Options& options, passes::Journal& journal,
                       Report& report) {
  const auto plan = timed(report, "fusion", [&] {
    // On a GPU, a bad index ends eager's whole CUDA context, so there is no input left to spare.
    return fusion::fuse(graph, {.with_siblings = journal.allows(kFuseSiblings),
                                .updates_in_place = journal.allows(passes::kUpdateInPlace),
                                .checks_ahead = !options.target.gpu,
                                .piecewise = !options.target.gpu});
  });
  const auto schedule = timed(report, "lowering", [&] {
    target::Target target = options.target;
    target.has_matrix_unit &= journal.allows(passes::kMatrixUnit);
    if (target.gpu) return lower::cuda::schedule(graph, plan, target);
    const lower::cpu::Numerics numerics{.may_shrink_sums = journal.allows(passes::kShrinkSums),
                                        .batch_invariance = batch_invariance(graph)};
    return lower::cpu::schedule(graph, plan, target, numerics, options.short_axes);
  });
  auto assembly = timed(report, "memory plan", [&] {
    return assemble(graph, plan, schedule, {options.streams, journal.allows(passes::kReuseMemory)});
  });
  const std::optional<target::Gpu>& gpu = options.target.gpu;
  auto generated = timed(report, "machine code", [&] {
    return gpu && gpu->nvrtc.empty() ? GeneratedCode()
                                     : code_for(assembly.functions, options.target);
  });
  report.cache_hits += generated.cache_hits;
  report.kernels_compiled += std::ssize(generated.code) - generated.cache_hits;

  for (size_t step = 0; step < plan.steps.size(); ++step) {
    if (!assembly.joined_sibling[step]) continue;
    const auto& group = std::get<fusion::Group>(plan.steps[step]);
    journal.note(kFuseSiblings, graph[group.anchor.value_or(group.computed.back())]);
  }
  program::Program& program = assembly.program;
  program.code = std::move(generated.code);
  program.target = options.target.name;
  program.features = gpu ? std::vector{program.target} : options.target.instructions.features();
  if (gpu && !options.streams) keep_in_order(program);
  if (options.describe)
    describe_kernels(graph, plan, schedule, *options.describe, assembly, report);
  for (const graph::Node& node : graph.nodes) {
    for (const graph::Region& region : node.attributes.regions) {
      program.regions.push_back(build(*region, options, journal, report));
    }
  }
  return std::move(program);
}

passes::Settings settings_for(const graph::Graph& graph, const Options& options,
                              const passes::Journal& journal) {
  const target::Target& target = options.target;
  passes::Settings settings = options.passes;
  if (target.gpu) settings.arithmetic.precision = passes::Precision::Highest;
  settings.arithmetic.has_int16_dot = target.instructions.has_int16_dot();
  settings.arithmetic.has_matrix_unit =
      target.has_matrix_unit && journal.allows(passes::kMatrixUnit) &&
      batch_invariance(graph) != lower::cpu::BatchInvariance::Strict;
  return settings;
}

void hide_source(graph::Graph& graph) {
  for (graph::Node& node : graph.nodes) {
    node.location = without_source(node.location);
    for (graph::Region& region : node.attributes.regions) {
      auto copy = std::make_shared<graph::Graph>(*region);
      hide_source(*copy);
      region = std::move(copy);
    }
  }
}

int64_t count_code(const program::Program& program) {
  int64_t count = std::ssize(program.code);
  for (const program::Program& region : program.regions) count += count_code(region);
  return count;
}

program::Program find_or_build(const graph::Graph& graph, const Options& options,
                               passes::Journal& journal, Report& report) {
  const auto key = options.cache && !options.describe ? cache_key(graph, options) : std::nullopt;
  if (auto found = key ? options.cache->find(*key) : std::nullopt) {
    report.cache_hits = count_code(*found);
    return std::move(*found);
  }
  program::Program program = build(graph, options, journal, report);
  if (key) options.cache->insert(*key, program);
  return program;
}

}  // namespace

Compilation compile(graph::Graph graph, const Options& options) {
  const FloatModes defaults;
  Report report;
  if (options.describe) {
    report.ops_before = op_names(graph);
    report.graph_before = graph::print(graph);
  }
  passes::Journal journal = timed(report, "passes", [&] {
    std::vector<std::string> disabled = options.disable;
    // It would wait for the GPU to count the live rows.
    if (options.target.gpu) disabled.emplace_back(passes::kSkipPadding);
    passes::Journal fresh(std::move(disabled));
    passes::run_pipeline(graph, fresh, settings_for(graph, options, fresh));
    return fresh;
  });
  if (options.describe) report.graph_after = graph::print(graph);
  std::optional<passes::Preparation> preparation;
  if (passes::has_frozen_inputs(graph)) preparation = passes::split_frozen(graph);
  if (options.describe) report.ops_after = op_names(graph);
  if (options.passes.observer) options.passes.observer(graph, kFinalGraph);
  if (options.hides_source) hide_source(graph);
  program::Program program = find_or_build(graph, options, journal, report);
  report.rewrites = journal.counts();
  if (options.describe) {
    report.log = journal.entries();
    report.remarks = journal.remarks();
    report.peak_bytes = peak_bytes(program, *options.describe);
  }
  return {std::move(program), std::move(report), std::move(preparation)};
}

Compilation compile_peak(const target::Target& target) {
  const auto [kernel, flop_per_task] = lower::cpu::peak_kernel(target);
  Compilation result;
  Formulas formulas(result.program.sizes);
  const program::Kernel only{.tasks = formulas(kernel.tasks),
                             .scratch_bytes = formulas(kernel.scratch_bytes)};
  result.program.steps.push_back({program::Launch{{only}}});
  result.program.code = code_for({{&kernel.function}}, target).code;
  result.report.kernels.push_back({.operations = (kernel.tasks * flop_per_task).constant()});
  return result;
}

}  // namespace fw::compiler
