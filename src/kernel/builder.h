// Builds a kernel. A `loop` is a loop in the kernel; a C++ `for` around the builder unrolls.
//
// Indices and trip counts are sym::Exprs, so whatever is known of the sizes is settled here: a tail
// that cannot occur is never emitted. A symbol that no loop binds becomes an argument of the
// kernel. Pure instructions are shared, and go to the outermost loop that has their operands; the
// back end runs no optimizer to do that later.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "kernel/ir.h"
#include "kernel/value.h"
#include "sym/expr.h"

namespace fw::kernel {

using sym::Expr;

// What the device has instructions for. Emitters spell out the rest.
struct Features {
  bool float16_conversion = false;
  bool rounding = false;
  bool byte_lookup = false;
  bool dot_in_halves = false;  // see dots.h
  bool fused_multiply_add = false;
  bool long_conversion = false;  // between vectors of floats and of 64-bit integers
  bool is_emulated = false;      // it has none of the instructions of dots.h and matrices.h
  bool fast_library = false;     // its own math functions are inline, and take float32 too
  bool fast_gathers = false;     // each lane has an address of its own anyway
  bool lockstep = false;         // threads work together, so none may stop at a failed check
  bool bfloat16_conversion = false;
  // Where a vector must be aligned to move at once: whether the buffer of that name starts so.
  std::function<bool(size_t)> starts_aligned;
};

// Up to this stride, a load takes whole vectors and shuffles them.
inline constexpr int kDensestStride = 4;

// A place in memory: `offset` elements of `dtype` past `base`.
struct Pointer {
  Value base;
  DType dtype = DType::U8;
  Expr offset;

  Pointer operator+(Expr elements) const { return {base, dtype, offset + elements}; }
};

// The lanes of a vector. Only the first `active` of them touch memory. An access with one address
// for all lanes takes at least one to be active.
struct Lanes {
  int width = 1;
  Expr active = width;

  // The number of each lane. An offset that depends on it says where each lane's element is.
  [[nodiscard]] Expr index() const;
};

struct Variable {
  Value slot;
};

struct BufferUse {
  size_t name = 0;  // as given to Builder::buffer
  bool written = false;
};

// A finished kernel, with what its caller must pass.
struct Kernel {
  Function function;
  std::vector<BufferUse> buffers;
  std::vector<Expr> sizes;
  Expr tasks;
  Expr scratch_bytes;
};

class Builder {
 public:
  explicit Builder(Features features);
  Builder(const Builder&) = delete;  // its Values point to it
  Builder& operator=(const Builder&) = delete;

  [[nodiscard]] const Features& features() const { return features_; }
  Kernel finish();
  // Sizes that the runtime reads, and the kernel does not. They follow all its own.
  void append_sizes(std::span<const Expr> sizes);

  // Makes the tasks a grid, the last axis fastest, and returns this task's place in it.
  std::vector<Expr> task_grid(std::span<const Expr> extents);
  Pointer buffer(size_t name, DType dtype);
  // The position of one among the kernel's buffers, for an access other than by a load or a store.
  int64_t hand_over(const Pointer& buffer, bool is_written);
  Pointer scratch(DType dtype, Expr elements);

  Value constant(DType dtype, double number);
  Value bits(DType dtype, int64_t pattern);
  Value emit(Op op, Type type, const Values& operands, int64_t immediate = 0,
             std::vector<int> picks = {});

  // An i64, or a vector of them if `e` differs between lanes.
  Value index(Expr e);
  // A fresh symbol for a value that lies in [0, extent).
  Expr bind(Value value, Expr extent);
  // The place of element number `flat` in a row-major grid.
  std::vector<Expr> unflatten(Expr flat, std::span<const Expr> extents);

  Value address(const Pointer& place);
  // A load gives a scalar if every lane has the same address.
  Value load(const Pointer& source, const Lanes& lanes = {});
  void store(const Pointer& destination, Value value, const Lanes& lanes = {});
  // Likewise, but while `wanted` holds, whole aligned vectors go past the caches. The runtime's
  // atomic count of finished tasks orders such stores too.
  void stream(const Pointer& destination, Value value, const Lanes& lanes, Value wanted);
  void prefetch(const Pointer& place);
  // Whether the place is known to suit a GPU's access of that many bytes.
  [[nodiscard]] bool is_aligned(const Pointer& place, int64_t bytes) const;
  // Consecutive elements.
  Value load_vector(const Pointer& source, int width);
  void store_vector(const Pointer& destination, Value value);
  // 0, 1, 2, ... as an i32 vector.
  Value lane_numbers(int width) { return emit(Op::Ramp, {DType::I32, width}, {}); }
  // Null if every lane is active.
  std::optional<Value> mask(const Lanes& lanes);

  Variable variable(Value initial);
  std::vector<Variable> variables(int count, Value initial);
  Value get(Variable variable);
  Values get(std::span<const Variable> variables);
  void set(Variable variable, Value value);
  // The same value, but what is computed from it stays in the block that is open.
  Value pin(Value value) { return get(variable(value)); }

  void loop(Expr count, const std::function<void(Expr)>& body);
  void when(Value condition, const std::function<void()>& body);
  void rarely(Value condition, const std::function<void()>& body);
  void when_less(Expr a, Expr b, const std::function<void()>& body);
  void fail(size_t check, Value offender);

 private:
  // The instructions so far of the function, or of a loop or branch that is still open.
  using Block = std::vector<Id>;

  Value append(Instruction instruction, size_t depth);
  void nest(Value owner, const std::function<void()>& body);
  Value compute_index(Expr e);
  Value divide(Expr e);
  [[nodiscard]] bool varies_by_lane(Expr e) const;
  Value load_and_shuffle(const Pointer& first, const std::vector<int64_t>& distances);
  [[nodiscard]] std::optional<std::vector<Expr>> irregular_offsets(Expr offset,
                                                                   const Lanes& lanes) const;
  Value access(Op op, Type type, Values operands, const Pointer& place, const Lanes& lanes);

  Features features_;
  Kernel kernel_;
  std::vector<Expr> appended_sizes_;
  std::vector<Block> open_;
  std::vector<size_t> depths_;  // of the block in which each instruction's result is defined
  std::map<Instruction, Id> shared_;
  std::unordered_map<Expr, Value> indices_;
  size_t symbol_count_ = 0;
};

}  // namespace fw::kernel
