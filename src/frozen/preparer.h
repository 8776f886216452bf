// Computes a graph's constants: what depends on its frozen inputs alone, such as packed weights and
// folded scales. See passes/split_frozen.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/disk_cache.h"
#include "passes/split_frozen.h"
#include "runtime/executable.h"

namespace fw::frozen {

// It serves any set of weights, from any number of threads.
class Preparer {
 public:
  struct Constant {
    std::string name;
    DType dtype;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;  // row-major
    size_t offset;                 // in bytes, within the mapping
  };

  // Compiles the preparation's graph for this CPU.
  Preparer(const passes::Preparation& preparation, std::optional<compiler::DiskCache> cache);

  // The numbers of the inputs that the constants are computed from.
  [[nodiscard]] const std::vector<size_t>& sources() const { return sources_; }
  // The numbers of the inputs that the main Program takes after the constants.
  [[nodiscard]] const std::vector<size_t>& kept() const { return kept_; }
  [[nodiscard]] const std::vector<Constant>& constants() const { return constants_; }

  // Returns the constants, given one tensor for each of `sources()`. They share one mapping, which
  // can have huge pages, and which their handles own. Their layouts point into the Preparer.
  [[nodiscard]] std::vector<runtime::Tensor> run(std::span<const runtime::Tensor> weights,
                                                 runtime::Host& host, int threads) const;

 private:
  std::vector<size_t> sources_;
  std::vector<size_t> kept_;
  std::vector<Constant> constants_;
  size_t bytes_ = 0;
  runtime::Executable executable_;
};

}  // namespace fw::frozen
