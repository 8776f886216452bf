#include "saved/decoder_ports.h"

#include <algorithm>
#include <charconv>
#include <memory>
#include <ranges>
#include <string_view>

#include "base/error.h"

namespace fw::saved {
namespace {

constexpr const char* kWindows = "fusewright.kv_windows";
constexpr const char* kRopeSwitch = "fusewright.rope_switch";

void require(bool holds) {
  if (!holds) throw InvalidInput("it is not a saved program: its KV cache is described wrongly");
}

int64_t count_in(std::string_view text, int64_t least = 0) {
  int64_t count = least - 1;
  const char* end = std::to_address(text.end());
  require(std::from_chars(std::to_address(text.begin()), end, count).ptr == end && count >= least);
  return count;
}

std::vector<int64_t> counts_under(const file::Contents& contents, std::string_view key,
                                  int64_t least = 0) {
  const auto entry = contents.metadata.find(key);
  std::vector<int64_t> counts;
  if (entry == contents.metadata.end()) return counts;
  for (const auto word : std::views::split(entry->second, ' '))
    counts.push_back(count_in({word.begin(), word.end()}, least));
  return counts;
}

}  // namespace

bool DecoderPorts::has_sources() const {
  return std::ranges::count(caches, kSource, &Cache::window) != 0;
}

std::optional<DecoderPorts> take_decoder_ports(file::Contents& contents) {
  const std::vector<int64_t> windows = counts_under(contents, kWindows, DecoderPorts::kSource);
  if (windows.empty()) return std::nullopt;
  file::Entry& entry = contents.entries.front();
  const std::vector<int64_t> capacity = counts_under(contents, "max_length");
  require(capacity.size() == 1 && entry.size_feeds.empty() &&
          entry.inputs.size() >= DecoderPorts::kFirstCache + windows.size() &&
          entry.outputs.size() == 1 && entry.outputs[0].dtype == DType::F32 &&
          entry.outputs[0].shape.size() == 2);

  DecoderPorts ports{{}, capacity[0], counts_under(contents, "eos_token_ids")};
  for (const int64_t length : counts_under(contents, kRopeSwitch)) ports.rope_switch = length;
  for (size_t i = 0; i < windows.size(); ++i) {
    const file::Port& port = entry.inputs[DecoderPorts::kFirstCache + i];
    DecoderPorts::Cache cache{port.dtype, {}, windows[i]};
    for (const std::string& size : port.shape | std::views::drop(1))
      cache.page_shape.push_back(count_in(size));
    ports.caches.push_back(std::move(cache));
  }
  require(entry.inputs.size() == ports.count() && std::ranges::max(windows) >= 0);
  require(!ports.has_sources() || contents.entries.size() > DecoderPorts::kEncoder);
  entry.inputs.resize(1);
  for (program::Program& program : entry.programs) {
    std::erase_if(program.dimensions, [&](const program::Dimension& dimension) {
      return std::ranges::count(entry.inputs[0].shape, dimension.name) == 0;
    });
    for (program::Dimension& dimension : program.dimensions) dimension.high = ports.capacity;
  }
  entry.outputs[0].shape[0] = "1";
  contents.metadata.erase(kWindows);
  contents.metadata.erase(kRopeSwitch);
  return ports;
}

}  // namespace fw::saved
