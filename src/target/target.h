// What a schedule may know about the CPU or GPU that it is written for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace fw::target {

enum class Architecture : std::uint8_t { X86_64, AArch64 };

// The instruction that multiplies the narrow integers in each 32-bit lane, and adds them up.
enum class IntegerDot : std::uint8_t {
  None,
  Pairs,       // two of 16 bits
  MixedBytes,  // four unsigned bytes by four signed ones
  Bytes,       // four signed bytes
};

// The instructions that the back end may use.
struct InstructionSet {
  Architecture architecture = Architecture::X86_64;
  std::string cpu;  // as LLVM names it
  bool float16_conversion = false;
  bool rounding = false;  // floor, ceil and the like
  bool fused_multiply_add = false;
  IntegerDot integer_dot = IntegerDot::None;
  std::string extension;  // what it has beyond `cpu`, as LLVM names it
  // It multiplies pairs of bfloat16 faster than float32. AMD's cores do, and Intel's do not.
  bool bfloat16_dot = false;
  bool byte_lookup = false;  // 64 at a time, in a table of 128
  // Dot products, look-ups and the matrix unit are spelled out in plain vector instructions.
  bool is_emulated = false;

  [[nodiscard]] bool has_int16_dot() const {
    return integer_dot == IntegerDot::Pairs || integer_dot == IntegerDot::MixedBytes;
  }
  // What a CPU needs to run it, as base/cpu.h names that.
  [[nodiscard]] std::vector<std::string> features() const;
};

// A matmul keeps `rows` x `vectors` sums in registers.
struct Tile {
  int rows = 0;
  int vectors = 0;
};

struct Gpu {
  int capability = 0;  // 90 for sm_90
  int multiprocessors = 0;
  std::string nvrtc;  // the library that compiles its kernels. Without one, they stay source text.
  bool is_sm_90a = false;  // it may use kernel/hopper.h, and start kernels early
};

struct Target {
  std::string name;
  InstructionSet instructions;
  int vector_bytes = 0;
  int vector_registers = 0;
  int64_t cache_line_bytes = 64;
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
  bool has_matrix_unit = false;  // see kernel/matrices.h
  std::optional<Gpu> gpu;        // if set, only `name` and `has_matrix_unit` count beside it

  [[nodiscard]] int lanes(DType dtype) const;
  // Whether non-temporal stores are faster than others beyond the caches. On Intel's servers a core
  // has too few buffers for them.
  [[nodiscard]] bool gains_from_streaming() const;
  // For panels that may be narrow, such as a short input's tokens.
  [[nodiscard]] Tile tile() const;
  // For panels of a power of two, where they can be filled: twice as wide, given the registers.
  [[nodiscard]] Tile broad_tile() const;
  // For panels that are plentiful. It takes the fewest loads for each product.
  [[nodiscard]] Tile wide_tile() const;
};

// Of the CPUs.
std::vector<std::string> names();

// One of names(), "host" for the best of them that this CPU runs, or "cuda:sm_80" and the like.
// "emulated:" before one of names() gives that target's schedules in this CPU's instructions, so
// that any machine can test them. Throws InvalidInput, listing the names.
Target find(std::string_view name);

// That target, and those of its architecture that ask for less, the best first. For "host", those
// that ask for more too.
std::vector<Target> with_lesser(std::string_view name);

bool runs_on_host(const Target& target);

}  // namespace fw::target
