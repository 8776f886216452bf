// The registers of a matrix unit, such as Intel's AMX. Each holds 16 x 16 *words* of 32 bits: a
// sum, two bfloat16, or four bytes.
//
// On an emulated target, the registers are scratch memory and the instructions are loops.
// That is slow, but it lets any machine test the schedules that use one.
#pragma once

#include <functional>

#include "kernel/builder.h"

namespace fw::kernel {

inline constexpr int kMatrixSide = 16;
inline constexpr int kMatrixRegisters = 8;

class Matrices {
 public:
  // The registers exist while the body runs.
  static void with(Builder& kb, const std::function<void(const Matrices&)>& body);

  // Rows lie `pitch` words apart.
  void zero(int matrix) const;
  void load(int matrix, const Pointer& source, Expr pitch) const;
  void stream(int matrix, const Pointer& source, Expr pitch) const;  // a load that spares L1
  void store(const Pointer& destination, Expr pitch, int matrix) const;

  // A register, and what its words hold: BF16, I8 or U8.
  struct Factor {
    int matrix;
    DType dtype;
  };
  // sums[i][j] += the dot product of words left[i][k] and right[k][j], for each k. Subnormal
  // numbers count as zeros, both in the words and in the sums.
  void dot(int sums, Factor left, Factor right) const;

 private:
  explicit Matrices(Builder& kb);

  void move(Op op, int matrix, const Pointer& place, Expr pitch) const;
  [[nodiscard]] Pointer row_of(int matrix, Expr row, DType dtype) const;

  Builder* kb_;
  std::optional<Pointer> emulated_;
};

}  // namespace fw::kernel
