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

  // How the warps share the tile, on tensor cores.
  enum class Split : std::uint8_t {
    Quarters,  // for the fewest loads
    Rows,      // of which there are then at least twice kUnit
  };

  // Neighbouring sums of one row.
  struct Cell {
    Expr row;
    Expr column;
    kernel::Variable sums;
  };

  // The accumulators start as zeros.
  Sums(Emitter& kb, Expr thread, DType factors, int rows, int columns, Split split);

  // This thread's share of each of its rows.
  [[nodiscard]] size_t down() const { return cells_.size() / across_; }
  [[nodiscard]] std::span<const Cell> row(size_t i) const {
    return std::span(cells_).subspan(i * across_, across_);
  }
  // Under Split::Rows, so many neighbouring threads hold all of a row.
  [[nodiscard]] int threads_per_row() const;

  void clear() const;
  void add_product(const Tile& left, const Tile& right) const;
  // On tensor cores, and under Split::Rows: the left factor is other sums, rounded.
  void add_product(const Sums& left, const Tile& right) const;
  void scale_row(size_t i, Value factor) const;
  // The tile has a line for each row.
  void store(const Tile& tile) const;

 private:
  // The fragments of 16 of the warp's rows, from those of cell `i` on, and of 16 steps.
  using Square = std::function<Value(size_t i, int step)>;

  [[nodiscard]] const Cell& cell(size_t i, size_t j) const { return row(i)[j]; }
  void add_by_warps(const Square& left, const Tile& right) const;
  void add_by_threads(const Tile& left, const Tile& right) const;

  Emitter* kb_;
  Expr thread_;
  DType factors_;
  Expr warp_row_;  // the corner of the warp's part, on tensor cores
  Expr warp_column_;
  std::vector<Cell> cells_;  // this thread's, row by row
  size_t across_ = 0;
};

}  // namespace fw::lower::cuda
