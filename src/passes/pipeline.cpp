#include "passes/pipeline.h"

#include <algorithm>
#include <functional>
#include <set>
#include <string_view>

#include "base/error.h"
#include "base/format.h"
#include "graph/verify.h"
#include "passes/add_checks.h"
#include "passes/apply_facts.h"
#include "passes/channels_last.h"
#include "passes/fold_padding.h"
#include "passes/fold_scales.h"
#include "passes/fuse_attention.h"
#include "passes/gather_siblings.h"
#include "passes/hoist_checks.h"
#include "passes/narrow_rows.h"
#include "passes/pack_weights.h"
#include "passes/round_shared.h"
#include "passes/simplify.h"
#include "passes/skip_padding.h"
#include "passes/split_depth.h"
#include "passes/unroll_matmuls.h"

namespace fw::passes {
namespace {

enum class Need : std::uint8_t { Optional, Required };  // whether users can disable the whole pass

struct Pass {
  std::string_view name;
  std::function<void(graph::Graph&, Journal&)> run;
  Need need = Need::Optional;
  std::vector<std::string_view> parts;  // that users can disable by themselves
  bool blames_user = false;             // for its errors
};

std::vector<Pass> pipeline(const std::vector<UserRule>& rules, bool ignores_padding,
                           Arithmetic wanted = {}) {
  const auto padding = [=](graph::Graph& graph, Journal& journal) {
    skip_padding(graph, journal, ignores_padding);
  };
  const auto user_rules = [&rules](graph::Graph& graph, Journal& journal) {
    apply_user_rules(graph, rules, journal);
  };
  const auto arithmetic = [=](graph::Graph& graph, Journal& journal) {
    choose_arithmetic(graph, journal, wanted);
  };
  using enum Need;
  const Pass simplification{"simplify", simplify, Required, simplifier_parts()};
  return {
      {"add_checks", add_checks, Required},  // first: the others take the sizes on trust
      simplification,
      {"user_rules",
       user_rules,
       Required,
       {},
       true},  // ahead of attention, whose parts they may want
      {"fuse_attention", fuse_attention},
      {"hoist_checks", hoist_checks, Required},  // after merging has rebound symbols
      {"apply_facts", apply_facts},
      {kNarrowRows, narrow_rows},
      {kSkipPadding, padding},  // after that: a last layer with one query needs no ragged form
      {kFoldScales, fold_scales},
      {kFoldPadding, fold_padding},
      {kChannelsLast, channels_last, Optional, {kWinograd}},
      {kSplitDepth, split_depth},
      {kUnrollMatmuls, unroll_matmuls},
      simplification,                // again: an unused reader would block a fusion
      {kRoundShared, round_shared},  // after merging, which gives values more readers
      {kFuseSiblings, gather_siblings},
      {kPackWeights,
       pack_weights,
       Optional,
       {kNarrowWeights}},  // no rule may look through its views
      {"choose_arithmetic",
       arithmetic,
       Required,
       {kFixedPoint}},  // last: no other knows its operands
  };
}

void run_passes(graph::Graph& graph, Journal& journal, const Settings& settings, bool is_region) {
  for (graph::Node& node : graph.nodes) {
    for (graph::Region& region : node.attributes.regions) {
      graph::Graph inner = *region;
      run_passes(inner, journal, settings, true);
      region = std::make_shared<const graph::Graph>(std::move(inner));
    }
  }
  for (const Pass& pass :
       pipeline(settings.rules, settings.ignores_padding && !is_region, settings.arithmetic)) {
    if (!journal.allows(pass.name)) continue;
    try {
      pass.run(graph, journal);
      if (settings.observer) settings.observer(graph, pass.name);
      graph::verify(graph);
    } catch (const InvalidInput& error) {
      if (pass.blames_user) throw;
      throw InternalError(fmt::format("the pass {} broke the graph: {}", pass.name, error.what()));
    }
  }
}

}  // namespace

std::vector<std::string> names() {
  std::set<std::string_view> all = {kMatrixUnit, kReuseMemory, kShrinkSums, kUpdateInPlace};
  for (const Pass& pass : pipeline({}, false)) {
    if (pass.need == Need::Optional) all.insert(pass.name);
    all.insert(pass.parts.begin(), pass.parts.end());
  }
  return {all.begin(), all.end()};
}

void run_pipeline(graph::Graph& graph, Journal& journal, const Settings& settings) {
  graph::verify(graph);
  run_passes(graph, journal, settings, false);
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
