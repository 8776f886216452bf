#include "lower/cuda/hopper_epilogue.h"

#include <algorithm>

#include "lower/convert.h"

namespace fw::lower::cuda {
namespace {

constexpr int kNarrowestBox = 32;

int bytes_of(const Store& store) { return static_cast<int>(size_of(store.destination.dtype)); }

}  // namespace

bool Epilogue::suits(const Job& job) {
  return std::ranges::none_of(job.scalars.closure(job.scalars.stored_values()), [&](ScalarId id) {
    const graph::Node& node = job.scalars.node(id);
    const bool divides = node.op == graph::Op::Div || node.op == graph::Op::Rem;
    return job.scalars[id].kind == Scalar::Kind::Gather ||
           (job.scalars[id].kind == Scalar::Kind::Apply && divides && is_integer(node.type.dtype));
  });
}

Epilogue::Epilogue(Emitter& kb, Job& job, std::vector<TensorMap>& maps, int columns, Expr lane,
                   const Pointer& staging, int boxes)
    : kb_(&kb),
      job_(&job),
      anchor_(job.scalars.element(job.group.anchor.value(), {})),
      rows_(job.group.axes[job.group.axes.size() - 2]),
      columns_(job.group.axes.back()),
      panel_(columns),
      lane_(lane),
      staging_(staging),
      boxes_(boxes) {
  for (const Store& store : job.scalars.stores())
    panel_ = std::min(panel_, kernel::kWidestBox / bytes_of(store));
  for (const Store& store : job.scalars.stores()) {
    Outlet& outlet = outlets_.emplace_back(&store);
    const auto matrix = Strided::of(job, store.destination, rows_, columns_);
    const int box_bytes = panel_ * bytes_of(store);
    // TMA stores whole pieces of 16 bytes.
    const bool ends_evenly = columns_.extent * bytes_of(store) % kernel::kCopyBytes == 0;
    if (!matrix || !matrix->is_aligned().is(true) || !ends_evenly || box_bytes < kNarrowestBox)
      continue;
    outlet = {&store, matrix, static_cast<int>(maps.size())};
    maps.push_back(matrix->map(kb, box_bytes, kRows, true));
  }
}

std::vector<Epilogue::Cell> Epilogue::cells_of(Value sums, int first, const Point& batch,
                                               Expr first_row, Expr first_column) const {
  const int width = columns_.extent % 2 == 0 ? 2 : 1;
  std::vector<Cell> cells;
  for (int i = 0; i < panel_ / 2; i += width) {
    const Expr row = i / 2 % 2 * 8 + lane_ / 4;
    const Expr column = i / 4 * 8 + lane_ % 4 * 2 + i % 2;
    const Expr vector = clamped(*kb_, (first_column + column) / width, columns_.extent / width);
    Point point = batch.with(rows_.index, clamped(*kb_, first_row + row, rows_.extent))
                      .along(columns_.index, vector * width, {width});
    point.values.emplace(anchor_, take_lanes(sums, (first / 2) + i, width));
    cells.push_back({row, column, std::move(point)});
  }
  return cells;
}

void Epilogue::run(Value sums, const Point& batch, Expr first_row, Expr first_column) {
  Emitter& kb = *kb_;
  for (int first = 0; first < 2 * sums.lanes(); first += panel_) {
    const Expr corner = first_column + first;
    std::vector<Cell> cells = cells_of(sums, first, batch, first_row, corner);
    // All loads come first, so that they wait for memory together.
    for (Cell& cell : cells) {
      for (const Store& store : job_->scalars.stores()) kb.value(store.value, cell.point);
    }
    for (const auto& [store, matrix, map] : outlets_) {
      if (matrix) {
        stage(*store, cells, matrix->box(map, batch, first_row, corner));
        continue;
      }
      for (Cell& cell : cells) {
        kb.when_less(first_row + cell.row, rows_.extent, [&] {
          kb.when_less(corner + cell.column, columns_.extent,
                       [&] { kb.write(*store, cell.point); });
        });
      }
    }
  }
}

void Epilogue::stage(const Store& store, std::span<Cell> cells, const kernel::Box& box) {
  Emitter& kb = *kb_;
  if (staged_.empty()) {
    await_stores();
    warp_barrier(kb);
  }
  const DType dtype = store.destination.dtype;
  const int size = bytes_of(store);
  const Pointer start = staging_ + std::ssize(staged_) * kBoxBytes;
  for (Cell& cell : cells) {
    const Expr byte = swizzled(kb, panel_ * size, cell.row, cell.column * size);
    const Value stored = to_storage(kb.value(store.value, cell.point), dtype);
    kb.store_vector({kb.address(start + byte), storage_type(dtype)},
                    splat(stored, cell.point.lanes.width));
  }
  staged_.push_back(box);
  if (staged_.size() == boxes_) flush();
}

void Epilogue::flush() {
  if (staged_.empty()) return;
  Emitter& kb = *kb_;
  async_fence(kb);
  warp_barrier(kb);
  kb.when_less(lane_, 1, [&] {
    for (int i = 0; i < std::ssize(staged_); ++i)
      tma_store(kb, staged_[i], staging_ + i * kBoxBytes);
  });
  staged_.clear();
}

void Epilogue::await_stores() const {
  kb_->when_less(lane_, 1, [&] { tma_wait(*kb_); });
}

}  // namespace fw::lower::cuda
