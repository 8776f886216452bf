// A file is this header and three sections, without gaps:
//
//   weights       and assets, each at a multiple of kAlignment; mapped, never copied
//   code          the kernels and their small constants
//   description   a FlatBuffer, as in schema.fbs. It comes last, so that weights can be streamed.
//
// Numbers are little-endian. Every later format starts with the same magic and a version.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "file/checksum.h"
#include "fusewright/kernel_abi.h"

namespace fw::file {

// Like PNG's, it does not survive a transfer as text.
inline constexpr std::array<char, 8> kMagic = {'\x89', 'F', 'W', 'R', '\r', '\n', '\x1a', '\n'};
inline constexpr uint32_t kFormatVersion = 2;
inline constexpr uint64_t kAlignment = FW_KERNEL_ALIGNMENT;

struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kFormatVersion;
  uint32_t kernel_abi = FW_KERNEL_ABI_VERSION;
  uint64_t weight_bytes = 0;  // a multiple of kAlignment, like the next
  uint64_t code_bytes = 0;
  uint64_t description_bytes = 0;
  uint64_t weights_checksum = 0;
  uint64_t rest_checksum = 0;  // of the code and the description
  uint64_t own_checksum = 0;   // of the fields above

  [[nodiscard]] uint64_t sum() const {
    return checksum(std::as_bytes(std::span(this, 1)).first(offsetof(Header, own_checksum)));
  }
};

static_assert(sizeof(Header) == kAlignment && std::endian::native == std::endian::little);

}  // namespace fw::file
