// Checks the GPU's stream schedule for races, from nothing but the graph of dependencies.
#include "runtime/cuda/streams.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "compiler/compiler.h"
#include "graph/text.h"
#include "random_graphs.h"

namespace fw::test {
namespace {

using runtime::cuda::Dependencies;
using runtime::cuda::place_on_streams;
using runtime::cuda::Placement;
using Ancestors = std::vector<std::set<size_t>>;

constexpr size_t kStreams = 4;

Ancestors closure(const Dependencies& edges) {
  Ancestors all;
  for (const std::vector<size_t>& direct : edges) {
    std::set own(direct.begin(), direct.end());
    for (const size_t other : direct) own.insert(all.at(other).begin(), all.at(other).end());
    all.push_back(std::move(own));
  }
  return all;
}

// What CUDA promises has finished before each kernel starts.
Ancestors enforced_by(const std::vector<Placement>& placements) {
  Dependencies edges;
  std::map<size_t, size_t> last;  // by stream
  for (const Placement& own : placements) {
    for (const size_t other : own.waits) EXPECT_TRUE(placements.at(other).signals);
    edges.push_back(own.waits);
    if (last.contains(own.stream)) edges.back().push_back(last[own.stream]);
    last[own.stream] = edges.size() - 1;
  }
  for (const auto& [stream, kernel] : last) EXPECT_TRUE(stream == 0 || placements[kernel].signals);
  return closure(edges);
}

bool has_race(const Ancestors& needed, const std::vector<Placement>& placements) {
  return !std::ranges::equal(enforced_by(placements), needed, std::ranges::includes);
}

Dependencies random_dependencies(std::mt19937& random) {
  Dependencies edges(1 + (random() % 40));
  const unsigned sparseness = 2 + (random() % 20);
  for (size_t i = 0; i < edges.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (random() % sparseness == 0) edges[i].push_back(j);
    }
  }
  return edges;
}

TEST(Streams, KeepEveryDependency) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const Dependencies edges = random_dependencies(random);
    EXPECT_FALSE(has_race(closure(edges), place_on_streams(edges, 1 + (seed % kStreams)))) << seed;
  }
}

TEST(Streams, ADiamondForksAndJoinsAndNeedsBothEvents) {
  const Dependencies diamond = {{}, {0}, {0}, {1}, {2}, {3, 4}};
  const std::vector<Placement> placements = place_on_streams(diamond, kStreams);
  std::vector<size_t> streams;
  streams.reserve(placements.size());
  for (const Placement& own : placements) streams.push_back(own.stream);
  EXPECT_EQ(streams, (std::vector<size_t>{0, 0, 1, 0, 1, 0}));
  for (const size_t waiter : {2, 5}) {
    std::vector<Placement> careless = placements;
    careless[waiter].waits.clear();
    EXPECT_TRUE(has_race(closure(diamond), careless));
  }
}

// Checks the launches from step `begin` up to `end`, of which a random part has no work.
void check_queue(const program::Program& program, size_t begin, size_t end, std::mt19937& random) {
  Dependencies between_steps;
  for (const program::Step& step : program.steps)
    between_steps.emplace_back(step.after.begin(), step.after.end());
  const Ancestors of_steps = closure(between_steps);

  const std::vector<runtime::Job> jobs(3);
  std::vector<runtime::Round> rounds;
  std::vector<size_t> steps;  // of each kernel
  Ancestors needed;
  for (program::StepId step = begin; step < end; ++step) {
    const size_t count = random() % 4;
    if (count != 0) rounds.push_back({std::span(jobs).first(count), 1, step});
    std::set<size_t> before;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (of_steps[step].contains(steps[i])) before.insert(i);
    }
    needed.insert(needed.end(), count, before);
    steps.insert(steps.end(), count, step);
  }
  if (rounds.empty()) return;
  const Dependencies edges = runtime::cuda::dependencies_of(rounds, program);
  EXPECT_EQ(closure(edges), needed);  // these are the edges of its CUDA graph too
  EXPECT_FALSE(has_race(needed, place_on_streams(edges, kStreams)));
}

TEST(Streams, KeepTheDependenciesOfPrograms) {
  size_t longest = 0;
  for (const KernelCase& c : random_cases()) {
    program::Program program;
    try {
      program = compiler::compile(graph::parse(c.graph), {target::find("cuda:sm_90")}).program;
    } catch (const Unsupported&) {
      continue;
    }
    std::mt19937 random(c.graph.size());
    for (size_t begin = 0, end = 0; begin < program.steps.size(); begin = ++end) {
      while (end < program.steps.size() &&
             std::holds_alternative<program::Launch>(program.steps[end].action))
        ++end;
      check_queue(program, begin, end, random);
      longest = std::max(longest, end - begin);
    }
  }
  EXPECT_GT(longest, kStreams);
}

}  // namespace
}  // namespace fw::test
