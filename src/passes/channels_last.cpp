#include "passes/channels_last.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "graph/winograd.h"
#include "passes/frozen.h"
#include "passes/inspect.h"
#include "passes/pack_weights.h"
#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::kFirstSpatialAxis;
using graph::Node;
using graph::Op;
using graph::Shape;
using graph::Sliding;
using graph::Value;
using graph::Winograd;
using sym::Expr;

// A cost model in multiply-adds. A saved file's targets share its weights, so it is the same for
// all CPUs.
constexpr double kCostOfFetchingWeight = 24;
constexpr double kCostOfTransformingElement = 20;
constexpr double kCostOfPackingPixel = 16;
constexpr double kCostOfPackingWeight = 64;
// The transformed filters are larger and the results less exact, so a small gain is not worth it.
constexpr double kLeastGain = 1.25;
constexpr int64_t kHalvesInVector = 32;
// These stand in for dynamic sizes.
constexpr int64_t kTypicalImages = 2;
constexpr int64_t kTypicalExtent = 28;

// [n, 1, c, ...] to [n, ..., c].
Value to_channels_last(Rewriter& out, Value x) {
  Shape shape = out.type(x).shape;
  shape.erase(shape.begin() + 1);
  return out.move_axis(out.reshape(x, shape), 1, std::ssize(shape) - 1);
}

// The inverse, from any shape that has the elements in that order.
Value from_channels_last(Rewriter& out, Value x, const Shape& wanted) {
  Shape shape = wanted;
  shape.erase(shape.begin() + 1);
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return out.reshape(out.move_axis(out.reshape(x, shape), std::ssize(shape) - 1, 1), wanted);
}

Value pad(Rewriter& out, Value x, int64_t axis, Expr before, Expr after) {
  const auto zeros = [&](Expr length) {
    graph::Type type = out.type(x);
    type.shape[axis] = length;
    return splat(out, graph::Scalar::from_bits(type.dtype, 0), type.shape);
  };
  return before == 0 && after == 0 ? x : out.concat({zeros(before), x, zeros(after)}, axis);
}

// Each line is padded as a whole, which puts the channels innermost wherever they were.
Value pad_images(Rewriter& out, Value x, const std::vector<Sliding>& slidings, const Shape& after) {
  Shape shape = out.type(x).shape;
  Shape lines(shape.begin(), shape.end() - 1);
  lines.back() = lines.back() * shape.back();
  const Value flat = out.reshape(x, lines);
  Value padded = flat;
  for (size_t axis = slidings.size(); axis > 0; --axis) {
    const Expr before = slidings[axis - 1].padding;
    const Expr unit = axis == slidings.size() ? shape.back() : 1;
    padded = pad(out, padded, static_cast<int64_t>(axis), before * unit, after[axis - 1] * unit);
    shape[axis] = shape[axis] + before + after[axis - 1];
  }
  return padded == flat ? x : out.reshape(padded, shape);
}

class Convolution {
 public:
  Convolution(Rewriter& out, const Node& node, bool is_frozen, bool needs_planes)
      : out_(out),
        node_(node),
        is_frozen_(is_frozen),
        needs_planes_(needs_planes),
        slidings_(slidings_of(node.attributes)),
        input_(out.type(node.operands[0]).shape),
        weight_(out.type(node.operands[1]).shape),
        taps_(weight_.begin() + kFirstSpatialAxis, weight_.end()),
        extents_(node.type.shape.begin() + kFirstSpatialAxis, node.type.shape.end()) {}

  [[nodiscard]] bool suits() const {
    const bool repays_packing =
        sym::proves_le(kPackedWidth, channels()) && tiles(1) >= 4 * kCostOfPackingWeight;
    return weight_[0] == 1 && sym::proves_le(kPackedWidth, filters()) && filters().constant() &&
           channels().constant() && (is_frozen_ || repays_packing) && padding_after();
  }

  // The Winograd form of least cost, or null if an im2col GEMM is about as fast.
  [[nodiscard]] const Winograd* best_winograd() const {
    const auto is_dense = [](const Sliding& s) { return s.step == 1 && s.dilation == 1; };
    if (node_.type.dtype != DType::F32 || taps_ != Shape(2, Winograd::kTaps) ||
        !std::ranges::all_of(slidings_, is_dense)) {
      return nullptr;
    }
    const auto c = static_cast<double>(channels().constant().value());
    const auto f = static_cast<double>(sym::round_up(filters(), kPackedWidth).constant().value());
    const auto multiplying = [&](double rows) {
      return c * f *
             (std::max(rows, kCostOfFetchingWeight) + (is_frozen_ ? 0 : kCostOfPackingWeight));
    };

    const Winograd* best = nullptr;
    const double im2col = is_frozen_ ? 0 : tiles(1) * c * kCostOfPackingPixel;
    double least =
        Winograd::kTaps * Winograd::kTaps * (multiplying(tiles(1)) + im2col) / kLeastGain;
    for (const Winograd& each : graph::winograds()) {
      // Only the smallest tile is as exact as a direct sum, so the others need the user's `freeze`.
      if (!is_frozen_ && &each != &graph::winograds().front()) break;
      const double rows = tiles(each.side);
      const double cost =
          each.places() * (multiplying(rows) + (rows * (c + f) * kCostOfTransformingElement));
      if (cost < least) best = &each;
      least = std::min(least, cost);
    }
    return best;
  }

  [[nodiscard]] Value as_matmul() const {
    Value x = padded_input();
    for (int64_t i = 0; i < std::ssize(taps_); ++i)
      x = out_.windows(x, i + 1, taps_[i], slidings_[i].step, slidings_[i].dilation);
    x = out_.move_axis(x, std::ssize(taps_) + 1, (2 * std::ssize(taps_)) + 1);
    const Expr depth = sym::product(taps_) * channels();
    Value pixels = out_.reshape(x, {input_[0] * sym::product(extents_), depth});
    // 16-bit pixels are converted or paired in whole vectors, which must not span two lines.
    if (size_of(node_.type.dtype) == 2 && taps_.back() * channels() % kHalvesInVector != 0)
      pixels = out_.keep(pixels);
    const Value y =
        out_.matmul(pixels, is_frozen_ ? out_.reshape(filters_last(), {depth, filters()})
                                       : unpadded(packed_filters()));
    return from_channels_last(out_, y, node_.type.shape);
  }

  [[nodiscard]] Value as_winograd(const Winograd& winograd) const {
    const auto [transformed, plain] =
        is_frozen_ ? transform_ahead(winograd) : transform_each_call(winograd);
    const Value y = out_.winograd(padded_input(), transformed, plain, winograd.side);
    return from_channels_last(out_, y, node_.type.shape);
  }

 private:
  struct Filters {
    Value transformed;
    Value plain;
  };

  [[nodiscard]] Filters transform_ahead(const Winograd& winograd) const {
    const Value w = out_.reshape(filters_last(), {sym::product(taps_), channels() * filters()});
    const Value exact = out_.matmul(filter_transform(winograd), out_.cast(w, DType::F64));
    const Value transformed = out_.reshape(out_.cast(exact, node_.type.dtype),
                                           {winograd.places() * channels(), filters()});
    return {out_.keep(transformed),
            out_.keep(out_.reshape(w, {sym::product(taps_) * channels(), filters()}))};
  }

  // Panel by panel, so that the result is packed as well.
  [[nodiscard]] Filters transform_each_call(const Winograd& winograd) const {
    const Expr panels = sym::ceil_div(filters(), kPackedWidth);
    const Expr taps = sym::product(taps_);
    const Value packed = packed_filters();
    const Value factors = out_.reshape(out_.cast(filter_transform(winograd), node_.type.dtype),
                                       {1, winograd.places(), taps});
    const Value transformed =
        out_.matmul(out_.broadcast(factors, {panels, winograd.places(), taps}),
                    out_.reshape(packed, {panels, taps, channels() * kPackedWidth}));
    return {
        unpadded(out_.reshape(transformed, {panels, winograd.places() * channels(), kPackedWidth})),
        unpadded(packed)};
  }

  [[nodiscard]] Value packed_filters() const {
    const Expr panels = sym::ceil_div(filters(), kPackedWidth);
    const Expr taps = sym::product(taps_);
    const Value whole = pad(out_, node_.operands[1], 1, 0, panels * kPackedWidth - filters());
    const Value w = out_.reshape(whole, {panels, kPackedWidth, channels(), taps});
    return out_.reshape(out_.keep(out_.permute(w, {0, 3, 2, 1})),
                        {panels, taps * channels(), kPackedWidth});
  }

  // The matrix [depth, filters] that the panels hold.
  [[nodiscard]] Value unpadded(Value panels) const {
    const Value matrix = view_of_panels(out_, panels);
    return out_.slice(matrix, {0, 0}, {1, 1}, {out_.type(matrix).shape[0], filters()});
  }

  // The zeros after each axis with which exactly the result's windows fit. Null if there are none
  // that do for all sizes.
  [[nodiscard]] std::optional<Shape> padding_after() const {
    Shape all;
    for (size_t i = 0; i < slidings_.size(); ++i) {
      const auto [step, dilation, padding] = slidings_[i];
      if (!step.constant() || !dilation.constant() || padding.constant().value_or(-1) < 0)
        return std::nullopt;
      const Expr span = (taps_[i] - 1) * dilation;
      const Expr room = input_[kFirstSpatialAxis + i] + padding - span;
      const auto fits = [&](Expr after) { return extents_[i] == (room + after - 1) / step + 1; };
      Expr after = fits(padding) ? padding : 0;
      while (!fits(after) && sym::proves_lt(after, span)) after = after + 1;
      if (!fits(after)) return std::nullopt;
      all.push_back(after);
    }
    return all;
  }

  [[nodiscard]] double tiles(int side) const {
    int64_t count = input_[0].constant().value_or(kTypicalImages);
    for (const Expr n : extents_)
      count *= (n.constant().value_or(kTypicalExtent) + side - 1) / side;
    return static_cast<double>(count);
  }

  [[nodiscard]] Expr filters() const { return weight_[1]; }
  [[nodiscard]] Expr channels() const { return weight_[2]; }

  [[nodiscard]] Value padded_input() const {
    const Value x = to_channels_last(out_, node_.operands[0]);
    return pad_images(out_, needs_planes_ ? out_.keep(x) : x, slidings_, padding_after().value());
  }

  // [taps, channels, filters]
  [[nodiscard]] Value filters_last() const {
    const Value w = out_.reshape(node_.operands[1], {filters(), channels(), sym::product(taps_)});
    return out_.permute(w, {2, 1, 0});
  }

  // G g G' as one matrix, for a filter that is spelled out as a column.
  [[nodiscard]] Value filter_transform(const Winograd& winograd) const {
    std::vector<double> elements;
    for (const auto& down : winograd.filter) {
      for (const auto& across : winograd.filter) {
        for (const double a : down) {
          for (const double b : across) elements.push_back(a * b);
        }
      }
    }
    const auto bytes = std::as_bytes(std::span(elements));
    return out_.constant({DType::F64, {winograd.places(), sym::product(taps_)}},
                         {bytes.begin(), bytes.end()});
  }

  Rewriter& out_;
  const Node& node_;
  bool is_frozen_;
  bool needs_planes_;  // its neighbours do, so a kernel of its own transposes on either side
  std::vector<Sliding> slidings_;
  Shape input_;
  Shape weight_;
  Shape taps_;
  Shape extents_;
};

bool has_channels_last_input(const Graph& graph) {
  return std::ranges::any_of(graph.inputs, [&](Value input) {
    const Node& node = graph[input];
    return node.type.rank() > 3 && node.attributes.strides[1] == 1 && node.type.shape[1] != 1 &&
           node.attributes.strides.back() != 1;
  });
}

// The values that reach a norm's statistics with no contraction in between. In training, its kernel
// also reads and writes saved tensors in the user's layout, and cannot transpose among them.
std::vector<bool> find_normalized(const Graph& graph) {
  std::vector<bool> found(graph.nodes.size());
  for (Value value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    const bool passes_on = is_elementwise(node.op) || node.op == Op::Reshape;
    const bool is_statistic = node.op == Op::Sum && node.attributes.axes.size() > 1;
    for (const Value operand : node.operands)
      found[operand] = found[operand] || is_statistic || (passes_on && found[value]);
  }
  return found;
}

// A convolution with one tap is imported as [n, 1, filters, channels] by [n, 1, channels, pixels].
// Returns its filters, if they are the same for every image.
std::optional<Value> pointwise_filters(const Graph& graph, const Node& node) {
  if (node.op != Op::Matmul || node.type.rank() != kFirstSpatialAxis + 1) return std::nullopt;
  Value w = node.operands[0];
  const Shape& shape = graph[w].type.shape;
  if (graph[w].op == Op::Broadcast) w = graph[w].operands[0];
  const bool suits = shape[1] == 1 && graph[w].type.shape == Shape{1, 1, shape[2], shape[3]} &&
                     sym::proves_le(kPackedWidth, shape[2]);
  return suits ? std::optional(w) : std::nullopt;
}

Value pointwise_as_matmul(Rewriter& out, const Node& node, Value filters) {
  const Shape& shape = node.type.shape;
  const Expr channels = out.type(filters).shape.back();
  const Value pixels =
      out.reshape(to_channels_last(out, node.operands[1]), {shape[0] * shape[3], channels});
  const Value w = out.permute(out.reshape(filters, {shape[2], channels}), {1, 0});
  return from_channels_last(out, out.matmul(pixels, w), shape);
}

}  // namespace

void channels_last(Graph& graph, Journal& journal) {
  const auto is_convolution = [](const Node& node) { return node.op == Op::Convolve; };
  if (!has_frozen_inputs(graph) && std::ranges::none_of(graph.nodes, is_convolution)) return;
  const Frozen frozen(graph);
  const bool has_planes = !has_channels_last_input(graph);
  const std::vector<bool> is_normalized = find_normalized(graph);
  Rewriter out(graph);
  out.run([&](Value original, const Node& node) -> std::optional<Value> {
    if (!is_packable(node.type.dtype)) return std::nullopt;
    const Node& source = out.source()[original];
    if (const auto w = pointwise_filters(out.source(), source); w && frozen.is_weight(*w)) {
      journal.note(kChannelsLast, node);
      return pointwise_as_matmul(out, node, out.copy_of(*w));
    }
    if (!is_convolution(node)) return std::nullopt;
    const bool is_frozen = frozen.is_weight(source.operands[1]);
    // Packing a dequantized weight would keep it expanded.
    if (!is_frozen && frozen.is_derived(source.operands[1])) return std::nullopt;
    const bool needs_planes = !is_frozen && has_planes && is_normalized[original];
    const Convolution convolution(out, node, is_frozen, needs_planes);
    if (!convolution.suits()) return std::nullopt;
    const Winograd* winograd = journal.allows(kWinograd) ? convolution.best_winograd() : nullptr;
    if (needs_planes && winograd == nullptr) return std::nullopt;
    journal.note(winograd != nullptr ? kWinograd : kChannelsLast, node);
    const Value y =
        winograd != nullptr ? convolution.as_winograd(*winograd) : convolution.as_matmul();
    return needs_planes ? out.keep(y) : y;
  });
}

}  // namespace fw::passes
