#include "passes/pipeline.h"

#include <algorithm>
#include <functional>
#include <string_view>

#include "base/error.h"
#include "base/format.h"
#include "graph/verify.h"
#include "passes/add_checks.h"
#include "passes/apply_facts.h"
#include "passes/channels_last.h"
#include "passes/fold_scales.h"
#include "passes/fuse_attention.h"
#include "passes/gather_siblings.h"
#include "passes/hoist_checks.h"
#include "passes/narrow_rows.h"
#include "passes/pack_weights.h"
#include "passes/planted_fault.h"
#include "passes/round_shared.h"
#include "passes/rules.h"
#include "passes/simplify.h"
#include "passes/skip_padding.h"

namespace fw::passes {
namespace {

struct Pass {
  std::string_view name;
  std::function<void(graph::Graph&, Journal&)> run;
  bool blames_user = false;  // for its errors
};

std::vector<Pass> pipeline(const std::vector<UserRule>& rules, bool ignores_padding) {
  const auto padding = [=](graph::Graph& graph, Journal& journal) {
    skip_padding(graph, journal, ignores_padding);
  };
  const auto user_rules = [&rules](graph::Graph& graph, Journal& journal) {
    apply_user_rules(graph, rules, journal);
  };
  return {
      {"add_checks", add_checks},  // first: the others take the sizes on trust
      {"simplify", simplify},
      {"user_rules", user_rules, true},  // ahead of attention, whose parts a rule may want
      {"fuse_attention", fuse_attention},
      {"hoist_checks", hoist_checks},  // after merging has rebound symbols
      {"apply_facts", apply_facts},
      {kNarrowRows, narrow_rows},
      {kSkipPadding, padding},  // after that: a last layer with one query needs no ragged form
      {kFoldScales, fold_scales},
      {kChannelsLast, channels_last},
      {"simplify", simplify},        // again: an unused reader would block a fusion
      {kRoundShared, round_shared},  // after merging, which gives values more readers
      {kFuseSiblings, gather_siblings},
      {kPackWeights, pack_weights},  // last: nothing may look through its views
  };
}

void run_passes(graph::Graph& graph, Journal& journal, const std::vector<UserRule>& rules,
                bool ignores_padding) {
  for (graph::Node& node : graph.nodes) {
    for (graph::Region& region : node.attributes.regions) {
      graph::Graph inner = *region;
      run_passes(inner, journal, rules, false);
      region = std::make_shared<const graph::Graph>(std::move(inner));
    }
  }
  for (const Pass& pass : pipeline(rules, ignores_padding)) {
    if (!journal.allows(pass.name)) continue;
    try {
      pass.run(graph, journal);
      apply_planted_fault(graph, pass.name);
      graph::verify(graph);
    } catch (const InvalidInput& error) {
      if (pass.blames_user) throw;
      throw InternalError(fmt::format("the pass {} broke the graph: {}", pass.name, error.what()));
    }
  }
}

}  // namespace

std::vector<std::string> names() {
  std::vector<std::string> all = {"apply_facts",
                                  "drop_unused",
                                  "fold_constants",
                                  "fuse_attention",
                                  std::string(kChannelsLast),
                                  std::string(kFoldScales),
                                  std::string(kFuseSiblings),
                                  std::string(kMatrixUnit),
                                  std::string(kNarrowRows),
                                  std::string(kNarrowWeights),
                                  std::string(kRoundShared),
                                  std::string(kSkipPadding),
                                  std::string(kWinograd),
                                  std::string(kPackWeights),
                                  std::string(kReuseMemory),
                                  std::string(kShrinkSums),
                                  std::string(kUpdateInPlace),
                                  "merge_duplicates"};
  for (const Rule& rule : built_in_rules()) all.emplace_back(rule.name);
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

void run_pipeline(graph::Graph& graph, Journal& journal, const std::vector<UserRule>& rules,
                  bool ignores_padding) {
  graph::verify(graph);
  run_passes(graph, journal, rules, ignores_padding);
}

void run_only(graph::Graph& graph, const std::vector<std::string>& chosen) {
  std::vector<std::string> others = names();
  for (const std::string& name : chosen) {
    if (std::ranges::count(names(), name) == 0) {
      throw InvalidInput(
          fmt::format("there is no pass '{}'; the passes are {}", name, fmt::join(names(), ", ")));
    }
    std::erase(others, name);
  }
  Journal journal(others);
  run_pipeline(graph, journal);
}

}  // namespace fw::passes
