#include "passes/pipeline.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "base/format.h"
#include "graph/verify.h"
#include "passes/add_checks.h"
#include "passes/apply_facts.h"
#include "passes/cast_standard.h"
#include "passes/drop_unused.h"
#include "passes/fold_constants.h"
#include "passes/fold_view.h"
#include "passes/hoist_checks.h"
#include "passes/merge_duplicates.h"

namespace fw::passes {
namespace {

struct Pass {
  std::string_view name;
  int64_t (*run)(graph::Graph&);  // returns the number of rewrites
  bool required = false;          // it cannot be disabled, and is not counted
};

constexpr auto kPipeline = std::to_array<Pass>({
    {"add_checks", add_checks, true},  // first: the others take the sizes on trust
    {"fold_constants", fold_constants},
    {"cast_standard", cast_standard},
    {"fold_view", fold_view},                // after the casts between views have gone
    {"merge_duplicates", merge_duplicates},  // after those, which make equal values look equal
    {"hoist_checks", hoist_checks, true},    // after merging has rebound symbols
    {"apply_facts", apply_facts},
    {"drop_unused", drop_unused},  // last: an unused reader would block a fusion
});

int64_t run_and_verify(const Pass& pass, graph::Graph& graph) {
  try {
    const int64_t rewrites = pass.run(graph);
    if (rewrites != 0) graph::verify(graph);
    return rewrites;
  } catch (const InvalidInput& error) {
    throw InternalError(fmt::format("the pass {} broke the graph: {}", pass.name, error.what()));
  }
}

void run_passes(graph::Graph& graph, const std::vector<std::string>& disable,
                std::map<std::string, int64_t>& rewrites) {
  for (graph::Node& node : graph.nodes) {
    for (graph::Region& region : node.attributes.regions) {
      graph::Graph inner = *region;
      run_passes(inner, disable, rewrites);
      region = std::make_shared<const graph::Graph>(std::move(inner));
    }
  }
  for (const Pass& pass : kPipeline) {
    if (std::ranges::count(disable, pass.name) != 0) continue;
    const int64_t count = run_and_verify(pass, graph);
    if (count != 0 && !pass.required) rewrites[std::string(pass.name)] += count;
  }
}

}  // namespace

std::vector<std::string> names() {
  std::vector<std::string> all;
  for (const Pass& pass : kPipeline) {
    if (!pass.required) all.emplace_back(pass.name);
  }
  return all;
}

std::map<std::string, int64_t> run_pipeline(graph::Graph& graph,
                                            const std::vector<std::string>& disable) {
  for (const std::string& name : disable) {
    if (std::ranges::count(names(), name) == 0) {
      throw InvalidInput(fmt::format("there is no pass '{}' to disable; the passes are {}", name,
                                     fmt::join(names(), ", ")));
    }
  }
  graph::verify(graph);
  std::map<std::string, int64_t> rewrites;
  run_passes(graph, disable, rewrites);
  return rewrites;
}

}  // namespace fw::passes
