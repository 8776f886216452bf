#include "file/reader.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "base/arithmetic.h"
#include "file/description.h"
#include "file/header.h"
#include "program/validate.h"

namespace fw::file {
namespace {

using std::to_string;

[[noreturn]] void damaged(const std::string& how) {
  throw InvalidInput("the file is damaged: " + how);
}

[[noreturn]] void truncated(size_t bytes, const std::string& expected) {
  throw InvalidInput("the file is truncated: it has " + to_string(bytes) + " bytes, expected " +
                     expected);
}

void require_known(const char* what, uint32_t version, uint32_t newest) {
  if (version <= newest) return;
  throw Unsupported("it needs a newer fusewright: its " + std::string(what) + " is version " +
                    to_string(version) + ", and this release reads up to version " +
                    to_string(newest));
}

// The files that are most often mistaken for one of ours.
std::string what_else(std::string_view text) {
  const std::string_view start = text.substr(0, 512);
  const auto holds = [&](std::string_view part) { return start.find(part) != std::string::npos; };
  if (start.starts_with("version ") && holds("oid sha256:"))
    return ", but a Git LFS pointer to one; `git lfs pull` fetches the file";
  // torch.save writes a zip archive that starts with a pickle, and once wrote bare pickles.
  const bool is_zip = start.starts_with("PK");
  if ((is_zip && holds("/data.pkl")) || start.starts_with("\x80\x02\x8a\x0a")) {
    return ", but one from torch.save; load the model in PyTorch, export it, and save "
           "`fw.compile(exported)`";
  }
  return is_zip ? ", but a zip archive; `fusewright export` converts a .pt2" : "";
}

Header read_header(Bytes file) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  const std::string_view magic(kMagic.data(), kMagic.size());
  if (text.empty()) throw InvalidInput("it is empty, not a fusewright file");
  if (!magic.starts_with(text.substr(0, magic.size())))
    throw InvalidInput("it is not a fusewright file" + what_else(text));
  if (file.size() < sizeof(Header)) truncated(file.size(), "at least " + to_string(sizeof(Header)));

  Header header;
  std::memcpy(&header, file.data(), sizeof header);
  require_known("format", header.version, kFormatVersion);  // whose header may differ from here on
  if (header.own_checksum != header.sum() || header.version == 0)
    damaged("its header fails its checksum");
  require_known("kernel ABI", header.kernel_abi, FW_KERNEL_ABI_VERSION);
  return header;
}

void check_length(const Header& header, size_t actual) {
  uint64_t expected = sizeof header;
  for (const uint64_t bytes : {header.weight_bytes, header.code_bytes, header.description_bytes}) {
    if (expected % kAlignment != 0 || __builtin_add_overflow(expected, bytes, &expected))
      damaged("its sections do not fit together");
  }
  if (actual < expected) truncated(actual, to_string(expected));
  if (actual > expected) damaged(to_string(actual - expected) + " bytes follow its end");
}

void validate(const Contents& contents, Bytes weights) {
  if (contents.entries.empty()) throw InvalidInput("it holds no program");
  for (const Entry& entry : contents.entries) {
    if (entry.programs.empty()) throw InvalidInput("one of its entries has no program");
    if (std::ranges::count(contents.entries, entry.name, &Entry::name) > 1)
      throw InvalidInput("two of its entries have the same name");
    for (const program::Program& program : entry.programs) program::validate(program);
  }
  for (const auto& [name, range] : contents.assets) part_of(weights, range);
  for (const Stored& stored : contents.stored) {
    const uint64_t bytes = part_of(weights, stored.data).size();
    const bool fills = std::cmp_equal(bytes_of(stored), bytes) || (stored.is_state && bytes == 0);
    if (!fills || stored.data.offset % kAlignment != 0)
      throw InvalidInput("a stored tensor does not fit its place");
  }
}

}  // namespace

int64_t bytes_of(const Stored& stored) {
  const auto& shape = stored.shape;
  const auto is_negative = [](int64_t n) { return n < 0; };
  if (shape.size() != stored.strides.size() || std::ranges::any_of(shape, is_negative) ||
      std::ranges::any_of(stored.strides, is_negative)) {
    throw InvalidInput("a stored tensor has an impossible layout");
  }
  int64_t elements = 1;
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    elements = checked_mul(elements, shape[axis]);
    last = checked_add(last, checked_mul(shape[axis] - 1, stored.strides[axis]));
  }
  if (elements != 0 && last != elements - 1) throw InvalidInput("a stored tensor has gaps");
  return checked_mul(elements, size_of(stored.dtype));
}

Parsed parse(Bytes file, bool check_weights, Programs wanted) {
  const Header header = read_header(file);
  check_length(header, file.size());
  const Bytes weights = file.subspan(sizeof header, header.weight_bytes);
  const Bytes rest = file.subspan(sizeof header + header.weight_bytes);
  if (checksum(rest) != header.rest_checksum) damaged("its program fails its checksum");
  if (check_weights && checksum(weights) != header.weights_checksum)
    damaged("its weights fail their checksum");
  try {
    Contents contents =
        decode(rest.first(header.code_bytes), rest.subspan(header.code_bytes), wanted);
    validate(contents, weights);
    return {header, std::move(contents), weights};
  } catch (const InvalidInput& error) {
    damaged(error.what());
  }
}

}  // namespace fw::file
