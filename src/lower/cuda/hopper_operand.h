// A factor of a GEMM as TMA fetches it: from where it lies, or else from a packed copy, which a
// kernel of its own computes first.
#pragma once

#include "lower/cuda/hopper_strided.h"
#include "lower/cuda/tile.h"

namespace fw::lower::cuda {

// The scalar in that dtype which lossless casts turn into `id`, if there is one.
std::optional<ScalarId> before_widening(const Scalars& scalars, ScalarId id, DType dtype);

class Operand {
 public:
  // The dtype must hold all the factor's values.
  Operand(const Job& job, const Factor& factor, DType dtype);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] bool needs_packing() const { return !matrix_; }
  // When the memory that it is fetched from suits TMA.
  [[nodiscard]] sym::Condition is_aligned() const;
  void pack(Job& job);

  // A *piece* has 128 bytes of the depth, for that many lines.
  static constexpr int kPieceBytes = kernel::kWidestBox;
  [[nodiscard]] TensorMap map(Emitter& kb, int lines) const;
  // Visits the boxes of a piece, and gives each one's offset in scratch memory.
  void for_boxes(int map, int lines, const Point& batch, Expr first_line, Expr piece,
                 const std::function<void(const kernel::Box&, int offset)>& visit) const;
  // What one wgmma reads of the piece at `start`: from that line on, and that byte of the depth.
  [[nodiscard]] kernel::Swizzled part(const Pointer& start, int lines, Expr line, int byte) const;

 private:
  [[nodiscard]] int steps() const { return kPieceBytes / static_cast<int>(size_of(dtype_)); }
  [[nodiscard]] int row_bytes(int lines) const;
  [[nodiscard]] const Axis& rows() const {
    return runs_along_depth_ ? factor_.lines : factor_.depth;
  }
  [[nodiscard]] const Axis& columns() const {
    return runs_along_depth_ ? factor_.depth : factor_.lines;
  }
  void emit_copy(Emitter& kb, const Access& to, std::span<const Axis> batch) const;
  void emit_transpose(Emitter& kb, const Access& to, std::span<const Axis> batch) const;

  Factor factor_;
  DType dtype_;
  bool runs_along_depth_;  // in scratch memory, where 8-bit factors must
  std::optional<Strided> matrix_;
};

}  // namespace fw::lower::cuda
