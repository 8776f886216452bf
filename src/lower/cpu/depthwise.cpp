// Depthwise convolution, with channels across the lanes whatever the layout. A task takes one block
// of the channels, in a band of one image:
//
//   pack the patch that the band sees, padding included; planes are transposed in registers
//   for each few pixels of a line:    each vector of the patch is loaded once, for all its taps
//   the epilogue
#include <map>
#include <utility>

#include "lower/cpu/block.h"
#include "lower/cpu/job.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

using graph::kFirstSpatialAxis;

constexpr int kChannelsPerTask = 16;  // a cache line of float32
constexpr int64_t kPixelsPerPatch = 1024;
constexpr int64_t kLongestLine = 128;
// With a vector of the patch, the sums and the taps fill 16 registers.
constexpr int kMostSums = 8;
constexpr int kMostTaps = 7;

// One spatial axis. A convolution in one dimension has a single line.
struct Direction {
  Axis result{0, 1};
  Axis source{0, 1};
  Expr taps = 1;
  graph::Sliding sliding;

  // How many of the source's elements so many results see, padding included.
  [[nodiscard]] Expr reach(Expr count) const {
    return sliding.position(count - 1, taps - 1) + sliding.padding + 1;
  }
};

class Depthwise {
 public:
  explicit Depthwise(Job& job)
      : images_(job.group.axes[0]),
        channels_(job.group.axes[1]),
        anchor_(job.scalars.element(job.group.anchor.value(), {})) {
    const graph::Node& node = job.graph[job.group.anchor.value()];
    const graph::Shape& input = job.graph[node.operands[0]].type.shape;
    const graph::Shape& weight = job.graph[node.operands[1]].type.shape;
    fusion::Index source = {images_.index, channels_.index, 0};
    for (size_t axis = kFirstSpatialAxis; axis < input.size(); ++axis) {
      const bool is_last = axis + 1 == input.size();
      Direction& own = is_last ? across_ : down_;
      own = {job.group.axes[axis], fusion::make_axis(is_last ? "pixel" : "line", input[axis]),
             weight[axis], slidings_of(node.attributes)[axis - kFirstSpatialAxis]};
      source.push_back(own.source.index);
    }
    input_ = job.scalars.element(node.operands[0], source);
    taps_ = fusion::make_axis("tap", down_.taps * across_.taps);
    weight_ = job.scalars.element(node.operands[1],
                                  fusion::reshape_index({channels_.index, taps_.index},
                                                        {channels_.extent, taps_.extent}, weight));

    dtype_ = compute_type(node.type.dtype);
    width_ = job.target.lanes(dtype_);
    const Expr length = across_.result.extent;
    sums_ = length % kMostSums != 0 && length % (kMostSums - 1) == 0 ? kMostSums - 1 : kMostSums;
    pixels_per_task_ = balanced_length(length, kLongestLine, sums_);
    const Expr fitting = kPixelsPerPatch / across_.reach(pixels_per_task_) / down_.sliding.step;
    const Expr bands = sym::max(down_.result.extent / sym::max(fitting, down_.taps), 1);
    lines_per_task_ = sym::max(sym::ceil_div(down_.result.extent, bands), 1);
    lines_are_joined_ =
        sym::proves_le(length, pixels_per_task_) &&
        Traffic(job.scalars, {}, job.scalars.stores()).walks_as_one(down_.result, across_.result);
  }

  void emit(Emitter& kb) const {
    const Span all_lines = Span::whole(down_.result);
    const Span all_pixels = Span::whole(across_.result);
    const Span all_channels = Span::whole(channels_);
    const Task task =
        batched_task(kb, {{images_}},
                     {all_lines.pieces(lines_per_task_), all_pixels.pieces(pixels_per_task_),
                      all_channels.pieces(kChannelsPerTask)});
    const Span lines = all_lines.piece(task.place[0], lines_per_task_);
    const Span pixels = all_pixels.piece(task.place[1], pixels_per_task_);
    const Span channels = all_channels.piece(task.place[2], kChannelsPerTask);

    const Block weights = block(kb, taps_.extent);
    pack(kb, {weight_}, task.point, Span::whole(taps_), channels, weights, width_);
    const Block patch = block(kb, down_.reach(lines_per_task_) * line_pitch());
    kb.loop(down_.reach(lines.count), [&](Expr i) {
      pack_line(kb, task.point, down_.sliding.position(lines.first, 0) + i, pixels, channels,
                {patch.at(i * line_pitch(), 0), patch.pitch});
    });

    // A line's last sums spill over the start of the next, which comes later.
    const Block results = block(kb, lines_per_task_ * pixels_per_task_);
    kb.loop(lines.count, [&](Expr i) {
      kb.loop(pixels.pieces(sums_), [&](Expr tile) {
        kb.loop(channels.pieces(width_), [&](Expr vector) {
          const Expr corner =
              i * down_.sliding.step * line_pitch() + tile * sums_ * across_.sliding.step;
          const Values sums = convolve(kb, {patch.at(corner, vector * width_), patch.pitch},
                                       {weights.at(0, vector * width_), weights.pitch});
          for (int j = 0; j < sums_; ++j)
            kb.store_vector(results.at(i * pixels.count + tile * sums_ + j, vector * width_),
                            sums[j]);
        });
      });
    });

    Span run = pixels;
    if (lines_are_joined_)
      run = {run.axis, 0, lines.count * run.count, lines.capacity * run.capacity};
    kb.loop(lines_are_joined_ ? 1 : lines.count, [&](Expr i) {
      run_epilogue(kb, anchor_, task.point.with(lines.axis, lines.first + i), run, channels,
                   {results.at(i * pixels.count, 0), results.pitch}, width_);
    });
  }

 private:
  [[nodiscard]] Expr line_pitch() const { return across_.reach(pixels_per_task_); }

  // A row for each pixel. Transposing goes up to a vector's worth of rows past the last.
  Block block(Emitter& kb, Expr pixels) const {
    return scratch_block(kb, dtype_, pixels + width_, kChannelsPerTask, width_);
  }

  void pack_line(Emitter& kb, const Point& point, Expr line, const Span& pixels,
                 const Span& channels, const Block& row) const {
    const Expr start = across_.sliding.position(pixels.first, 0);
    const Expr before = sym::min(sym::max(-start, 0), line_pitch());
    const Expr end = sym::min(across_.source.extent - start, line_pitch());
    const Expr is_inside = indicator(less_equal(0, line) & less(line, down_.source.extent));
    const Expr count = kb.bind(kb.index(sym::max(end - before, 0) * is_inside), line_pitch() + 1);
    clear(kb, row, before, width_);
    kb.when_less(0, count, [&] {
      pack(kb, {input_}, point.with(down_.source.index, line),
           {across_.source.index, start + before, count, line_pitch()}, channels,
           {row.at(before, 0), row.pitch}, width_);
    });
    clear(kb, {row.at(before + count, 0), row.pitch}, line_pitch() - before - count, width_);
  }

  // The sums for a few pixels of a line, whose first window starts at the patch's corner.
  Values convolve(Emitter& kb, const Block& patch, const Block& weights) const {
    const int64_t step = across_.sliding.step.constant().value();
    const int64_t dilation = across_.sliding.dilation.constant().value();
    const int64_t taps = across_.taps.constant().value();
    const auto sums = kb.variables(sums_, splat(kb.constant(dtype_, 0), width_));
    kb.loop(down_.taps, [&](Expr row) {
      const auto add_taps = [&](Expr first, int64_t count) {
        Values w;
        while (std::ssize(w) < count)
          w.push_back(kb.load_vector(weights.at(row * taps + first + std::ssize(w), 0), width_));
        std::map<int64_t, std::vector<std::pair<int, int>>> readers;  // sums and taps, by pixel
        for (int i = 0; i < sums_; ++i) {
          for (int j = 0; j < count; ++j) readers[(i * step) + (j * dilation)].emplace_back(i, j);
        }
        const Expr origin = row * down_.sliding.dilation * line_pitch() + first * dilation;
        for (const auto& [pixel, products] : readers) {
          const Value x = kb.load_vector(patch.at(origin + pixel, 0), width_);
          for (const auto& [i, j] : products) kb.set(sums[i], mul_add(x, w[j], kb.get(sums[i])));
        }
      };
      kb.loop(taps / kMostTaps, [&](Expr group) { add_taps(group * kMostTaps, kMostTaps); });
      add_taps(taps / kMostTaps * kMostTaps, taps % kMostTaps);
    });
    return kb.get(sums);
  }

  Axis images_;
  Axis channels_;
  Direction down_;
  Direction across_;
  Axis taps_;
  ScalarId anchor_;
  ScalarId input_ = 0;
  ScalarId weight_ = 0;

  DType dtype_ = DType::F32;
  int width_ = 1;
  int sums_ = kMostSums;
  Expr pixels_per_task_;
  Expr lines_per_task_;
  bool lines_are_joined_ = false;  // the epilogue takes a band as one long line
};

}  // namespace

void schedule_depthwise(Job& job) {
  const Depthwise depthwise(job);
  job.add_launch([&](Emitter& kb) { depthwise.emit(kb); });
}

}  // namespace fw::lower::cpu
