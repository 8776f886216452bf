// Compares compiled programs with the interpreter, on memory between guard pages.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "closeness.h"
#include "guarded.h"
#include "kernel_cases.h"
#include "runtime/executable.h"

namespace fw::test {

struct Outcome {
  std::vector<interp::Tensor> tensors;  // the outputs, then the inputs as they are left
  std::vector<int64_t> sizes;
  std::string error;

  bool operator==(const Outcome&) const = default;
};

// A graph with one set of inputs, and what the interpreter makes of them.
class Experiment {
 public:
  Experiment(const graph::Graph& graph, const Trial& trial);

  // Runs it twice: with other threads, and at other addresses.
  void check(const runtime::Executable& executable, Tolerance tolerance) const;
  void check_same_bits(const runtime::Executable& a, const runtime::Executable& b) const;

  [[nodiscard]] Outcome run(const runtime::Executable& executable, int threads = 1,
                            Flush flush = Flush::End) const;
  [[nodiscard]] const Outcome& expected() const { return expected_; }

 private:
  [[nodiscard]] std::vector<int64_t> values(const std::vector<sym::Expr>& sizes) const;
  [[nodiscard]] interp::Results results_of(const runtime::Executable& executable, int threads,
                                           Flush flush) const;

  const graph::Graph* graph_;
  interp::Symbols symbols_;
  std::vector<interp::Tensor> inputs_;
  Outcome expected_;
};

// One for each of its trials.
std::vector<Experiment> experiments_of(const graph::Graph& graph, const KernelCase& c);

// All the cases, or every so many of them if FUSEWRIGHT_KERNEL_STRIDE says so.
std::vector<KernelCase> chosen(const std::vector<KernelCase>& cases);

inline std::string name_of(const testing::TestParamInfo<KernelCase>& instance) {
  return instance.param.name;
}

}  // namespace fw::test
