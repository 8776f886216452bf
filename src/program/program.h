// A compiled graph: machine code, constants, size formulas, a memory plan and a schedule.
// It is plain data. The compiler writes it and the runtime runs it; neither knows the other.
// Saved files hold it too, enums by number: see file/schema.fbs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"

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

  // For an operator. Overflow throws InvalidInput.
  [[nodiscard]] int64_t apply(int64_t a, int64_t b) const;
};

// A symbol that the caller's arguments bind.
struct Dimension {
  SizeId size = 0;
  std::string name;
  int64_t low = 0;
  int64_t high = INT64_MAX;
};

enum class Storage : std::uint8_t {
  Input,     // the caller's
  Constant,  // `data`
  Arena,     // at `offset` in the arena of the Reserve step that lists it
  Host,      // from the host, by an Allocate or a Call step
};

// An Opaque buffer has no shape and no address: only the host looks inside it.
struct Buffer {
  Storage storage = Storage::Arena;
  DType dtype = DType::Opaque;
  std::vector<SizeId> shape;
  std::vector<SizeId> strides;  // in elements
  SizeId offset = 0;            // in bytes
  std::vector<std::byte> data;
  std::string name;         // of an input, if it has one
  bool is_written = false;  // of an input, which then may overlap no other
};

// A kernel's bytes, to be mapped at a page boundary. See fusewright/kernel_abi.h.
// For a GPU they are a cubin: see base/cuda.h.
struct Code {
  std::vector<std::byte> image;
  size_t entry = 0;
  std::string resources;  // what it takes of a GPU, for a report. Files do not hold it.
};

// A way in which a kernel can stop, and what to tell the user.
struct Check {
  enum class Kind : std::uint8_t { IndexInRange, NonzeroDivisor };

  Kind kind = Kind::IndexInRange;
  Failure failure = Failure::Invalid;
  SizeId extent = 0;  // of the indexed axis
  std::string op;
  std::string at_line;  // see base/location.h
};

struct Kernel {
  CodeId code = 0;
  std::vector<BufferId> buffers;
  std::vector<SizeId> sizes;
  SizeId tasks = 0;
  SizeId scratch_bytes = 0;  // for each thread
  std::vector<Check> checks;
  uint32_t label = 0;  // for a profile: its place in the compiler's report
};

// Kernels that do not depend on each other. Their tasks are handed out as one pool.
struct Launch {
  std::vector<Kernel> kernels;
};

struct Allocate {
  BufferId buffer = 0;
};

// A Host buffer, or an input that the caller has donated.
struct Release {
  BufferId buffer = 0;
};

// Places Arena buffers, once their sizes are known. Whatever was in that arena before is dead.
struct Reserve {
  uint32_t arena = 0;
  SizeId bytes = 0;
  std::vector<BufferId> buffers;
};

// Gives a symbol the value of the i64 in the buffer.
struct Bind {
  BufferId buffer = 0;
  SizeId symbol = 0;
};

// Stops the call unless `holds` is nonzero. The message goes on to give the `shown` sizes.
struct Require {
  SizeId holds = 0;
  Failure failure = Failure::Invalid;
  std::string message;
  std::vector<std::pair<std::string, SizeId>> shown;
  std::string at_line;
};

// Operands are Input or Host buffers. The call fills `results` and gives `binds` their values.
// For what a branch and a loop do, see graph/builder.h.
struct Call {
  enum class Kind : std::uint8_t { Host, Branch, Loop };

  Kind kind = Kind::Host;
  int64_t callee = 0;    // the host's function, or the first of two consecutive regions
  SizeId condition = 0;  // of a branch
  std::vector<BufferId> operands;
  std::vector<SizeId> sizes;
  std::vector<BufferId> results;
  std::vector<SizeId> binds;
};

struct Step {
  std::variant<Launch, Allocate, Release, Reserve, Bind, Require, Call> action;
  std::vector<StepId> after;  // earlier steps that must finish first, memory reuse included
};

// A Dimension takes its value from the first place that shows it: `size_inputs`, then the inputs'
// shapes, where it may stand as `a*symbol + b`, then their strides. Every other size there is
// checked against the caller's.
struct Program {
  std::string target;
  std::vector<std::string> features;  // that its code needs: see base/cpu.h
  std::vector<Formula> sizes;
  std::vector<Buffer> buffers;
  std::vector<std::shared_ptr<const Code>> code;
  std::vector<Step> steps;  // listed in one valid order
  std::vector<Program> regions;

  std::vector<Dimension> dimensions;
  std::vector<BufferId> inputs;
  std::vector<SizeId> size_inputs;
  std::vector<BufferId> outputs;  // Host buffers, each at most once
  std::vector<SizeId> size_outputs;
};

}  // namespace fw::program
