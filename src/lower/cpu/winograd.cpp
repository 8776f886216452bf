// A convolution by Winograd's method (see graph/winograd.h), with channels across the lanes.
//
// One launch transforms each tile of the input. In the next, a task takes some tiles and one panel
// of the filters:
//
//   for each place of a tile:    a matmul of tiles by filters, over the channels
//   for each tile:               transform the products, still in L2, and run the epilogue
//
// With very many tiles, their transforms would not stay in any cache. A task then transforms its
// own tiles, and takes all the panels in turn.
//
// The method's rounding error is relative to a tile's largest products. So an outlier, a NaN or an
// infinity would spoil results whose windows do not hold it. A tile in which some pixel's results
// are small beside the products is therefore computed again, directly.
#include "graph/winograd.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "lower/cpu/job.h"
#include "lower/cpu/microkernel.h"
#include "lower/cpu/prefetch.h"

namespace fw::lower::cpu {
namespace {

// A pixel is accurate if the square of its largest result, times this, reaches the sum of the
// squares of a filter's products. On noise the ratio is about 70, so this allows five times the
// usual error. On three photographs, no 4 x 4 tile of ResNet-50 exceeded it.
constexpr double kLargestEnergyRatio = 2048;

// A task that transforms its own tiles streams all the filters past them, so it needs a few dozen.
constexpr int64_t kFewestOwnTiles = 24;
constexpr int64_t kFewestTasks = 16;
constexpr int64_t kSharedCacheBytes = 16 << 20;

// matrix @ x, with no work for its zeros and ones.
Values times(const graph::Matrix& matrix, const Values& x) {
  Values y;
  for (const std::vector<double>& row : matrix) {
    std::optional<Value> sum;
    const auto add_if = [&](const auto& is_chosen) {
      for (size_t j = 0; j < row.size(); ++j) {
        if (!is_chosen(row[j])) continue;
        if (row[j] == 1) {
          sum = sum ? *sum + x[j] : x[j];
        } else {
          sum = sum ? mul_add(x[j], row[j], *sum) : x[j] * row[j];
        }
      }
    };
    add_if([](double factor) { return factor == 1; });
    add_if([](double factor) { return factor != 1 && factor != 0; });
    y.push_back(sum.value());
  }
  return y;
}

class Winograd {
 public:
  explicit Winograd(Job& job)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        form_(*graph::find_winograd(node_.attributes.number)),
        images_(job.group.axes[0]),
        lines_(job.group.axes[1]),
        pixels_(job.group.axes[2]),
        filters_(job.group.axes[3]),
        dtype_(compute_type(node_.type.dtype)),
        width_(job.target.lanes(dtype_)),
        tile_(job.target.tile()),
        anchor_(job.scalars.element(job.group.anchor.value(), {})) {
    const graph::Shape& shape = job.graph[node_.operands[0]].type.shape;
    source_lines_ = fusion::make_axis("source_line", shape[1]);
    source_pixels_ = fusion::make_axis("source_pixel", shape[2]);
    channels_ = fusion::make_axis("channel", shape[3]);
    depth_ = fusion::make_axis("depth", form_.places() * channels_.extent);
    input_ = job.scalars.element(node_.operands[0], {images_.index, source_lines_.index,
                                                     source_pixels_.index, channels_.index});
    weight_ = job.scalars.element(node_.operands[1], {depth_.index, filters_.index});
    taps_ = fusion::make_axis("tap", job.graph[node_.operands[2]].type.shape[0]);
    plain_weight_ = job.scalars.element(node_.operands[2], {taps_.index, filters_.index});
    packed_weight_ = find_packed_weight(job.scalars, weight_, depth_, filters_);

    grid_ = {images_.extent, sym::ceil_div(lines_.extent, form_.side),
             sym::ceil_div(pixels_.extent, form_.side)};
    tiles_ = Span::whole({0, sym::product(grid_)});
    const int64_t tile_bytes = form_.places() * panel_width() * size_of(dtype_);
    const int64_t in_l2 = job.target.l2_bytes / 4;
    const Expr input_bytes = form_.places() * tile_pitch() * size_of(dtype_);
    const int64_t own = 2 * in_l2 / input_bytes.constant().value_or(in_l2);
    const int64_t most =
        std::clamp(own, kFewestOwnTiles, std::max(in_l2 / tile_bytes / 2, kFewestOwnTiles));
    is_one_launch_ =
        sym::proves_le(kFewestTasks * most, tiles_.count) &&
        (own >= kFewestOwnTiles || sym::proves_lt(kSharedCacheBytes, tiles_.count * input_bytes));
    tiles_per_task_ =
        balanced_length(tiles_.count, is_one_launch_ ? most : in_l2 / tile_bytes, tile_.rows);
  }

  void schedule() {
    if (is_one_launch_) {
      job_.add_launch([&](Emitter& kb) { emit_own_tiles(kb); });
      return;
    }
    const fusion::BufferId workspace = job_.add_workspace(dtype_, form_.places() * place_pitch());
    job_.add_launch([&](Emitter& kb) {
      transformed_ = kb.buffer(workspace, dtype_);
      transform_input(kb, kb.task_grid({{tiles_.count}})[0]);
    });
    job_.add_launch([&](Emitter& kb) {
      transformed_ = kb.buffer(workspace, dtype_);
      emit_products(kb);
    });
  }

 private:
  void emit_own_tiles(Emitter& kb) {
    const Span all_filters = Span::whole(filters_);
    const Span tiles =
        tiles_.piece(kb.task_grid({{tiles_.pieces(tiles_per_task_)}})[0], tiles_per_task_);
    transformed_ = kb.scratch(dtype_, form_.places() * place_pitch()) + -tiles.first * tile_pitch();
    kb.loop(tiles.count, [&](Expr i) { transform_input(kb, tiles.first + i); });
    kb.loop(all_filters.pieces(panel_width()), [&](Expr panel) {
      multiply_and_finish(kb, tiles, all_filters.piece(panel, panel_width()));
    });
  }

  void transform_input(Emitter& kb, Expr tile) const {
    const std::vector<Expr> place = kb.unflatten(tile, grid_);
    const Point image = Point().with(images_.index, place[0]);
    const int span = form_.span();
    const Block half = scratch_block(kb, dtype_, span, span * width_, width_);

    for_vectors(kb, channels_.extent, width_, [&](Expr channel, const Lanes& lanes) {
      // A tile that hangs over the edge repeats it, which changes only results that nobody takes.
      const auto at = [&](const Point& point, const Axis& axis, Expr number, Expr i) {
        return point.with(axis.index, sym::min(number * form_.side + i, axis.extent - 1));
      };
      kb.loop(span, [&](Expr j) {
        const Point column =
            at(image, source_pixels_, place[2], j).along(channels_.index, channel, lanes);
        Values x;
        for (int i = 0; i < span; ++i) {
          Point point = at(column, source_lines_, place[1], i);
          x.push_back(splat(kb.value(input_, point), width_));
        }
        store_all(kb, half.at(0, j * width_), half.pitch, times(form_.input, x));
      });
      kb.loop(span, [&](Expr i) {
        store_all(kb, transformed(i * span, tile, channel), place_pitch(),
                  times(form_.input, load_all(kb, half.at(i, 0), width_)));
      });
    });
  }

  // Consecutive tasks share whichever is larger: their tiles, or their filters.
  void emit_products(Emitter& kb) const {
    const Span all_filters = Span::whole(filters_);
    const size_t tile_axis = sym::proves_lt(tiles_.count, filters_.extent) ? 1 : 0;
    std::vector<Expr> grid(2, all_filters.pieces(panel_width()));
    grid[tile_axis] = tiles_.pieces(tiles_per_task_);
    const std::vector<Expr> task = kb.task_grid(grid);
    multiply_and_finish(kb, tiles_.piece(task[tile_axis], tiles_per_task_),
                        all_filters.piece(task[1 - tile_axis], panel_width()));
  }

  void multiply_and_finish(Emitter& kb, const Span& tiles, const Span& filters) const {
    // A row for each tile, with the panel's products at each place.
    const Block products =
        scratch_block(kb, dtype_, tiles_per_task_, form_.places() * panel_width() + width_, width_);
    kb.loop(form_.places(), [&](Expr place) {
      multiply_into(kb, {products.at(0, place * panel_width()), products.pitch}, false,
                    product_at(kb, place, tiles, filters), filters.pieces(width_), tile_, width_);
    });
    kb.loop(tiles.count,
            [&](Expr i) { finish_tile(kb, tiles.first + i, filters, products.at(i, 0)); });
  }

  [[nodiscard]] int panel_width() const { return tile_.vectors * width_; }
  [[nodiscard]] Expr tile_pitch() const { return sym::round_up(channels_.extent, width_); }
  // The spare vector keeps a tile's places out of each other's sets in the cache.
  [[nodiscard]] Expr place_pitch() const {
    return (is_one_launch_ ? tiles_per_task_ : tiles_.count) * tile_pitch() + width_;
  }

  [[nodiscard]] Pointer transformed(Expr place, Expr tile, Expr channel) const {
    return transformed_ + (place * place_pitch() + tile * tile_pitch() + channel);
  }

  Values load_all(Emitter& kb, const Pointer& first, Expr step) const {
    Values x;
    for (int i = 0; i < form_.span(); ++i) x.push_back(kb.load_vector(first + i * step, width_));
    return x;
  }

  static void store_all(Emitter& kb, const Pointer& first, Expr step, const Values& x) {
    for (int i = 0; i < std::ssize(x); ++i) kb.store_vector(first + i * step, x[i]);
  }

  Product product_at(Emitter& kb, Expr place, const Span& tiles, const Span& filters) const {
    const Expr channels = channels_.extent;
    Product product{.broadcast =
                        [=, this, &kb](Expr row, Expr k) {
                          return kb.load(transformed(place, tiles.first + row, k));
                        },
                    .rows = tiles.count,
                    .depth = channels,
                    .packed_weight = packed_weight_,
                    .trims_last_tiles = true};
    if (!packed_weight_) {
      product.panel = scratch_block(kb, dtype_, channels, panel_width(), width_);
      pack(kb, {weight_}, {}, {depth_.index, place * channels, channels, channels}, filters,
           product.panel, width_);
      return product;
    }
    const auto panel = [=, this, &kb](Expr step, Expr column) {
      return packed_weight_->from(kb,
                                  Point().with(depth_.index, step).with(filters_.index, column));
    };
    product.panel = panel(place * channels, filters.first);
    product.before_chunk = [=, this, &kb](Expr tile, Expr step) {
      for (int j = 0; j < panel_width(); j += kPackedWidth) {
        prefetch(kb, panel((place + 1) * channels + step, filters.first + j).data,
                 kStepsPerChunk * kPackedWidth, {tile, sym::ceil_div(tiles.capacity, tile_.rows)},
                 job_.target.cache_line_bytes);
      }
    };
    return product;
  }

  // A panel's results for one tile.
  struct Results {
    Point image;
    Span lines;
    Span pixels;
    Span filters;
    Block sums;  // a row for each pixel of a whole tile
  };

  [[nodiscard]] Pointer result_at(const Results& tile, Expr line, Expr pixel, Expr vector) const {
    return tile.sums.at(line * form_.side + pixel, vector * width_);
  }

  void finish_tile(Emitter& kb, Expr number, const Span& filters, const Pointer& products) const {
    const std::vector<Expr> place = kb.unflatten(number, grid_);
    // `run_epilogue` may read a whole vector's worth of rows from the last line on.
    const Results tile{
        Point().with(images_.index, place[0]), Span::whole(lines_).piece(place[1], form_.side),
        Span::whole(pixels_).piece(place[2], form_.side), filters,
        scratch_block(kb, dtype_, form_.side * form_.side + width_, panel_width(), width_)};
    const Value energy = transform_products(kb, tile, products);
    kb.when(~is_accurate(kb, tile, energy), [&] { convolve_directly(kb, tile); });
    kb.loop(tile.lines.count, [&](Expr i) {
      run_epilogue(kb, anchor_, tile.image.with(lines_.index, tile.lines.first + i), tile.pixels,
                   filters, {result_at(tile, i, 0, 0), tile.sums.pitch}, width_);
    });
  }

  // Fills in the results. Returns the sum of the squares of all the products.
  Value transform_products(Emitter& kb, const Results& tile, const Pointer& products) const {
    const Expr vectors = tile.filters.pieces(width_);
    const Expr line_of_places = form_.span() * panel_width();
    const Block half = scratch_block(kb, dtype_, form_.side, line_of_places, width_);
    const kernel::Variable energy = kb.variable(splat(kb.constant(dtype_, 0), width_));
    kb.loop(form_.span(), [&](Expr j) {
      kb.loop(vectors, [&](Expr vector) {
        const Expr column = j * panel_width() + vector * width_;
        const Values x = load_all(kb, products + column, line_of_places);
        store_all(kb, half.at(0, column), half.pitch, times(form_.output, x));
        Value squares = x[0] * x[0];
        for (const Value each : std::span(x).subspan(1)) squares = mul_add(each, each, squares);
        kb.set(energy, kb.get(energy) + own_filters(kb, tile, vector, squares));
      });
    });
    kb.loop(tile.lines.count, [&](Expr i) {
      kb.loop(vectors, [&](Expr vector) {
        store_all(kb, result_at(tile, i, 0, vector), tile.sums.pitch,
                  times(form_.output, load_all(kb, half.at(i, vector * width_), panel_width())));
      });
    });
    return fold_lanes(kb.get(energy), [](Value a, Value b) { return a + b; });
  }

  // Zeros in the lanes past the last filter.
  Value own_filters(Emitter& kb, const Results& tile, Expr vector, Value x) const {
    if (filters_.extent % width_ == 0) return x;
    const auto active = kb.mask({width_, tile.filters.count - vector * width_});
    return active ? select(~*active, 0, x) : x;
  }

  Value is_accurate(Emitter& kb, const Results& tile, Value energy) const {
    const Value filters = convert(kb.index(tile.filters.count), dtype_);
    // The more filters a panel has, the further its largest result stands above the usual one.
    const double ratio = kLargestEnergyRatio * std::sqrt(1.0 * graph::kPackedWidth / panel_width());
    // Adding the difference turns an infinity into NaN, which no square reaches.
    const Value least = energy / (filters * ratio) + (energy - energy);
    const kernel::Variable all_reach = kb.variable(kb.bits(DType::Bool, 1));
    kb.loop(tile.lines.count, [&](Expr i) {
      for (int pixel = 0; pixel < form_.side; ++pixel) {
        std::optional<Value> reaches;
        for (int j = 0; j < tile_.vectors; ++j) {
          const Expr vector = sym::min(j, tile.filters.pieces(width_) - 1);
          const Pointer place = result_at(tile, i, sym::min(pixel, tile.pixels.count - 1), vector);
          const Value y = own_filters(kb, tile, vector, kb.load_vector(place, width_));
          reaches = reaches ? *reaches | (y * y >= least) : y * y >= least;
        }
        kb.set(all_reach, kb.get(all_reach) & any(reaches.value()));
      }
    });
    return kb.get(all_reach);
  }

  void convolve_directly(Emitter& kb, const Results& tile) const {
    constexpr int kTaps = graph::Winograd::kTaps;
    const Lanes panel{panel_width(), tile.filters.count};
    kb.loop(tile.lines.count, [&](Expr i) {
      const auto sums = kb.variables(form_.side, splat(kb.constant(dtype_, 0), panel.width));
      kb.loop(kTaps * kTaps, [&](Expr tap) {
        const Point line = tile.image.with(source_lines_.index, tile.lines.first + i + tap / kTaps);
        kb.loop(channels_.extent, [&](Expr channel) {
          Point row = Point()
                          .with(taps_.index, tap * channels_.extent + channel)
                          .along(filters_.index, tile.filters.first, panel);
          const Value weights = kb.value(plain_weight_, row);
          for (int j = 0; j < form_.side; ++j) {
            const Expr pixel = tile.pixels.first + sym::min(j, tile.pixels.count - 1) + tap % kTaps;
            Point source = line.with(source_pixels_.index, pixel).with(channels_.index, channel);
            kb.set(sums[j], mul_add(kb.value(input_, source), weights, kb.get(sums[j])));
          }
        });
      });
      for (int j = 0; j < form_.side; ++j)
        kb.store_vector(result_at(tile, i, j, 0), kb.get(sums[j]));
    });
  }

  Job& job_;
  const graph::Node& node_;
  const graph::Winograd& form_;
  Axis images_;
  Axis lines_;
  Axis pixels_;  // of a line
  Axis filters_;
  DType dtype_;
  int width_;
  target::Tile tile_;
  ScalarId anchor_;

  Axis source_lines_;
  Axis source_pixels_;
  Axis channels_;
  Axis depth_;  // places, and channels within them
  Axis taps_;   // likewise, of the plain filters
  ScalarId input_ = 0;
  ScalarId weight_ = 0;
  ScalarId plain_weight_ = 0;
  std::optional<PackedWeight> packed_weight_;

  std::vector<Expr> grid_;  // of tiles: images, down and across
  Span tiles_;
  Expr tiles_per_task_;
  bool is_one_launch_ = false;
  Pointer transformed_;  // [place, tile, channel], in the kernel that is being emitted
};

}  // namespace

void schedule_winograd(Job& job) { Winograd(job).schedule(); }

}  // namespace fw::lower::cpu
