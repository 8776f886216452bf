// The whole way from a graph to a Program.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/disk_cache.h"
#include "compiler/report.h"
#include "graph/graph.h"
#include "passes/pipeline.h"
#include "passes/split_frozen.h"
#include "program/program.h"
#include "target/target.h"

namespace fw::compiler {

inline constexpr std::string_view kFinalGraph = "kernel";

struct Options {
  target::Target target = target::find("host");
  std::vector<std::string> disable;  // from passes::names(), or the names of users' rules
  passes::Settings passes;           // its observer also sees the final graph, as kFinalGraph
  bool streams = true;               // small kernels share launches
  std::optional<Example> describe;   // asks for the whole report, at these sizes
  std::optional<DiskCache> cache;    // not used for a whole report
  bool hides_source = false;         // the program's errors give only a file's name and a line
  sym::Map<sym::Expr> short_axes;    // see short_axes.h
};

struct Compilation {
  program::Program program;
  Report report;
  // If the graph has frozen inputs. It is the same for every target.
  std::optional<passes::Preparation> preparation;
};

// Safe to call from several threads. An `Interruptible` can stop it.
Compilation compile(graph::Graph graph, const Options& options);

// A program that takes nothing and only multiplies and adds. Its report has the count.
Compilation compile_peak(const target::Target& target);

}  // namespace fw::compiler
