#include "random_graphs.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string>

#include "graph/builder.h"
#include "graph/text.h"
#include "samples.h"

namespace fw::test {
namespace {

using graph::Op;
using graph::Shape;
using graph::Value;
using sym::Expr;

constexpr int kDefaultCount = 100;
constexpr int64_t kMostElements = 20000;

interp::Symbols sizes(int64_t n, int64_t m) { return {{sym::size("n"), n}, {sym::size("m"), m}}; }

// Integer graphs wrap, and so are exact. Float graphs are in f64, and use no op with a jump.
class Generator {
 public:
  explicit Generator(uint64_t seed)
      : random_(seed), dtype_(seed % 2 == 0 ? DType::I32 : DType::F64) {
    graph_.size_inputs = {sym::size("n"), sym::size("m")};
    Shape shape(1 + below(3));
    std::ranges::generate(shape, [&] { return extent(); });
    values_.push_back(input(shape));

    for (size_t steps = 3 + below(14); steps > 0; --steps) {
      const Value value = step(recent());
      if (sym::evaluate(b_.type(value).elements(), sizes(19, 9)) <= kMostElements) {
        values_.push_back(value);
      }
    }
    for (const Value value : values_) {
      if (value == values_.back() || below(6) == 0) {
        graph_.outputs.push_back({value, strides(shape_of(value))});
      }
    }
  }

  [[nodiscard]] const graph::Graph& graph() const { return graph_; }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  Value recent() {
    return values_[values_.size() - 1 - below(std::min<size_t>(values_.size(), 3))];
  }
  [[nodiscard]] Shape shape_of(Value x) const { return b_.type(x).shape; }

  Expr extent() {
    const Shape choices = {
        1, 2, 3, 4, 8, 12, 16, 50, sym::size("n"), sym::size("n"), sym::size("m")};
    return choices[below(choices.size())];
  }

  std::vector<int64_t> permutation(size_t rank) {
    std::vector<int64_t> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (size_t i = rank; i > 1; --i) std::swap(axes[i - 1], axes[below(i)]);
    return axes;
  }

  graph::Strides strides(const Shape& shape) {
    if (below(3) != 0) return graph::contiguous_strides(shape);
    graph::Strides result(shape.size());
    Expr stride = 1;
    for (const int64_t axis : permutation(shape.size())) {
      result[axis] = stride;
      stride = stride * shape[axis];
    }
    return result;
  }

  Value input(const Shape& shape) { return b_.input({dtype_, shape}, strides(shape)); }

  Value step(Value x) {
    if (shape_of(x).empty()) return b_.reshape(x, {1, 1});
    const size_t axis = below(shape_of(x).size());
    switch (below(14)) {
      case 0: return costly(x);
      case 1: return b_.permute(x, permutation(shape_of(x).size()));
      case 2:
      case 3: return reshape(x, axis);
      case 4: return slice(x, axis);
      case 5: return reduce(x, axis, false);
      case 6:
      case 7:
        return b_.elementwise(Op::Sub, {x, reduce(below(2) == 0 ? costly(x) : x, axis, true)});
      case 8: return below(2) == 0 ? matmul(x) : attention(x);
      case 9: return matmul(x);
      case 10: return below(2) == 0 ? gather(x, axis) : concat(x, axis);
      default: return b_.elementwise(below(2) == 0 ? Op::Add : Op::Max, {x, like(shape_of(x))});
    }
  }

  Value costly(Value x) {
    if (is_float(dtype_)) return b_.elementwise(Op::Tanh, {x});
    for (int i = 0; i < 3; ++i) x = b_.elementwise(Op::Xor, {b_.elementwise(Op::Mul, {x, x}), x});
    return x;
  }

  // An earlier value if one has the shape, or a view of one with as many elements, or a new one.
  Value like(const Shape& shape) {
    const Value other = values_[below(values_.size())];
    if (b_.type(other).elements() == sym::product(shape)) return b_.reshape(other, shape);
    Shape small = shape;
    for (Expr& size : small) size = below(3) == 0 ? 1 : size;
    const Value source = input(small);
    return b_.broadcast(below(2) == 0 ? costly(source) : source, shape);
  }

  Value reshape(Value x, size_t axis) {
    Shape shape = shape_of(x);
    const auto at = shape.begin() + static_cast<ptrdiff_t>(axis);
    const Expr factor = extent();
    if (*at % factor == 0 && shape.size() < 5) {
      *at = *at / factor;
      shape.insert(at + static_cast<ptrdiff_t>(below(2)), factor);
    } else if (axis > 0) {
      shape[axis - 1] = shape[axis - 1] * *at;
      shape.erase(at);
    } else {
      std::ranges::reverse(shape);
    }
    return b_.reshape(x, shape);
  }

  Value slice(Value x, size_t axis) {
    Shape shape = shape_of(x);
    Shape starts(shape.size());
    std::vector<int64_t> steps(shape.size(), 1);
    if (below(3) == 0) {
      starts[axis] = shape[axis] - 1;
      steps[axis] = -1;
    } else {
      starts[axis] = sym::min(shape[axis], static_cast<int64_t>(below(3)));
      steps[axis] = 1 + static_cast<int64_t>(below(2));
      shape[axis] = sym::ceil_div(shape[axis] - starts[axis], steps[axis]);
    }
    return b_.slice(x, starts, steps, shape);
  }

  Value reduce(Value x, size_t axis, bool spread) {
    Shape kept = shape_of(x);
    std::vector<int64_t> axes;
    for (size_t i = 0; i < kept.size(); ++i) {
      if (i != axis && below(4) != 0) continue;
      axes.push_back(static_cast<int64_t>(i));
      kept[i] = 1;
    }
    const bool sums = is_float(dtype_) || below(2) == 0;
    const Value result = b_.reduce(sums ? Op::Sum : Op::ReduceMax, x, axes);
    return spread ? b_.broadcast(b_.reshape(result, kept), shape_of(x)) : result;
  }

  Value matmul(Value x) {
    Shape shape = shape_of(x);
    if (shape.size() < 2) return x;
    Expr& rows = shape[shape.size() - 2];
    if (below(2) == 0) {
      rows = std::exchange(shape.back(), extent());
      return b_.matmul(x, like(shape));
    }
    shape.back() = std::exchange(rows, extent());
    return b_.matmul(like(shape), x);
  }

  Value attention(Value x) {
    if (!is_float(dtype_) || shape_of(x).size() < 2) return x;
    Shape keys = shape_of(x);
    Shape scores = keys;
    scores.back() = keys[keys.size() - 2] = extent();
    const auto bias = below(2) == 0 ? std::optional(costly(like(scores))) : std::nullopt;
    const Value k = costly(like(keys));
    const std::vector<Value> masks = bias ? std::vector{*bias} : std::vector<Value>();
    return b_.attention(costly(x), k, like(keys), input({}), masks, below(2) == 0, false);
  }

  // Takes every index in reverse along the axis, twice.
  Value gather(Value x, size_t axis) {
    Shape shape = shape_of(x);
    const Value forward = b_.iota(shape[axis]);
    const Value backward = b_.elementwise(Op::Not, {forward});
    Shape line(shape.size(), 1);
    line[axis] = shape[axis] = shape[axis] * 2;
    const Value indices = b_.broadcast(b_.reshape(b_.concat({backward, backward}, 0), line), shape);
    std::vector<int64_t> axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    axes[axis] = graph::kIndexed;
    return b_.gather(x, {indices}, axes, true, Failure::Index);
  }

  Value concat(Value x, size_t axis) {
    Shape shape = shape_of(x);
    if (below(2) == 0) shape[axis] = extent();
    return b_.concat({like(shape), x}, static_cast<int64_t>(axis));
  }

  std::mt19937_64 random_;
  DType dtype_;
  graph::Graph graph_;
  graph::Builder b_{graph_};
  std::vector<Value> values_;
};

}  // namespace

std::vector<KernelCase> random_cases() {
  const char* wanted = std::getenv("FUSEWRIGHT_RANDOM_GRAPHS");
  const int count = wanted != nullptr ? std::stoi(wanted) : kDefaultCount;
  const Filler fill = [](size_t input, DType dtype, interp::Shape shape) {
    const double limit = is_float(dtype) ? 1 : 100;
    return random_tensor(dtype, std::move(shape), -limit, limit, input);
  };
  std::vector<KernelCase> cases;
  cases.reserve(count);
  for (int seed = 0; seed < count; ++seed) {
    cases.push_back({.name = "seed_" + std::to_string(seed),
                     .graph = graph::print(Generator(seed).graph()),
                     .trials = {{sizes(19, 9), fill}, {sizes(1, 8), fill}, {sizes(5, 0), fill}},
                     .one_target = seed % 10 != 1});
  }
  return cases;
}

}  // namespace fw::test
