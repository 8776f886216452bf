#include "graph/convolution.h"

#include <algorithm>
#include <span>
#include <utility>

namespace fw::graph {
namespace {

using sym::Expr;

// With no more filters in a group, a GEMM microkernel would have nothing to reuse.
constexpr int64_t kFewFilters = 2;
constexpr int64_t kFewestDepthwise = 8;
// The depthwise schedule packs the pixels between the taps too.
constexpr int64_t kWidestGap = 16;

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape spatial(const Shape& shape) { return {shape.begin() + kFirstSpatialAxis, shape.end()}; }

Value reshaped(Builder& b, Value x, const Shape& shape) {
  return b.type(x).shape == shape ? x : b.reshape(x, shape);
}

Value broadcast_to(Builder& b, Value x, const Shape& shape) {
  const Shape own = b.type(x).shape;
  x = reshaped(b, x, joined(Shape(shape.size() - own.size(), 1), own));
  return b.type(x).shape == shape ? x : b.broadcast(x, shape);
}

Value cast_to(Builder& b, Value x, DType dtype) {
  return b.type(x).dtype == dtype ? x : b.cast(x, dtype);
}

// Adds zeros at both ends of an axis. A negative width removes elements.
Value padded(Builder& b, Value x, size_t axis, Expr before, Expr after) {
  const Type type = b.type(x);
  const auto with_length = [&](Expr length) {
    Shape shape = type.shape;
    shape[axis] = length;
    return shape;
  };
  Shape starts(type.rank(), 0);
  starts[axis] = max(-before, 0);
  const Expr kept = type.shape[axis] - starts[axis] - max(-after, 0);
  if (kept != type.shape[axis])
    x = b.slice(x, starts, std::vector<int64_t>(type.rank(), 1), with_length(kept));

  std::vector<Value> pieces;
  const auto add_zeros = [&](Expr width) {
    if (width == 0) return;
    const Value zero = b.constant({type.dtype, {}}, std::vector<std::byte>(size_of(type.dtype)));
    pieces.push_back(broadcast_to(b, zero, with_length(width)));
  };
  add_zeros(max(before, 0));
  if (kept != 0) pieces.push_back(x);
  add_zeros(max(after, 0));
  if (pieces.size() > 1) return b.concat(std::move(pieces), static_cast<int64_t>(axis));
  return pieces.empty() ? x : pieces.front();
}

class Convolution {
 public:
  Convolution(Builder& builder, Value x, Value w, std::vector<Sliding> slidings, Shape extents)
      : b_(builder),
        x_(x),
        w_(w),
        slidings_(std::move(slidings)),
        extents_(std::move(extents)),
        images_(b_.type(x).shape.at(0)),
        groups_(b_.type(x).shape.at(1)),
        channels_(b_.type(x).shape.at(2)),
        filters_(b_.type(w).shape.at(1)),
        pixels_(spatial(b_.type(x).shape)),
        taps_(spatial(b_.type(w).shape)) {}

  [[nodiscard]] bool has_one_window() const {
    return taps_ == pixels_ && extents_ == Shape(extents_.size(), 1) &&
           std::ranges::all_of(slidings_,
                               [](const Sliding& s) { return s.dilation == 1 && s.padding == 0; });
  }

  [[nodiscard]] bool is_pointwise() const {
    return extents_ == pixels_ && taps_ == Shape(taps_.size(), 1) &&
           std::ranges::all_of(slidings_,
                               [](const Sliding& s) { return s.step == 1 && s.padding == 0; });
  }

  [[nodiscard]] bool has_few_filters() const {
    return filters_.constant().value_or(kFewFilters + 1) <= kFewFilters;
  }

  // [group, image, depth] @ [group, depth, filter]
  Value matmul_over_images() {
    const Expr depth = channels_ * sym::product(taps_);
    const Value rows = reshaped(b_, x_, {images_, groups_, depth});
    const Value filters = reshaped(b_, w_, {groups_, filters_, depth});
    const Value left = b_.permute(rows, {1, 0, 2});
    return as_result(b_.permute(b_.matmul(left, b_.permute(filters, {0, 2, 1})), {1, 0, 2}));
  }

  // [image, group, filter, channel] @ [image, group, channel, pixel]
  Value matmul_over_pixels() {
    const Value filters = broadcast_to(b_, reshaped(b_, w_, {groups_, filters_, channels_}),
                                       {images_, groups_, filters_, channels_});
    const Value pixels = reshaped(b_, x_, {images_, groups_, channels_, sym::product(extents_)});
    return as_result(b_.matmul(filters, pixels));
  }

  // The terms are [image, group, filter, channel, window..., tap...].
  Value sum_of_windows() {
    constexpr int64_t kChannelAxis = 3;
    const size_t rank = slidings_.size();
    const DType wide = compute_type(b_.type(x_).dtype);
    Value x = x_;
    for (size_t i = 0; i < rank; ++i) {
      const Expr end = slidings_[i].position(extents_[i] - 1, taps_[i] - 1) + 1;
      x = padded(b_, x, kFirstSpatialAxis + i, slidings_[i].padding, end - pixels_[i]);
    }
    x = cast_to(b_, x, wide);
    x = b_.reshape(x, joined({images_, groups_, 1, channels_}, spatial(b_.type(x).shape)));
    std::vector<int64_t> summed{kChannelAxis};
    for (size_t i = 0; i < rank; ++i) {
      const auto axis = static_cast<int64_t>(kChannelAxis + 1 + i);
      x = b_.windows(x, axis, taps_[i], slidings_[i].step, slidings_[i].dilation);
      summed.push_back(axis + std::ssize(slidings_));
    }
    const Value w =
        b_.reshape(cast_to(b_, w_, wide),
                   joined(joined({groups_, filters_, channels_}, Shape(rank, 1)), taps_));
    Shape terms = b_.type(x).shape;
    terms[2] = filters_;
    const Value products =
        b_.elementwise(Op::Mul, {broadcast_to(b_, x, terms), broadcast_to(b_, w, terms)});
    return as_result(b_.reduce(Op::Sum, products, std::move(summed)));
  }

 private:
  Value as_result(Value y) {
    return reshaped(b_, y, joined({images_, groups_, filters_}, extents_));
  }

  Builder& b_;
  Value x_;
  Value w_;
  std::vector<Sliding> slidings_;
  Shape extents_;
  Expr images_;
  Expr groups_;
  Expr channels_;
  Expr filters_;
  Shape pixels_;
  Shape taps_;
};

}  // namespace

bool is_depthwise(const Shape& filters, const std::vector<Sliding>& slidings) {
  const auto is_dense = [](const Sliding& s) {
    return s.step.constant() && s.dilation.constant() &&
           sym::proves_le(sym::max(s.step, s.dilation), kWidestGap);
  };
  return !sym::proves_lt(filters[0], kFewestDepthwise) && filters[1] == 1 && filters[2] == 1 &&
         slidings.size() <= 2 && std::ranges::all_of(slidings, is_dense) &&
         filters.back().constant() && sym::proves_lt(0, sym::product(spatial(filters)));
}

Value add_convolution(Builder& builder, Value x, Value w, const std::vector<Sliding>& slidings,
                      const Shape& extents, bool may_flatten_images) {
  Convolution convolution(builder, x, w, slidings, extents);
  if (may_flatten_images && convolution.has_one_window()) return convolution.matmul_over_images();
  if (convolution.is_pointwise()) return convolution.matmul_over_pixels();
  const bool is_direct =
      is_depthwise(builder.type(w).shape, slidings) && builder.has_kernel(Op::Convolve);
  if (convolution.has_few_filters() && !is_direct) return convolution.sum_of_windows();
  return builder.convolve(x, w, slidings, extents);
}

Value add_filter_gradient(Builder& builder, Value x, Value gradient,
                          const std::vector<Sliding>& slidings, const Shape& taps) {
  Builder& b = builder;
  const Shape input = b.type(x).shape;
  const Shape output = b.type(gradient).shape;
  const auto rank = std::ssize(slidings);
  const Value by_filter = b.move_axis(gradient, 0, 2);  // [group, filter, image, pixel...]

  // As a convolution with images for channels, and with the steps and dilations swapped.
  std::vector<Sliding> swapped = slidings;
  for (Sliding& sliding : swapped) std::swap(sliding.step, sliding.dilation);
  if (output[2].constant().value_or(kFewFilters + 1) <= kFewFilters) {
    const Value by_channel = b.move_axis(b.move_axis(x, 2, 0), 1, 2);
    return b.move_axis(Convolution(b, by_channel, by_filter, swapped, taps).sum_of_windows(), 0, 2);
  }

  // [group, image, pixel..., channel], so that each window is made of long runs.
  x = b.keep(b.move_axis(b.move_axis(x, 1, 0), 2, 2 + rank));
  const Shape pixels = spatial(output);
  for (int64_t i = rank; i-- > 0;) {
    const Expr end = slidings[i].position(pixels[i] - 1, taps[i] - 1) + 1;
    x = padded(b, x, 2 + i, slidings[i].padding, end - spatial(input)[i]);
  }
  for (int64_t i = 0; i < rank; ++i)
    x = b.windows(x, 2 + i, taps[i], slidings[i].step, slidings[i].dilation);
  const Expr depth = output[0] * sym::product(pixels);
  const Value windows = b.reshape(b.move_axis(x, 2 + rank, 2 + (2 * rank)),
                                  {input[1], depth, sym::product(taps) * input[2]});
  const Value rows = b.reshape(b.keep(by_filter), {output[1], output[2], depth});
  const Shape result = joined(joined({output[1], output[2]}, taps), {input[2]});
  return b.move_axis(b.reshape(b.matmul(rows, windows), result), 2 + rank, 2);
}

}  // namespace fw::graph
