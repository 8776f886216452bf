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

bool fits(const file::Contents& contents, Feed feed, const program::Buffer& input) {
  switch (feed.kind) {
    case Feed::Kind::Argument: return feed.number < contents.inputs.size();
    case Feed::Kind::Seed: return true;
    case Feed::Kind::Stored: break;
  }
  return feed.number < contents.stored.size() &&
         (contents.stored[feed.number].is_state || !input.is_written);
}

Program take_best(file::Contents& contents) {
  validate(contents);
  std::string offered;
  for (Program& program : std::exchange(contents.programs, {})) {
    if (cpu_has_all(program.features)) return std::move(program);
    offered += offered.empty() ? "" : ", or ";
    const char* lead = "";
    for (const std::string& feature : program.features)
      offered += std::exchange(lead, " with ") + feature;
  }
  throw Unsupported("this CPU cannot run it: its code needs " + offered);
}

}  // namespace

void validate(const file::Contents& contents) {
  for (const Program& program : contents.programs) {
    require(!needs_a_host(program), "it needs PyTorch");
    require(program.inputs.size() == contents.feeds.size() &&
                program.size_inputs.size() == contents.size_feeds.size() &&
                program.outputs.size() == contents.outputs.size(),
            "it does not name its inputs and outputs");
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      require(fits(contents, contents.feeds[i], program.buffers[program.inputs[i]]),
              "nothing feeds one of its inputs");
    }
  }
  for (const uint32_t argument : contents.size_feeds)
    require(argument < contents.inputs.size(), "nothing feeds one of its sizes");
}

Model::Model(const std::string& path, bool check_weights)
    : path_(path),
      mapping_(path),
      trusted_stamp_(mapping_.stamp().value_or(0)),
      parsed_(file::blaming(path,
                            [&] {
                              return file::parse(mapping_.bytes(), check_weights,
                                                 file::Programs::BestForThisCpu);
                            })),
      executable_(
          file::blaming(path, [&] { return runtime::Executable(take_best(parsed_.contents)); })),
      decoder_(file::blaming(path, [&] { return take_decoder_ports(parsed_.contents); })) {}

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

bool Model::changes(size_t argument) const {
  const Program& program = executable_.program();
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const auto [kind, number] = contents().feeds[i];
    if (kind == Feed::Kind::Argument && number == argument)
      return program.buffers[program.inputs[i]].is_written;
  }
  return false;
}

}  // namespace fw::saved
