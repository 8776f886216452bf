// A saved program, ready to run on this CPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "file/reader.h"
#include "runtime/executable.h"
#include "saved/decoder_ports.h"

namespace fw::saved {

// Throws InvalidInput unless every program fits the ports, the feeds and the stored tensors, and
// does without a host's functions.
void validate(const file::Contents& contents);

// Immutable, so threads may share it.
class Model {
 public:
  // Its errors name the file.
  Model(const std::string& path, bool check_weights);

  // Each entry is left with one program, which has nothing but its dimensions.
  [[nodiscard]] const file::Contents& contents() const { return parsed_.contents; }
  // Throws InvalidInput if there is no such entry.
  [[nodiscard]] const file::Entry& entry(size_t number) const;
  // The entry's best program for this CPU.
  [[nodiscard]] const runtime::Executable& executable(size_t entry) const {
    return executables_.at(entry);
  }
  [[nodiscard]] const std::optional<DecoderPorts>& decoder() const { return decoder_; }
  // Whether a run changes that argument in place.
  [[nodiscard]] bool changes(size_t entry, size_t argument) const;
  // Of a stored tensor or an asset.
  [[nodiscard]] file::Bytes data(file::Range range) const {
    return parsed_.weights.subspan(range.offset, range.bytes);
  }
  // Throws InvalidInput if the file has been rewritten in place, so that the weights are not those
  // that were loaded.
  void require_unchanged() const;

 private:
  std::string path_;
  file::Mapping mapping_;
  mutable std::atomic<int64_t> trusted_stamp_;  // the latest at which the weights were right
  file::Parsed parsed_;
  std::deque<runtime::Executable> executables_;
  std::optional<DecoderPorts> decoder_;
};

}  // namespace fw::saved
