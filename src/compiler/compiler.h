// The whole way from a graph to a Program.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/location.h"
#include "graph/graph.h"
#include "program/program.h"
#include "target/target.h"

namespace fw::compiler {

struct Options {
  target::Target target = target::find("host");
  std::vector<std::string> disable;  // names of passes
  bool describe = false;             // fill in the report's IR text, which takes time
};

struct KernelReport {
  std::string kind;  // see fusion::Group::Kind
  std::vector<std::string> ops;
  std::vector<SourceLine> source;
  std::string code;  // kernel IR, with `describe`
};

struct Report {
  std::vector<std::string> ops_before;  // every node but the inputs
  std::vector<std::string> ops_after;
  std::string graph;  // after the passes, with `describe`
  std::map<std::string, int64_t> rewrites;
  std::vector<KernelReport> kernels;
  int64_t kernels_compiled = 0;  // functions turned into machine code
  int64_t cache_hits = 0;        // functions whose code an earlier compilation had made
  std::vector<std::pair<std::string, double>> seconds;  // by stage, in order
};

struct Compilation {
  program::Program program;
  Report report;
};

// Safe to call from several threads.
Compilation compile(graph::Graph graph, const Options& options);

}  // namespace fw::compiler
