// The epilogue of a warp's sums, computed in the registers that wgmma has left them in.
//
// There a thread has only two neighbouring columns, which would make short stores. So results
// gather in boxes of 16 rows in the warp's own scratch memory, and TMA stores those while the warp
// goes on. What TMA cannot take is stored directly.
#pragma once

#include "lower/cuda/hopper_strided.h"

namespace fw::lower::cuda {

class Epilogue {
 public:
  static constexpr int kRows = 16;
  static constexpr int kBoxBytes = kRows * kernel::kWidestBox;

  // Beyond the result's edges it computes on other numbers than the graph's, so it must not check
  // any index or divisor.
  static bool suits(const Job& job);

  // Adds its tensor maps to the kernel's. Each warp has that many boxes, from `staging` on.
  Epilogue(Emitter& kb, Job& job, std::vector<TensorMap>& maps, int columns, Expr lane,
           const Pointer& staging, int boxes);

  // For the sums of a wgmma, whose first lies at this place of the result.
  void run(Value sums, const Point& batch, Expr first_row, Expr first_column);
  // Follows the last `run` of a tile.
  void flush();
  // Comes before the kernel's end.
  void await_stores() const;

 private:
  struct Outlet {
    const Store* store = nullptr;
    std::optional<Strided> matrix;  // if TMA stores it
    int map = 0;
  };

  // A thread's neighbouring sums, and their place in a panel.
  struct Cell {
    Expr row;
    Expr column;
    Point point;
  };

  [[nodiscard]] std::vector<Cell> cells_of(Value sums, int first, const Point& batch,
                                           Expr first_row, Expr first_column) const;
  void stage(const Store& store, std::span<Cell> cells, const kernel::Box& box);

  Emitter* kb_;
  const Job* job_;
  ScalarId anchor_;
  Axis rows_;
  Axis columns_;
  int panel_;  // the columns of a box
  Expr lane_;
  Pointer staging_;
  size_t boxes_;
  std::vector<Outlet> outlets_;
  std::vector<kernel::Box> staged_;
};

}  // namespace fw::lower::cuda
