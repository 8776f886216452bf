// A compiled graph: machine code, constants, size formulas, a memory plan and a schedule.
// It is plain data. The compiler writes it and the runtime runs it; neither knows the other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"

namespace fw::program {

// Positions in a Program's tables.
using SizeId = uint32_t;
using BufferId = uint32_t;
using CodeId = uint32_t;
using StepId = uint32_t;

// One integer, computed from earlier ones as base/arithmetic.h does.
struct Formula {
  enum class Op : std::uint8_t { Constant, Symbol, Add, Mul, FloorDiv, Mod, Min, Max };

  Op op = Op::Constant;
  int64_t constant = 0;
  SizeId left = 0;
  SizeId right = 0;
};

enum class Storage : std::uint8_t {
  Input,     // the caller's
  Constant,  // `data`
  Arena,     // at `offset` in the runtime's arena; its size follows from the inputs alone
  Host,      // from the host, by an Allocate or a HostCall step
};

// An Opaque buffer has no shape and no address: only the host looks inside it.
struct Buffer {
  Storage storage = Storage::Arena;
  DType dtype = DType::Opaque;
  std::vector<SizeId> shape;
  std::vector<SizeId> strides;  // in elements
  SizeId offset = 0;            // in bytes
  std::vector<std::byte> data;
};

// A kernel's bytes, to be mapped at a page boundary. See fusewright/kernel_abi.h.
struct Code {
  std::vector<std::byte> image;
  size_t entry = 0;
};

// A way in which a kernel can stop, and what to tell the user.
struct Check {
  enum class Kind : std::uint8_t { IndexInRange, NonzeroDivisor };

  Kind kind = Kind::IndexInRange;
  bool index_error = false;  // throw IndexError, not plain InvalidInput
  SizeId extent = 0;         // of the indexed axis
  std::string op;
  std::string at_line;  // see base/location.h
};

struct Launch {
  CodeId code = 0;
  std::vector<BufferId> buffers;
  std::vector<SizeId> sizes;
  SizeId tasks = 0;
  SizeId scratch_bytes = 0;  // for each thread
  std::vector<Check> checks;
};

struct Allocate {
  BufferId buffer = 0;
};

struct Release {
  BufferId buffer = 0;
};

// Operands are Input or Host buffers. The call fills `results` and gives `binds` their values.
struct HostCall {
  int64_t callee = 0;
  std::vector<BufferId> operands;
  std::vector<SizeId> sizes;
  std::vector<BufferId> results;
  std::vector<SizeId> binds;
};

struct Step {
  std::variant<Launch, Allocate, Release, HostCall> action;
  std::vector<StepId> after;  // earlier steps that must finish first, memory reuse included
};

// A Symbol takes its value from the first place where it stands: `size_inputs`, then each input's
// shape and strides. Every other size there is checked against the caller's.
struct Program {
  std::string target;
  std::vector<Formula> sizes;
  std::vector<Buffer> buffers;
  std::vector<std::shared_ptr<const Code>> code;
  std::vector<Step> steps;  // listed in one valid order
  SizeId arena_bytes = 0;

  std::vector<BufferId> inputs;
  std::vector<SizeId> size_inputs;
  std::vector<BufferId> outputs;  // Host buffers, each at most once
  std::vector<SizeId> size_outputs;
};

}  // namespace fw::program
