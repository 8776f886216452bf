// Depthwise convolution, with channels across the lanes whatever the layout. A task takes one block
// of the channels, in a band of one image:
//
//   pack the patch that the band sees, padding included; planes are transposed in registers
//   for each few pixels of a line:    each vector of the patch is loaded once, for all its taps
//   the epilogue
//
// A channels_last image needs no patch. It is read in place, a line of many channels at a time, and
// only the pixels at the edges ask whether they are in the padding.
#include <functional>
#include <map>
#include <utility>

#include "base/arithmetic.h"
#include "lower/cpu/block.h"
#include "lower/cpu/job.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

using graph::kFirstSpatialAxis;

constexpr int kChannelsPerTask = 16;  // a cache line of float32
constexpr int64_t kChannelsInPlace = 128;
constexpr int64_t kElementsInPlace = 16384;  // of a task's results
constexpr int64_t kPixelsPerPatch = 1024;
constexpr int64_t kLongestLine = 128;
// With a vector of the patch, the sums and the taps fill 16 registers.
constexpr int kMostSums = 8;
constexpr int kFewestSums = 5;
constexpr int kMostTaps = 7;

// The number of sums that leaves the fewest idle in a line.
int sums_for(Expr length) {
  const int64_t known = length.constant().value_or(0);
  int best = kMostSums;
  for (int sums = kMostSums - 1; sums >= kFewestSums; --sums) {
    // A tile costs about as much as two sums more.
    if (ceil_div(known, sums) * (sums + 2) < ceil_div(known, best) * (best + 2)) best = sums;
  }
  return best;
}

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
  // Whether so many results, whose first window begins at `start`, see no padding.
  Value is_inside(Emitter& kb, Expr start, Expr count) const {
    return (kb.index(start) >= 0) & (kb.index(start + reach(count)) <= kb.index(source.extent));
  }
  [[nodiscard]] Expr nearest(Expr position) const {
    return sym::min(sym::max(position, 0), source.extent - 1);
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
    sums_ = sums_for(length);
    pixels_per_task_ = balanced_length(length, kLongestLine, sums_);
    in_place_ = job.scalars[input_].kind == Scalar::Kind::Load && !channels_.index.constant() &&
                sym::proves_lt(0, down_.source.extent) &&
                sym::proves_lt(0, across_.source.extent) &&
                sym::coefficient(job.scalars[input_].access.offset, channels_.index) == Expr(1);
    if (in_place_) {
      channels_per_task_ = balanced_length(channels_.extent, kChannelsInPlace, kChannelsPerTask);
      const Expr most = sym::max(kElementsInPlace / (channels_per_task_ * pixels_per_task_), 1);
      const Expr bands = sym::max(sym::ceil_div(down_.result.extent, most), 1);
      lines_per_task_ = sym::max(sym::ceil_div(down_.result.extent, bands), 1);
      return;
    }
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
                      all_channels.pieces(channels_per_task_)});
    const Span lines = all_lines.piece(task.place[0], lines_per_task_);
    const Span pixels = all_pixels.piece(task.place[1], pixels_per_task_);
    const Span channels = all_channels.piece(task.place[2], channels_per_task_);

    const Block weights = block(kb, taps_.extent);
    pack(kb, {weight_}, task.point, Span::whole(taps_), channels, weights, width_);
    const Part part{task.point, lines, pixels, channels, weights};
    in_place_ ? emit_in_place(kb, part) : emit_from_patch(kb, part);
  }

 private:
  // What one task covers.
  struct Part {
    Point image;
    Span lines;
    Span pixels;
    Span channels;
    Block weights;  // a row for each tap
  };
  // A vector of the source, by the filter's line and by the pixel from the first window's start.
  using Reader = std::function<Value(Expr line, Expr pixel)>;

  void emit_in_place(Emitter& kb, const Part& part) const {
    const Block results = block(kb, pixels_per_task_);
    kb.loop(part.lines.count, [&](Expr i) {
      const Expr line = part.lines.first + i;
      const Expr top = down_.sliding.position(line, 0);
      kb.loop(part.pixels.pieces(sums_), [&](Expr tile) {
        const Expr start = across_.sliding.position(part.pixels.first + tile * sums_, 0);
        const Value is_inside = down_.is_inside(kb, top, 1) & across_.is_inside(kb, start, sums_);
        const Block own{results.at(tile * sums_, 0), results.pitch};
        kb.when(is_inside, [&] { convolve_in_place(kb, part, top, start, false, own); });
        kb.when(~is_inside, [&] { convolve_in_place(kb, part, top, start, true, own); });
      });
      run_epilogue(kb, anchor_, part.image.with(part.lines.axis, line), part.pixels, part.channels,
                   results, width_);
    });
  }

  // The sums for a few pixels of a line, whose first window has its corner at (top, start).
  void convolve_in_place(Emitter& kb, const Part& part, Expr top, Expr start, bool has_padding,
                         const Block& results) const {
    const auto convolve_vector = [&](Expr channel, const Lanes& lanes) {
      const Point column = part.image.along(channels_.index, part.channels.first + channel, lanes);
      const auto read = [&](Expr tap_line, Expr pixel) {
        const Expr y = top + tap_line * down_.sliding.dilation;
        const Expr x = start + pixel;
        Point place = column.with(down_.source.index, has_padding ? down_.nearest(y) : y)
                          .with(across_.source.index, has_padding ? across_.nearest(x) : x);
        const Value found = splat(kb.value(input_, place), width_);
        if (!has_padding) return found;
        // A select on a scalar would become a branch.
        const DType bits = size_of(dtype_) == 8 ? DType::I64 : DType::I32;
        const auto mask = [&](const Direction& direction, Expr at) {
          const Value is_inside = equal(kb.index(at), kb.index(direction.nearest(at)));
          return splat(-convert(is_inside, bits), width_);
        };
        return bitcast(bitcast(found, bits) & mask(across_, x) & mask(down_, y), dtype_);
      };
      const Values sums = convolve(kb, read, {part.weights.at(0, channel), part.weights.pitch});
      for (int j = 0; j < sums_; ++j) kb.store_vector(results.at(j, channel), sums[j]);
    };
    if (channels_.extent % width_ == 0) {
      kb.loop(part.channels.pieces(width_), [&](Expr i) { convolve_vector(i * width_, {width_}); });
    } else {
      for_vectors(kb, part.channels.count, width_, convolve_vector);
    }
  }

  void emit_from_patch(Emitter& kb, const Part& part) const {
    const auto& [image, lines, pixels, channels, weights] = part;
    const Block patch = block(kb, down_.reach(lines_per_task_) * line_pitch());
    kb.loop(down_.reach(lines.count), [&](Expr i) {
      pack_line(kb, image, down_.sliding.position(lines.first, 0) + i, pixels, channels,
                {patch.at(i * line_pitch(), 0), patch.pitch});
    });

    // A line's last sums spill over the start of the next, which comes later.
    const Block results = block(kb, lines_per_task_ * pixels_per_task_);
    kb.loop(lines.count, [&](Expr i) {
      kb.loop(pixels.pieces(sums_), [&](Expr tile) {
        kb.loop(channels.pieces(width_), [&](Expr vector) {
          const Expr corner =
              i * down_.sliding.step * line_pitch() + tile * sums_ * across_.sliding.step;
          const auto read = [&](Expr line, Expr pixel) {
            const Expr place = corner + line * down_.sliding.dilation * line_pitch() + pixel;
            return kb.load_vector(patch.at(place, vector * width_), width_);
          };
          const Values sums = convolve(kb, read, {weights.at(0, vector * width_), weights.pitch});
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
      run_epilogue(kb, anchor_, image.with(lines.axis, lines.first + i), run, channels,
                   {results.at(i * pixels.count, 0), results.pitch}, width_);
    });
  }

  [[nodiscard]] Expr line_pitch() const { return across_.reach(pixels_per_task_); }

  // A row for each pixel. Transposing goes up to a vector's worth of rows past the last.
  Block block(Emitter& kb, Expr pixels) const {
    return scratch_block(kb, dtype_, pixels + width_, channels_per_task_, width_);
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

  // The sums for a few pixels of a line.
  Values convolve(Emitter& kb, const Reader& read, const Block& weights) const {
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
        for (const auto& [pixel, products] : readers) {
          const Value x = read(row, first * dilation + pixel);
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
  bool in_place_ = false;
  Expr channels_per_task_ = kChannelsPerTask;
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
