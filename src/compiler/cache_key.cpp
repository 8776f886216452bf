#include "compiler/cache_key.h"

#include <elf.h>
#include <link.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <span>
#include <utility>

#include "base/arithmetic.h"
#include "base/format.h"
#include "file/checksum.h"
#include "graph/text.h"

namespace fw::compiler {
namespace {

using file::Bytes;

Bytes build_id_in(Bytes notes) {
  while (notes.size() >= sizeof(Elf64_Nhdr)) {
    Elf64_Nhdr note;
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t start = sizeof note + round_up(note.n_namesz, 4);
    const size_t end = start + round_up(note.n_descsz, 4);
    if (end > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID) return notes.subspan(start, note.n_descsz);
    notes = notes.subspan(end);
  }
  return {};
}

// The linker's hash of the file that holds this function, and so LLVM too.
Bytes own_build_id() {
  const auto visit = [](dl_phdr_info* file, size_t /*size*/, void* found) -> int {
    const std::span segments(file->dlpi_phdr, file->dlpi_phnum);
    const auto here = reinterpret_cast<uintptr_t>(&own_build_id) - file->dlpi_addr;
    if (std::ranges::none_of(segments, [&](auto& s) { return here - s.p_vaddr < s.p_memsz; }))
      return 0;
    for (const auto& segment : segments) {
      if (segment.p_type != PT_NOTE) continue;
      const auto* start = std::bit_cast<const std::byte*>(file->dlpi_addr + segment.p_vaddr);
      const Bytes id = build_id_in({start, segment.p_memsz});
      if (!id.empty()) *static_cast<Bytes*>(found) = id;
    }
    return 1;
  };
  Bytes id;
  dl_iterate_phdr(visit, &id);
  return id;
}

// Text would be slow for large constants, and would lose a NaN's bits.
graph::Graph hash_constants(graph::Graph graph, file::Hasher& hasher) {
  for (graph::Node& node : graph.nodes) {
    hasher.add(std::exchange(node.attributes.data, {}));
    for (graph::Region& region : node.attributes.regions)
      region = std::make_shared<const graph::Graph>(hash_constants(*region, hasher));
  }
  return graph;
}

}  // namespace

std::optional<std::string> cache_key(const graph::Graph& graph, const Options& options) {
  static const Bytes build = own_build_id();
  if (build.empty()) return std::nullopt;

  file::Hasher hasher;
  hasher.add(build);
  const target::Target& target = options.target;
  const std::string text =
      fmt::format("{} {} {} {} {}\n{}", target.name, target.gpu ? target.gpu->nvrtc : "",
                  target.instructions.features(), options.streams,
                  std::set(options.disable.begin(), options.disable.end()),
                  graph::print(hash_constants(graph, hasher)));
  hasher.add(std::as_bytes(std::span(text)));
  for (const auto& [symbol, length] : options.short_axes) {
    const std::string guess = fmt::format("\n{} {}", symbol, length);
    hasher.add(std::as_bytes(std::span(guess)));
  }
  return hasher.digest();
}

}  // namespace fw::compiler
