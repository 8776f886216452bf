// Each file in passes/ is a test: comments, a line `run: pass, pass`, a graph, `--- expect`, and
// the graph that those passes make of it. --update-expected rewrites that last part.
#include <gtest/gtest.h>

#include <fstream>

#include "graph/text.h"
#include "harness.h"
#include "interp/interpreter.h"
#include "passes/pipeline.h"
#include "samples.h"

namespace fw::passes {
namespace {

using graph::Graph;

struct Behaviour {
  std::vector<interp::Tensor> outputs;
  std::vector<interp::Tensor> inputs;
  std::string error;

  bool operator==(const Behaviour&) const = default;
};

// What the graph does on special values, with every symbol equal to `size`.
Behaviour behaviour(const Graph& graph, int64_t size) {
  interp::Symbols symbols;
  std::vector<interp::Tensor> inputs;
  for (const graph::Value input : graph.inputs) {
    const graph::Type& type = graph[input].type;
    for (const sym::Expr symbol : sym::symbols(type.elements())) symbols[symbol] = size;
    inputs.push_back(test::special_tensor(type.dtype, interp::evaluate(type.shape, symbols),
                                          std::ssize(inputs) + 1));
  }
  try {
    const interp::Results results = interp::run(graph, inputs, symbols, test::echo);
    return {results.outputs, results.inputs};
  } catch (const InvalidInput& error) {
    return {.error = error.what()};
  }
}

std::vector<std::string> all_but(const std::vector<std::string>& chosen) {
  std::vector<std::string> others = names();
  for (const std::string& name : chosen) EXPECT_EQ(std::erase(others, name), 1U) << name;
  return others;
}

class PassFile : public testing::TestWithParam<std::filesystem::path> {};

TEST_P(PassFile, GivesTheExpectedGraphWithTheSameMeaning) {
  constexpr std::string_view kRun = "\nrun:";
  constexpr std::string_view kExpect = "--- expect\n";
  const std::string text = test::read_file(GetParam());
  ASSERT_TRUE(text.find(kRun) < text.find(kExpect) && text.find(kExpect) != std::string::npos);
  const size_t run_start = text.find(kRun) + kRun.size();
  const size_t graph_start = text.find('\n', run_start);
  const size_t graph_end = text.find(kExpect);

  const Graph before = graph::parse(text.substr(graph_start, graph_end - graph_start));
  Graph after = before;
  run_pipeline(after, all_but(test::words(text.substr(run_start, graph_start - run_start))));

  if (test::update_expected) {
    std::ofstream(GetParam()) << text.substr(0, graph_end) << kExpect << print(after);
  } else {
    EXPECT_EQ(print(after), text.substr(graph_end + kExpect.size()));
  }
  for (const int64_t size : {1, 2, 75}) {
    EXPECT_TRUE(behaviour(after, size) == behaviour(before, size)) << "with sizes of " << size;
  }
}

INSTANTIATE_TEST_SUITE_P(Passes, PassFile, testing::ValuesIn(test::files_in("passes")),
                         [](const auto& file) { return file.param.stem().string(); });

constexpr std::string_view kTwoNegations =
    "graph(%0: f32[n]) { %1 = neg %0 : f32[n] %2 = neg %0 : f32[n] return %1, %2 }";

TEST(Pipeline, CountsOnlyThePassesThatRewrote) {
  Graph graph = graph::parse(kTwoNegations);
  EXPECT_TRUE(run_pipeline(graph, {"merge_duplicates"}).empty());
  EXPECT_EQ(run_pipeline(graph, {}), (std::map<std::string, int64_t>{{"merge_duplicates", 1}}));
}

TEST(Pipeline, AnUnknownPassIsAnErrorThatListsTheKnownOnes) {
  Graph graph = graph::parse(kTwoNegations);
  const std::string error = test::error_of([&] { run_pipeline(graph, {"fold"}); });
  EXPECT_TRUE(error.starts_with("there is no pass 'fold' to disable; the passes are ")) << error;
  for (const std::string& name : names()) EXPECT_NE(error.find(name), std::string::npos);
}

TEST(Pipeline, ABadGraphIsTheCallersMistake) {
  Graph graph = graph::parse(kTwoNegations);
  graph.nodes[1].type.dtype = DType::F64;
  EXPECT_THROW(run_pipeline(graph, {}), InvalidInput);
}

}  // namespace
}  // namespace fw::passes
