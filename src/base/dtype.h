// Element types.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace fw {

enum class DType : std::uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64,
  E4M3,
  E5M2,
  E8M0,
  HiF8,
  Opaque,  // anything that only the host can read, such as a complex tensor
};

// An 8-bit float has no arithmetic. It is moved as a byte, and gets its meaning in a cast.
enum class DTypeKind : std::uint8_t { Bool, Signed, Unsigned, Float, Float8, Opaque };

struct DTypeInfo {
  std::string_view name;
  DTypeKind kind;
  int bytes;
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"bool", DTypeKind::Bool, 1},
    {"i8", DTypeKind::Signed, 1},
    {"i16", DTypeKind::Signed, 2},
    {"i32", DTypeKind::Signed, 4},
    {"i64", DTypeKind::Signed, 8},
    {"u8", DTypeKind::Unsigned, 1},
    {"u16", DTypeKind::Unsigned, 2},
    {"u32", DTypeKind::Unsigned, 4},
    {"u64", DTypeKind::Unsigned, 8},
    {"f16", DTypeKind::Float, 2},
    {"bf16", DTypeKind::Float, 2},
    {"f32", DTypeKind::Float, 4},
    {"f64", DTypeKind::Float, 8},
    {"e4m3", DTypeKind::Float8, 1},
    {"e5m2", DTypeKind::Float8, 1},
    {"e8m0", DTypeKind::Float8, 1},
    {"hif8", DTypeKind::Float8, 1},
    {"opaque", DTypeKind::Opaque, 0},
});

constexpr const DTypeInfo& info(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)); }
constexpr std::string_view to_string(DType dtype) { return info(dtype).name; }
constexpr int64_t size_of(DType dtype) { return info(dtype).bytes; }
constexpr bool is_float(DType dtype) { return info(dtype).kind == DTypeKind::Float; }
constexpr bool is_float8(DType dtype) { return info(dtype).kind == DTypeKind::Float8; }
constexpr bool is_signed(DType dtype) { return info(dtype).kind == DTypeKind::Signed; }
constexpr bool is_integer(DType dtype) {
  return is_signed(dtype) || info(dtype).kind == DTypeKind::Unsigned;
}

// The type in which a kernel holds a value: 16-bit floats are for storage only.
constexpr DType compute_type(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

constexpr std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes.at(i).name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace fw
