// The accumulators of a GEMM tile, held in the registers of a thread block.
#pragma once

#include <functional>
#include <vector>

#include "lower/cuda/tile.h"

namespace fw::lower::cuda {

// The dtype in which tiles of these factors go to tensor cores: F16 or BF16, if that holds all
// their values. Otherwise it is the dtype of their sums, and each thread multiplies by itself.
DType factor_type(const Job& job, DType result, const std::vector<ScalarId>& factors);
bool takes_tensor_cores(DType factor_type);

class Sums {
 public:
  // Rows and columns are multiples of this, and a tile's steps of half of it.
  static constexpr int kUnit = 32;

  // The accumulators start as zeros.
  Sums(Emitter& kb, Expr thread, DType factors, int rows, int columns);

  void add_product(const Tile& left, const Tile& right) const;
  void scale_rows(const std::function<Value(Expr row)>& factor) const;
  // The tile has a line for each row.
  void store(const Tile& tile) const;

 private:
  // Neighbouring sums of one row.
  struct Cell {
    Expr row;
    Expr column;
    kernel::Variable sums;
  };

  [[nodiscard]] const Cell& cell(size_t i, size_t j) const { return cells_[(i * across_) + j]; }
  [[nodiscard]] size_t down() const { return cells_.size() / across_; }
  void add_by_warps(const Tile& left, const Tile& right) const;
  void add_by_threads(const Tile& left, const Tile& right) const;

  Emitter* kb_;
  Expr thread_;
  DType factors_;
  Expr warp_row_;  // the corner of the warp's quarter, on tensor cores
  Expr warp_column_;
  std::vector<Cell> cells_;  // this thread's, row by row
  size_t across_ = 0;
};

}  // namespace fw::lower::cuda
