// Any bytes as a .fw file, up to where its machine code would run.
#include <algorithm>
#include <cstring>
#include <vector>

#include "file/header.h"
#include "saved/model.h"

namespace {

using fw::file::Header;

void open(fw::file::Bytes file) {
  try {
    fw::file::Contents contents = fw::file::parse(file, true).contents;
    fw::saved::validate(contents);
    for (auto& entry : contents.entries)
      for (auto& program : entry.programs) fw::runtime::Executable{std::move(program)};
  } catch (const fw::InvalidInput&) {
    return;
  } catch (const fw::Unsupported&) {
    return;
  }
}

// No mutation would get past the checksums by itself.
void seal(std::span<std::byte> file) {
  Header header;
  std::memcpy(&header, file.data(), sizeof header);
  const auto body = file.subspan(sizeof header);
  header.weight_bytes = std::min<uint64_t>(header.weight_bytes, body.size());
  const auto rest = body.subspan(header.weight_bytes);
  header.code_bytes = std::min<uint64_t>(header.code_bytes, rest.size());
  header.description_bytes = rest.size() - header.code_bytes;
  header.weights_checksum = fw::file::checksum(body.first(header.weight_bytes));
  header.rest_checksum = fw::file::checksum(rest);
  header.own_checksum = header.sum();
  std::memcpy(file.data(), &header, sizeof header);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  std::vector<std::byte> file(data, data + size);
  open(file);
  if (size < sizeof(Header)) return 0;
  seal(file);
  open(file);
  return 0;
}
