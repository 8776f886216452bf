// Convolution as an implicit GEMM.
//
// The microkernel broadcasts the filters from their own memory, and the result's *pixels*, those of
// all images one after another, lie across the lanes. A task takes one panel of pixels:
//
//   for each block of the depth:    channels times taps, in the order of the filters' memory
//     pack what the pixels see there, padding included
//     multiply it by each tile of the filters
//   the epilogue
//
// So im2col is done for one block at a time, which stays in L1. Both packing and the epilogue go by
// *runs*: the pixels that a panel has of one line of an image.
//
// If the products are of bfloat16 pairs, a launch of its own pairs the filters' steps within each
// block, and a task pairs those of its panel.
#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "base/format.h"
#include "lower/cpu/bfloat16_pairs.h"
#include "lower/cpu/prefetch.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

using graph::kFirstSpatialAxis;

// Each task packs its panel again, so it should take many filters, as long as there are tasks
// enough.
constexpr int64_t kFewestFilters = 96;
constexpr int64_t kMostFilters = 256;
constexpr int64_t kPlentyOfTasks = 16;
// With fewer filters or pixels, pairing the other operand takes more instructions than it saves.
constexpr int64_t kFewestLinesForPairs = 32;

class Convolution {
 public:
  explicit Convolution(Job& job)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        slidings_(slidings_of(node_.attributes)),
        group_(job.group.axes[1]),
        filters_(job.group.axes[2]),
        run_(job.group.axes.back()),
        dtype_(compute_type(node_.type.dtype)),
        width_(job.target.lanes(dtype_)),
        tile_(job.target.broad_tile()),
        anchor_(job.scalars.element(job.group.anchor.value(), {})) {
    const std::vector<Axis>& axes = job.group.axes;
    lines_.assign(axes.begin() + kFirstSpatialAxis - 1, axes.end() - 1);
    lines_[0] = axes[0];
    pixels_ = Span::whole({0, sym::product(extents_of(lines_)) * run_.extent});
    tile_.vectors = fit_width(tile_.vectors * width_, pixels_.count) / width_;
    tile_.vectors = std::max(tile_.vectors, 1);
    describe_input();
    describe_filters();
    choose_blocks();
  }

  void schedule() {
    if (may_multiply_pairs(job_) && !sym::proves_lt(filters_.extent, kFewestLinesForPairs) &&
        !sym::proves_lt(pixels_.count, kFewestLinesForPairs)) {
      words_ =
          job_.add_workspace(dtype_, group_.extent * blocks() * filters_.extent * words_pitch());
      job_.add_launch([&](Emitter& kb) { pair_filters(kb); }, "bf16 pairs");
    }
    job_.add_launch([&](Emitter& kb) { emit(kb); }, words_ ? "bf16 pairs" : "");
  }

 private:
  // One block of the depth.
  struct Steps {
    Span outer;
    Span inner;
    Span all;
  };

  [[nodiscard]] int panel_width() const { return tile_.vectors * width_; }
  [[nodiscard]] Expr blocks() const {
    return outer_.pieces(outer_length_) * inner_.pieces(inner_length_);
  }

  Steps steps_of(Emitter& kb, Expr block) const {
    const std::vector<Expr> place =
        kb.unflatten(block, {{outer_.pieces(outer_length_), inner_.pieces(inner_length_)}});
    const Span outer = outer_.piece(place[0], outer_length_);
    const Span inner = inner_.piece(place[1], inner_length_);
    return {outer,
            inner,
            {depth_.index, outer.first * inner_.count + inner.first, outer.count * inner.count,
             outer.capacity * inner.capacity}};
  }

  [[nodiscard]] Expr words_pitch() const {
    return sym::round_up(sym::min(outer_length_, outer_.count) * inner_length_, width_) / 2;
  }
  Block paired_filters(Emitter& kb, Expr group, Expr block, Expr first) const {
    const Expr row = (group * blocks() + block) * filters_.extent + first;
    return {kb.buffer(words_.value(), dtype_) + row * words_pitch(), words_pitch()};
  }

  void pair_filters(Emitter& kb) const {
    const Span all = Span::whole(filters_);
    const Task task = batched_task(kb, {{group_}}, {all.pieces(width_), blocks()});
    const Span filters = all.piece(task.place[0], width_);
    const Span steps = steps_of(kb, task.place[1]).all;
    const Block floats = scratch_block(kb, dtype_, width_, steps.capacity, width_);
    pack(kb, {weight_}, task.point, filters, steps, floats, width_);
    pair_columns(kb, floats, filters.count, steps.count,
                 paired_filters(kb, task.batch, task.place[1], filters.first), width_);
  }

  Product plain_product(Emitter& kb, const Task& task, const Span& filters, const Span& steps,
                        const Block& panel) const {
    Product product{broadcaster_for(kb, {weight_}, task.point, filters, steps,
                                    is_plain_load(job_.scalars, weight_, depth_.index), width_),
                    filters.count, panel, steps.count};
    product.before_chunk = [=, this, &kb](Expr tile, Expr step) {
      fetch_next_tile(kb, task.point, filters, steps, tile, step);
    };
    return product;
  }

  // The tiles read the filters' words in order, which the hardware prefetches.
  Product paired_product(Emitter& kb, const Block& words, const Span& filters, const Span& steps,
                         const Block& panel) const {
    pair_rows(kb, panel, steps.count, panel_width(), panel, width_);
    const auto word = [&kb, words](Expr filter, Expr k) { return kb.load(words.at(filter, k)); };
    return in_pairs({word, filters.count, panel, sym::ceil_div(steps.count, 2)});
  }

  void emit(Emitter& kb) const {
    const Span all_filters = Span::whole(filters_);
    // Consecutive tasks share their filters.
    const Task task = batched_task(
        kb, {{group_}}, {all_filters.pieces(filters_per_task_), pixels_.pieces(panel_width())});
    const Span filters = all_filters.piece(task.place[0], filters_per_task_);
    const Span pixels = pixels_.piece(task.place[1], panel_width());

    // Both are read or written up to a vector past the end of a run.
    const Block panel =
        scratch_block(kb, dtype_, outer_length_ * inner_length_, panel_width() + width_, width_);
    const Block sums = scratch_block(kb, dtype_, filters_per_task_ + width_, panel_width(), width_);
    if (blocks() != 1) clear(kb, sums, sym::round_up(filters.count, tile_.rows), width_);

    kb.loop(blocks(), [&](Expr block) {
      const Steps steps = steps_of(kb, block);
      clear(kb, panel, steps.all.count, width_);
      for_runs(kb, task.point, pixels, 0, [&](const Point& line, const Span& run, Expr column) {
        pack_run(kb, line, run, steps.outer, steps.inner, {panel.at(0, column), panel.pitch});
      });

      const Product product =
          words_ ? paired_product(kb, paired_filters(kb, task.batch, block, filters.first), filters,
                                  steps.all, panel)
                 : plain_product(kb, task, filters, steps.all, panel);
      multiply_into(kb, sums, blocks() != 1, product, pixels.pieces(width_), tile_, width_);
    });

    for_runs(kb, task.point, pixels, joined_axes(),
             [&](const Point& line, const Span& run, Expr column) {
               run_epilogue(kb, anchor_, line, filters, run, {sums.at(0, column), sums.pitch},
                            width_);
             });
  }

  void describe_input() {
    const graph::Shape& shape = job_.graph[node_.operands[0]].type.shape;
    channels_ = fusion::make_axis("channel", shape[2]);
    fusion::Index index = {job_.group.axes[0].index, group_.index, channels_.index};
    for (const Expr extent : std::span(shape).subspan(kFirstSpatialAxis)) {
      sources_.push_back(fusion::make_axis(fmt::format("source{}", sources_.size()), extent));
      index.push_back(sources_.back().index);
    }
    input_ = job_.scalars.element(node_.operands[0], index);
  }

  // The depth is an outer part times an inner one: channels and taps, or taps and channels.
  void describe_filters() {
    const graph::Shape& shape = job_.graph[node_.operands[1]].type.shape;
    taps_.assign(shape.begin() + kFirstSpatialAxis, shape.end());
    depth_ = fusion::make_axis("depth", channels_.extent * sym::product(taps_));
    const auto element = [&](bool channels_last) {
      graph::Shape order = taps_;
      order.insert(channels_last ? order.end() : order.begin(), channels_.extent);
      fusion::Index index = fusion::reshape_index({depth_.index}, {depth_.extent}, order);
      if (channels_last) std::ranges::rotate(index, index.end() - 1);
      index.insert(index.begin(), {group_.index, filters_.index});
      return job_.scalars.element(node_.operands[1], index);
    };
    const auto gather_cost = [&](bool channels_last) {
      return Traffic(job_.scalars, {element(channels_last)}).gather_cost(depth_.index, width_);
    };
    channels_are_inner_ = gather_cost(true) < gather_cost(false);
    weight_ = element(channels_are_inner_);
    outer_ = Span::whole(channels_);
    inner_ = Span::whole({0, sym::product(taps_)});
    if (channels_are_inner_) std::swap(outer_, inner_);
  }

  // A block has either whole inner parts or a piece of one, so its steps are consecutive.
  void choose_blocks() {
    const int64_t most = job_.target.l1_bytes / (panel_width() * size_of(dtype_)) * 5 / 4;
    inner_length_ = balanced_length(inner_.count, most, 1);
    outer_length_ = sym::max(most / sym::max(inner_.count, 1), 1);

    const Expr panels = group_.extent * pixels_.pieces(panel_width());
    const Expr wanted = filters_.extent * panels / kPlentyOfTasks;
    const Expr longest = sym::min(sym::max(wanted, kFewestFilters), kMostFilters);
    const Expr pieces = sym::max(sym::ceil_div(filters_.extent, longest), 1);
    filters_per_task_ =
        sym::max(sym::ceil_div(filters_.extent, pieces * tile_.rows), 1) * tile_.rows;
  }

  // How many of the axes before the last the epilogue walks through as one long line.
  [[nodiscard]] size_t joined_axes() const {
    const Traffic epilogue(job_.scalars, {}, job_.scalars.stores());
    Axis line = run_;
    size_t count = 0;
    for (; count + 1 < lines_.size(); ++count) {
      const Axis& next = lines_[lines_.size() - 1 - count];
      if (!epilogue.walks_as_one(next, line)) break;
      line.extent = line.extent * next.extent;
    }
    return count;
  }

  // The body gets the run's line, its span along the last axis, and its first column in the panel.
  void for_runs(Emitter& kb, const Point& point, const Span& pixels, size_t joined,
                const std::function<void(const Point&, const Span&, Expr)>& body) const {
    std::vector<Expr> grid = extents_of(lines_);
    Expr length = run_.extent;
    for (Expr& extent : std::span(grid).last(joined)) length = length * std::exchange(extent, 1);
    const Expr end = pixels.first + pixels.count;
    const Expr first_line = pixels.first / length;
    kb.loop(sym::ceil_div(end, length) - first_line, [&](Expr i) {
      const Expr start = (first_line + i) * length;
      const Expr first = kb.bind(kb.index(sym::max(pixels.first - start, 0)), length);
      const Expr capacity = sym::min(length, panel_width());
      const Expr count = kb.bind(kb.index(sym::min(end - start, length) - first), capacity + 1);
      body(place_at(point, lines_, kb.unflatten(first_line + i, grid)),
           {run_.index, first, count, capacity}, start + first - pixels.first);
    });
  }

  // Copies what each tap sees of the input. The block holds zeros already.
  void pack_run(Emitter& kb, const Point& line, const Span& run, const Span& outer,
                const Span& inner, const Block& block) const {
    const Span& taps = channels_are_inner_ ? outer : inner;
    const Span& channels = channels_are_inner_ ? inner : outer;
    kb.loop(taps.count, [&](Expr t) {
      const std::vector<Expr> tap = kb.unflatten(taps.first + t, taps_);
      when_inside(kb, line, tap, 0, [&](const Point& source) {
        const graph::Sliding& sliding = slidings_.back();
        const Expr shift = sliding.position(0, tap.back());
        const Expr first = sym::max(run.first, sym::ceil_div(-shift, sliding.step));
        const Expr end = sym::min(run.first + run.count,
                                  sym::ceil_div(sources_.back().extent - shift, sliding.step));
        const Expr count = kb.bind(kb.index(sym::max(end - first, 0)), run.capacity + 1);
        for_vectors(kb, count, width_, [&](Expr j, const Lanes& lanes) {
          Point point = source.with(sources_.back().index,
                                    sliding.position(first + j + lanes.index(), tap.back()));
          point.lanes = lanes;
          const auto active = kb.mask(lanes);
          kb.loop(channels.count, [&](Expr c) {
            Point place = point.with(channels.axis, channels.first + c);
            const Value x = splat(kb.value(input_, place), width_);
            const Expr step = channels_are_inner_ ? t * inner.count + c : c * inner.count + t;
            // Idle lanes spill zeros over the runs to come: masked stores are slow on many CPUs.
            kb.store_vector(block.at(step, first + j - run.first),
                            active ? select(~*active, 0, x) : x);
          });
        });
      });
    });
  }

  // Runs the body at the input's line that the tap sees, unless that is padding.
  void when_inside(Emitter& kb, const Point& point, const std::vector<Expr>& tap, size_t axis,
                   const std::function<void(const Point&)>& body) const {
    if (axis + 1 == sources_.size()) {
      body(point);
      return;
    }
    const Expr i = sym::substitute(lines_[axis + 1].index, point.coordinates);
    const Expr position = slidings_[axis].position(i, tap[axis]);
    kb.when_less(-1, position, [&] {
      kb.when_less(position, sources_[axis].extent, [&] {
        when_inside(kb, point.with(sources_[axis].index, position), tap, axis + 1, body);
      });
    });
  }

  // After a block's last tile comes the next block's first.
  void fetch_next_tile(Emitter& kb, const Point& point, const Span& filters, const Span& steps,
                       Expr tile, Expr step) const {
    const Expr tiles = filters.pieces(tile_.rows);
    const Span rows{filters.axis, filters.first + (tile + 1) % tiles * tile_.rows, tile_.rows,
                    tile_.rows};
    const Span ahead{steps.axis, steps.first + (tile + 1) / tiles * steps.count + step,
                     kStepsPerChunk, kStepsPerChunk};
    prefetch(kb, Traffic(job_.scalars, {weight_}), point, ahead, rows, {0, 1},
             job_.target.cache_line_bytes);
  }

  Job& job_;
  const graph::Node& node_;
  std::vector<graph::Sliding> slidings_;
  Axis group_;
  Axis filters_;
  Axis run_;                   // the result's last axis
  std::vector<Axis> lines_;    // the images, then its other spatial axes
  std::vector<Axis> sources_;  // the input's spatial axes
  Axis channels_;
  graph::Shape taps_;
  Span pixels_;

  DType dtype_;
  int width_;
  target::Tile tile_;
  ScalarId anchor_;
  ScalarId input_ = 0;
  ScalarId weight_ = 0;

  Axis depth_;
  bool channels_are_inner_ = false;
  Span outer_;
  Span inner_;
  Expr outer_length_;
  Expr inner_length_;
  Expr filters_per_task_;
  std::optional<fusion::BufferId> words_;  // of the filters, if the products are of pairs
};

}  // namespace

void schedule_convolution(Job& job) { Convolution(job).schedule(); }

}  // namespace fw::lower::cpu
