// Assembles a .fw file from a graph's compilations and the tensors that feed its inputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/compiler.h"
#include "file/writer.h"
#include "runtime/host.h"

namespace fw::saving {

// The named CPU targets without repeats, the best first, since a loader takes the first that it can
// run.
std::vector<target::Target> best_first(const std::vector<std::string>& names);

// A parameter, a buffer or a constant. The caller keeps its memory alive until the file is written.
struct Weight {
  std::string name;
  runtime::Tensor tensor;
  std::vector<size_t> order;  // its axes from the outermost in the file
  bool is_state = false;      // a run changes it
};

// What feeds one of the graph's inputs: a weight, or the argument with this number.
using Source = std::variant<Weight, uint32_t>;

// Nothing changes at the path until `finish` has succeeded.
class FileBuilder {
 public:
  // Fails at once if the file cannot be created.
  explicit FileBuilder(const std::string& path);

  // One source for each of the graph's inputs, but for a last one that takes the random seed.
  void set_inputs(const std::vector<Source>& sources, bool has_seed);

  // The inputs to compile as frozen, by number, each with its narrowest dtype. A weight that shares
  // its memory with another is left out: it keeps its layout, and so is stored once.
  [[nodiscard]] std::map<size_t, DType> frozen_inputs() const;

  // Adds the programs, the feeds and the stored tensors to `contents`, and writes the file. The
  // last three arguments serve to compute the constants.
  void finish(file::Contents contents, std::span<const compiler::Compilation* const> compilations,
              const std::optional<compiler::DiskCache>& cache, runtime::Host& host, int threads);

 private:
  // A weight without gaps, in the order of the file.
  struct Dense {
    file::Stored stored;
    runtime::Memory memory;
    const void* original;  // its address before any copy

    [[nodiscard]] runtime::Tensor tensor() const {
      return {memory, {stored.dtype, stored.shape, stored.strides}};
    }
  };
  using Input = std::variant<Dense, file::Feed>;

  static Dense make_dense(const Weight& weight);
  [[nodiscard]] std::vector<Input> with_constants(const passes::Preparation& preparation,
                                                  const std::optional<compiler::DiskCache>& cache,
                                                  runtime::Host& host, int threads) const;
  file::Stored store(const Dense& weight);

  file::Writer writer_;
  std::vector<Input> inputs_;
  std::map<std::pair<const void*, size_t>, file::Range> written_;  // by address and length
};

}  // namespace fw::saving
