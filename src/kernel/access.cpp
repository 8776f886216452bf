// The part of the builder that loads and stores. Where the lanes are not consecutive in memory, it
// uses what the offset reveals of their places, since a CPU's gathers and scatters are slow.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/cuda.h"
#include "kernel/builder.h"

namespace fw::kernel {
namespace {

// Each lane's distance from the first, if those are all constants.
std::optional<std::vector<int64_t>> distances_of(const std::vector<Expr>& offsets) {
  std::vector<int64_t> distances;
  for (const Expr offset : offsets) {
    const auto distance = (offset - offsets.front()).constant();
    if (!distance) return std::nullopt;
    distances.push_back(*distance);
  }
  return distances;
}

Value reversed(Value x) {
  std::vector<int> picks(x.lanes());
  std::iota(picks.rbegin(), picks.rend(), 0);
  return shuffle(x, x, std::move(picks));
}

}  // namespace

Value Builder::load(const Pointer& source, const Lanes& lanes) {
  if (!varies_by_lane(source.offset)) return emit(Op::Load, {source.dtype}, {address(source)});
  if (const auto offsets = irregular_offsets(source.offset, lanes)) {
    const Pointer first{source.base, source.dtype, offsets->front()};
    if (const auto distances = distances_of(*offsets)) {
      const auto [low, high] = std::ranges::minmax(*distances);
      if (high - low < kDensestStride * lanes.width) return load_and_shuffle(first, *distances);
    }
    Values elements;
    for (const Expr offset : *offsets) elements.push_back(load({first.base, first.dtype, offset}));
    return emit(Op::Join, {source.dtype, lanes.width}, elements);
  }
  // Every other element: two vectors that overlap by one reach no further than the last of them.
  if (const Pointer first = source + -2 * lanes.index(); !varies_by_lane(first.offset)) {
    std::vector<int> picks(lanes.width);
    for (int i = 0; i < lanes.width; ++i) picks[i] = (2 * i) + (2 * i >= lanes.width ? 1 : 0);
    const auto from = [&](int skipped) {
      const Lanes part{lanes.width, 2 * lanes.active - 1 - skipped};
      return load(first + (skipped + part.index()), part);
    };
    const Value low = from(0);
    return shuffle(low, from(lanes.width - 1), std::move(picks));
  }
  return access(Op::Load, {source.dtype, lanes.width}, {}, source, lanes);
}

// Covers the lanes' range with consecutive vectors, the last of which ends where the range does.
Value Builder::load_and_shuffle(const Pointer& first, const std::vector<int64_t>& distances) {
  const int width = static_cast<int>(distances.size());
  const auto [low, high] = std::ranges::minmax(distances);
  if (low == high) return load(first);
  const int length = std::min(width, static_cast<int>(std::bit_floor<uint64_t>(high - low + 1)));
  std::optional<Value> result;
  for (int64_t next = low; next <= high; next += length) {
    const int64_t start = std::min(next, high + 1 - length);
    std::vector<int> spread(width);
    std::vector<int> blend(width);
    for (int i = 0; i < width; ++i) {
      const bool is_here = next <= distances[i] && distances[i] < next + length;
      spread[i] = is_here ? static_cast<int>(distances[i] - start) : i % length;
      blend[i] = is_here ? width + i : i;
    }
    const Value vector = load_vector(first + start, length);
    const Value placed = shuffle(vector, vector, std::move(spread));
    result = result ? shuffle(*result, placed, std::move(blend)) : placed;
  }
  return result.value();
}

void Builder::store(const Pointer& destination, Value value, const Lanes& lanes) {
  const Instruction& base = kernel_.function.instructions[destination.base.id];
  if (base.op == Op::Buffer) kernel_.buffers[base.immediate].written = true;
  value = splat(value, lanes.width);
  if (const auto offsets = irregular_offsets(destination.offset, lanes)) {
    const auto at = [&](Expr offset) {
      return Pointer{destination.base, destination.dtype, offset};
    };
    if (!varies_by_lane(destination.offset + lanes.index())) {
      store_vector(at(offsets->back()), reversed(value));
      return;
    }
    for (int i = 0; i < lanes.width; ++i) store(at((*offsets)[i]), take_lanes(value, i, 1));
    return;
  }
  access(Op::Store, {}, {value}, destination, lanes);
}

void Builder::stream(const Pointer& destination, Value value, const Lanes& lanes, Value wanted) {
  constexpr int64_t kShortest = 32;
  constexpr int64_t kCacheLine = 64;
  const int64_t bytes = lanes.width * size_of(destination.dtype);
  const Pointer first = destination + -lanes.index();
  if (bytes < kShortest || mask(lanes) || varies_by_lane(first.offset)) {
    store(destination, value, lanes);
    return;
  }
  const Value place = address(first);
  const Value streams =
      wanted & emit(Op::IsAligned, {DType::Bool}, {place}, std::min(bytes, kCacheLine));
  when(streams, [&] { emit(Op::Stream, {}, {splat(value, lanes.width), place}); });
  when(~streams, [&] { store(destination, value, lanes); });
}

Value Builder::load_vector(const Pointer& source, int width) {
  const Lanes lanes{width};
  return load(source + lanes.index(), lanes);
}

void Builder::store_vector(const Pointer& destination, Value value) {
  const Lanes lanes{value.lanes()};
  store(destination + lanes.index(), value, lanes);
}

void Builder::prefetch(const Pointer& place) { emit(Op::Prefetch, {}, {address(place)}); }

bool Builder::is_aligned(const Pointer& place, int64_t bytes) const {
  if (!features_.starts_aligned) return false;
  const Instruction* base = &kernel_.function.instructions[place.base.id];
  if (base->op == Op::Buffer) {
    const int64_t unit = std::min<int64_t>(bytes, cuda::kAlignment);
    return features_.starts_aligned(kernel_.buffers[base->immediate].name) &&
           place.offset * size_of(place.dtype) % unit == 0;
  }
  while (base->op == Op::Advance) base = &kernel_.function.instructions[base->operands[0]];
  return base->op == Op::Scratch;  // see threads.h
}

std::optional<Value> Builder::mask(const Lanes& lanes) {
  if (lanes.width == 1 || sym::proves_le(lanes.width, lanes.active)) return std::nullopt;
  return lane_numbers(lanes.width) < convert(index(lanes.active), DType::I32);
}

// Each lane's offset, if they are all active, not consecutive, and independent of data.
std::optional<std::vector<Expr>> Builder::irregular_offsets(Expr offset, const Lanes& lanes) const {
  if (features_.fast_gathers || lanes.width == 1 || !varies_by_lane(offset - lanes.index()) ||
      !sym::proves_le(lanes.width, lanes.active)) {
    return std::nullopt;
  }
  std::vector<Expr> offsets;
  for (int i = 0; i < lanes.width; ++i) {
    offsets.push_back(sym::substitute(offset, {{lanes.index(), i}}));
    if (varies_by_lane(offsets.back())) return std::nullopt;
  }
  return offsets;
}

// Adds one address if the lanes are consecutive, and otherwise one for each; then the mask, if any.
Value Builder::access(Op op, Type type, Values operands, const Pointer& place, const Lanes& lanes) {
  const Pointer first = place + -lanes.index();
  const bool is_vector = lanes.width > 1 && !varies_by_lane(first.offset);
  operands.push_back(is_vector ? address(first) : splat(address(place), lanes.width));
  if (const auto active = mask(lanes)) operands.push_back(*active);
  const bool is_whole = is_vector && is_aligned(first, lanes.width * size_of(place.dtype));
  return emit(op, type, operands, is_whole ? 1 : 0);
}

}  // namespace fw::kernel
