// Assembles a .fw file from graphs' compilations and the tensors that feed their inputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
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
  bool is_state = false;      // some entry changes it
};

// What feeds one of the graph's inputs: a weight, or the argument with this number.
using Source = std::variant<Weight, uint32_t>;

// Nothing changes at the path until `finish` has succeeded.
class FileBuilder {
 public:
  // Fails at once if the file cannot be created.
  explicit FileBuilder(const std::string& path);

  // Begins an entry. It has one source for each of the graph's inputs, but for a last one that
  // takes the random seed.
  void set_inputs(const std::vector<Source>& sources, bool has_seed);

  // The inputs to compile as frozen, by number, each with its narrowest dtype. A weight that shares
  // its memory with another is left out: it keeps its layout, and so is stored once.
  [[nodiscard]] std::map<size_t, DType> frozen_inputs() const;

  // Gives the entry its programs and its feeds, and writes the tensors that no earlier entry has.
  // The last three arguments serve to compute the constants.
  void add_entry(file::Entry entry, std::span<const compiler::Compilation* const> compilations,
                 const std::optional<compiler::DiskCache>& cache, runtime::Host& host, int threads);
  void add_asset(const std::string& name, file::Bytes bytes);
  void finish(std::string written_by, const std::map<std::string, std::string>& metadata);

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
  // State is known by its address, and anything else by its name and its place in the file.
  using Identity = std::tuple<const void*, std::string, uint64_t, DType, std::vector<int64_t>,
                              std::vector<int64_t>>;
  using Input = std::variant<Dense, file::Feed>;

  static Dense make_dense(const Weight& weight);
  [[nodiscard]] std::vector<Input> with_constants(const passes::Preparation& preparation,
                                                  const std::optional<compiler::DiskCache>& cache,
                                                  runtime::Host& host, int threads) const;
  file::Range write(const Dense& weight);
  uint32_t store(const Dense& weight);

  file::Writer writer_;
  file::Contents contents_;
  std::vector<Input> inputs_;  // of the entry that has been begun
  // By the checksum of their bytes, which are kept so that they can be compared.
  std::multimap<uint64_t, std::pair<runtime::Memory, file::Range>> written_;
  std::map<Identity, uint32_t> numbers_;  // in contents_.stored
};

}  // namespace fw::saving
