#include "lower/cpu/prefetch.h"

#include <algorithm>
#include <iterator>

namespace fw::lower::cpu {
namespace {

// Beyond a few streams, prefetches crowd out each other and the work.
constexpr int kMostAccesses = 4;
constexpr int64_t kMostUnrolled = 8;

void repeat(Emitter& kb, Expr count, const std::function<void(Expr)>& body) {
  if (const auto known = count.constant(); known && *known <= kMostUnrolled) {
    for (int64_t i = 0; i < *known; ++i) body(i);
  } else {
    kb.loop(count, body);
  }
}

// The last shares repeat the last item, which costs less than a branch.
void for_share(Emitter& kb, Expr items, Share share, const std::function<void(Expr)>& body) {
  const Expr length = sym::ceil_div(items, share.count);
  repeat(kb, length, [&](Expr i) { body(sym::min(share.number * length + i, items - 1)); });
}

}  // namespace

void prefetch(Emitter& kb, const Traffic& traffic, const Point& point, const Span& a, const Span& b,
              Share share, int64_t line_bytes) {
  const Scalars& scalars = kb.scalars();
  int streams = 0;
  for (const Access& access : traffic.accesses()) {
    const bool along_a = traffic.has_step(access, a.axis, 2, 1);
    if (scalars.is_indirect(access.offset) || (!along_a && !traffic.has_step(access, b.axis, 2, 1)))
      continue;
    if (++streams > kMostAccesses) return;

    const Span& along = along_a ? a : b;
    const Span& across = along_a ? b : a;
    const int64_t per_line = line_bytes / size_of(access.dtype);
    const Expr per_run = sym::ceil_div(along.capacity, per_line);
    const Expr runs = sym::depends_on(access.offset, across.axis) ? across.capacity : 1;
    const auto fetch = [&](Expr run, Expr line) {
      kb.prefetch(kb.locate(access, point.with(across.axis, across.first + run)
                                        .with(along.axis, along.first + line * per_line)));
    };
    // Sharing out whole runs spares a division for each line.
    if (runs == 1) {
      for_share(kb, per_run, share, [&](Expr line) { fetch(0, line); });
    } else {
      for_share(kb, runs, share,
                [&](Expr run) { repeat(kb, per_run, [&](Expr line) { fetch(run, line); }); });
    }
  }
}

void prefetch_row(Emitter& kb, const std::vector<ScalarId>& roots, Point& row, const Span& columns,
                  std::vector<Access> others, int64_t line_bytes) {
  kb.hoist(roots, row, {columns.axis});
  const Traffic traffic(kb.scalars(), roots);
  std::ranges::copy(traffic.accesses(), std::back_inserter(others));
  const auto is_known = [&](Expr s) {
    return !kb.scalars().is_lookup(s) || row.coordinates.contains(s);
  };
  for (const Access& access : others) {
    if (!traffic.has_step(access, columns.axis, 2, 1) ||
        !std::ranges::all_of(sym::symbols(access.offset), is_known)) {
      continue;
    }
    // The hardware follows a longer row by itself.
    const int64_t per_line = line_bytes / size_of(access.dtype);
    repeat(kb, sym::min(sym::ceil_div(columns.capacity, per_line), kMostUnrolled), [&](Expr line) {
      kb.prefetch(kb.locate(access, row.with(columns.axis, columns.first + line * per_line)));
    });
  }
}

void prefetch(Emitter& kb, const Pointer& start, Expr elements, Share share, int64_t line_bytes) {
  const int64_t per_line = line_bytes / size_of(start.dtype);
  for_share(kb, sym::ceil_div(elements, per_line), share,
            [&](Expr line) { kb.prefetch(start + line * per_line); });
}

}  // namespace fw::lower::cpu
