#include "saved/model.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <variant>

#include "base/cpu.h"

namespace fw::saved {
namespace {

using file::Feed;
using program::Program;

void require(bool holds, const char* complaint) {
  if (!holds) throw InvalidInput(std::string("it is not a saved program: ") + complaint);
}

bool needs_a_host(const Program& program) {
  const auto calls_one = [](const program::Step& step) {
    const auto* call = std::get_if<program::Call>(&step.action);
    return call != nullptr && call->kind == program::Call::Kind::Host;
  };
  // Any other opaque buffer is a result of a branch or a loop that nothing reads.
  const auto is_opaque = [&](program::BufferId id) {
    return program.buffers[id].dtype == DType::Opaque;
  };
  return std::ranges::any_of(program.steps, calls_one) ||
         std::ranges::any_of(program.inputs, is_opaque) ||
         std::ranges::any_of(program.outputs, is_opaque) ||
         std::ranges::any_of(program.regions, needs_a_host);
}

bool fits(const file::Contents& contents, const file::Entry& entry, Feed feed,
          const program::Buffer& input) {
  switch (feed.kind) {
    case Feed::Kind::Argument: return feed.number < entry.inputs.size();
    case Feed::Kind::Seed: return true;
    case Feed::Kind::Stored: break;
  }
  return feed.number < contents.stored.size() &&
         (contents.stored[feed.number].is_state || !input.is_written);
}

Program take_best(file::Entry& entry) {
  std::string offered;
  for (Program& program : std::exchange(entry.programs, {})) {
    if (cpu_has_all(program.features)) return std::move(program);
    offered += offered.empty() ? "" : ", or ";
    const char* lead = "";
    for (const std::string& feature : program.features)
      offered += std::exchange(lead, " with ") + feature;
  }
  throw Unsupported("this CPU cannot run it: its code needs " + offered);
}

void validate(const file::Contents& contents, const file::Entry& entry) {
  for (const Program& program : entry.programs) {
    require(!needs_a_host(program), "it needs PyTorch");
    require(program.inputs.size() == entry.feeds.size() &&
                program.size_inputs.size() == entry.size_feeds.size() &&
                program.outputs.size() == entry.outputs.size(),
            "it does not name its inputs and outputs");
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      require(fits(contents, entry, entry.feeds[i], program.buffers[program.inputs[i]]),
              "nothing feeds one of its inputs");
    }
  }
  for (const uint32_t argument : entry.size_feeds)
    require(argument < entry.inputs.size(), "nothing feeds one of its sizes");
}

}  // namespace

void validate(const file::Contents& contents) {
  for (const file::Entry& entry : contents.entries) validate(contents, entry);
}

Model::Model(const std::string& path, bool check_weights)
    : path_(path), mapping_(path), trusted_stamp_(mapping_.stamp().value_or(0)) {
  file::blaming(path, [&] {
    parsed_ = file::parse(mapping_.bytes(), check_weights, file::Programs::BestForThisCpu);
    validate(parsed_.contents);
    for (file::Entry& entry : parsed_.contents.entries) {
      executables_.emplace_back(take_best(entry));
      entry.programs.emplace_back().dimensions = executables_.back().program().dimensions;
    }
    decoder_ = take_decoder_ports(parsed_.contents);
  });
}

const file::Entry& Model::entry(size_t number) const {
  const size_t count = contents().entries.size();
  if (number < count) return contents().entries[number];
  throw InvalidInput("there is no entry " + std::to_string(number) + ": the file has " +
                     std::to_string(count));
}

// A new stamp may mean no more than `touch` or a rename, so the checksum decides. The header is
// compared too, because a write within the same tick of the system's clock leaves the stamp alone.
void Model::require_unchanged() const {
  if (mapping_.is_copy()) return;
  file::TruncationGuard::renew_handler();
  const std::optional<int64_t> stamp = mapping_.stamp();
  const file::Header& header = parsed_.header;
  if (stamp && std::memcmp(mapping_.bytes().data(), &header, sizeof header) == 0) {
    if (*stamp == trusted_stamp_) return;
    if (file::checksum(parsed_.weights) == header.weights_checksum) {
      trusted_stamp_ = *stamp;
      return;
    }
  }
  throw InvalidInput(path_ +
                     ": the file was overwritten after it was loaded; load it again. To replace a "
                     "file that is in use, write a new one and rename it, as `mv` does");
}

bool Model::changes(size_t entry, size_t argument) const {
  const Program& program = executable(entry).program();
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const auto [kind, number] = contents().entries[entry].feeds[i];
    if (kind == Feed::Kind::Argument && number == argument)
      return program.buffers[program.inputs[i]].is_written;
  }
  return false;
}

}  // namespace fw::saved
