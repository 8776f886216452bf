// What the compiler made of a graph, for people to read.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/location.h"
#include "compiler/assemble.h"
#include "passes/journal.h"

namespace fw::compiler {

// Values for the symbols that the inputs bind, by name.
using Example = std::map<std::string, int64_t>;

// Siblings that share a launch count as one.
struct KernelReport {
  std::string kind;  // see fusion::Group::Kind
  std::vector<std::string> ops;
  std::vector<SourceLine> source;
  std::vector<std::string>
      arithmetic;    // a contraction's products: several if sizes choose among them
  std::string code;  // kernel IR, or CUDA source
  std::optional<int64_t> operations = 0;  // at the example's sizes, unless they depend on data
};

// A value that one kernel leaves in memory for another.
struct Boundary {
  size_t producer = 0;
  size_t consumer = 0;
  std::string type;
  std::string reason;
};

struct Report {
  std::map<std::string, int64_t> rewrites;
  int64_t kernels_compiled = 0;  // functions turned into machine code
  int64_t cache_hits = 0;        // functions whose code an earlier compilation had made
  std::vector<std::pair<std::string, double>> seconds;  // by stage, in order

  // The rest takes time, and is filled in only on request.
  std::vector<std::string> ops_before;  // every node but the inputs
  std::vector<std::string> ops_after;
  std::string graph_before;
  std::string graph_after;
  std::vector<passes::Rewrite> log;
  std::vector<std::string> remarks;
  std::vector<KernelReport> kernels;
  std::vector<Boundary> boundaries;
  int64_t peak_bytes = 0;  // see footprint.h
};

std::vector<std::string> op_names(const graph::Graph& graph);

// Adds the plan's kernels and boundaries, and labels the program's kernels with their places.
void describe_kernels(const graph::Graph& graph, const fusion::Plan& plan,
                      const lower::Schedule& schedule, const Example& example, Assembly& assembly,
                      Report& report);

}  // namespace fw::compiler
