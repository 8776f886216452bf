// A matmul by a weight of packed codes (graph/packed_codes.h), in integers.
//
// One launch quantizes the rows, for all the matmuls that read them. It writes a *record* for each
// group of each row, in the order in which the tiles read them: the codes, their step, and the step
// times their sum. In the next launch, a task takes a strip of the weight and a segment of the rows
// (segments.h):
//
//   for each panel, and each block of the depth:    unpack the codes to bytes, which stay in L1
//     for each tile of the rows, and each group:    dot products, scaled into float32 sums
//   the epilogue
//
// Rows that are too few for a tile go alone, and unpack in registers instead. Both add the groups
// up in the same order, so a row's result does not depend on how many rows there are.
#include <algorithm>
#include <functional>
#include <iterator>
#include <limits>
#include <utility>

#include "base/format.h"
#include "graph/packed_codes.h"
#include "kernel/dots.h"
#include "lower/cpu/block.h"
#include "lower/cpu/job.h"
#include "lower/cpu/segments.h"
#include "lower/hadamard.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

using enum DType;
using graph::kPackedWidth;
using graph::kQuadsPerChunk;

constexpr int64_t kStripWidth = 64;
// Half of the tile of AVX2. On Zen 3, a row alone costs about as much as two in a tile.
constexpr int kMostRowsAlone = 2;
constexpr int kLargestDigit = 8;  // of an input code that is written as 16 * high + low

// On Zen 3, one row reads a single stream of 16 columns 4 to 8% faster than two.
target::Tile tile_for(const target::Target& target, Expr rows) {
  const int vectors = std::max(2, kPackedWidth / target.lanes(F32));
  return {rows == 1 ? 1 : target.vector_registers / 2 / vectors, vectors};
}

class PackedMatmul {
 public:
  PackedMatmul(Job& job, Expr rows)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        experts_(expert_axis()),
        rows_{job.group.axes[0].index, rows},
        columns_(job.group.axes[1]),
        depth_(fusion::make_axis("depth", shape_of(0).back())),
        words_(fusion::make_axis("word", shape_of(graph::kCodeWords).end()[-2])),
        groups_(fusion::make_axis("group", shape_of(graph::kGroupScales).end()[-2])),
        x_(job.matrix_operand(0, rows_, depth_)),
        codes_(of_weight(graph::kCodeWords, words_)),
        scale_(of_weight(graph::kGroupScales, groups_)),
        offset_(of_weight(graph::kGroupOffsets, groups_)),
        anchor_(job.scalars.element(job.group.anchor.value(), {})),
        bits_(ratio(words_.extent * graph::kStepsPerCodeChunk, depth_.extent)),
        quads_(ratio(depth_.extent, groups_.extent) / 4),
        digits_(bits_ == 8 && sums_in_halves() ? 2 : 1),
        width_(job.target.lanes(F32)),
        tile_(tile_for(job.target, rows)),
        segments_(job, rows_, tile_.rows, experts_) {}

  void schedule() {
    add_records_launch();
    const Span all_columns = Span::whole(columns_);
    const auto emit = [&](Emitter& kb) {
      segments_.for_tasks(kb, all_columns.pieces(kStripWidth), [&](Segment segment, Expr strip) {
        emit_product(kb, std::move(segment), all_columns.piece(strip, kStripWidth));
      });
    };
    job_.add_launch(emit, fmt::format("{}-bit groups", bits_));
  }

 private:
  // A panel's values for one *unit* of the depth, which is whole groups and whole chunks.
  struct Weights {
    std::function<Value(int quad, int vector)> quad;
    std::function<Value(int group, int vector)> scale;
    std::function<Value(int group, int vector)> offset;
  };

  struct TileRows {
    Expr tile;
    Expr first;
    int count = 0;
  };

  static int ratio(Expr a, Expr b) { return static_cast<int>((a / b).constant().value()); }
  [[nodiscard]] const graph::Shape& shape_of(size_t operand) const {
    return job_.graph[node_.operands[operand]].type.shape;
  }
  [[nodiscard]] std::optional<Axis> expert_axis() const {
    if (!graph::has_experts(node_.operands.size())) return std::nullopt;
    return fusion::make_axis("expert", shape_of(graph::kCodeWords)[0]);
  }
  ScalarId of_weight(size_t operand, const Axis& lines) {
    fusion::Index index = {lines.index, columns_.index};
    if (experts_) index.insert(index.begin(), experts_->index);
    return job_.scalars.element(node_.operands[operand], index);
  }
  [[nodiscard]] target::IntegerDot integer_dot() const {
    return job_.target.instructions.integer_dot;
  }
  [[nodiscard]] bool sums_in_halves() const {
    using enum target::IntegerDot;
    return integer_dot() != MixedBytes && integer_dot() != Bytes;
  }
  [[nodiscard]] int step_word() const { return digits_ * quads_; }
  [[nodiscard]] int record_words() const { return step_word() + 2; }
  [[nodiscard]] int quads_per_unit() const { return std::max(quads_, kQuadsPerChunk); }
  [[nodiscard]] int groups_per_unit() const { return quads_per_unit() / quads_; }
  [[nodiscard]] int words_per_unit() const { return quads_per_unit() / kQuadsPerChunk * bits_; }
  [[nodiscard]] Span units() const { return Span::whole({0, groups_.extent / groups_per_unit()}); }
  [[nodiscard]] int panel_width() const { return tile_.vectors * width_; }

  // How many of a segment's rows are in tiles, those that pad the last tile included.
  [[nodiscard]] Expr tiled_rows(const Segment& segment) const {
    if (tile_.rows == 1) return 0;
    return sym::round_up(segment.rows - std::min(kMostRowsAlone, tile_.rows - 1), tile_.rows);
  }
  [[nodiscard]] Expr padded_rows(const Segment& segment) const {
    return sym::max(segment.rows, tiled_rows(segment));
  }

  Pointer record(Emitter& kb, Expr tile, Expr group, Expr row) const {
    return kb.buffer(records_, I32) +
           ((tile * groups_.extent + group) * tile_.rows + row) * record_words();
  }

  void add_records_launch() {
    std::string layout =
        fmt::format("records {} {} {} {}", tile_.rows, quads_, digits_, node_.attributes.number);
    if (experts_)
      layout += fmt::format(" by {} of {}", node_.operands[graph::kRowExperts], experts_->extent);
    const auto emit = [&](Emitter& kb, fusion::BufferId records) {
      records_ = records;
      segments_.for_tasks(
          kb, segments_.capacity() / tile_.rows,
          [&](const Segment& segment, Expr tile) { emit_records(kb, segment, tile); });
    };
    const Expr words = segments_.tiles() * groups_.extent * tile_.rows * record_words();
    records_ = job_.pack_operand(0, layout, I32, words, emit);
  }

  // The last row repeats to fill its tile.
  void emit_records(Emitter& kb, const Segment& segment, Expr tile) const {
    const Expr first = tile * tile_.rows;
    const Lanes lanes{4 * quads_};
    kb.loop(sym::min(padded_rows(segment) - first, tile_.rows), [&](Expr i) {
      const Expr source = segments_.row(kb, segment, sym::min(first + i, segment.rows - 1));
      Point row = Point().with(rows_.index, source);
      kb.hoist({x_}, row, {depth_.index});
      kb.loop(groups_.extent, [&](Expr group) {
        Point steps = row.along(depth_.index, group * lanes.width, lanes);
        const Value x = splat(kb.value(x_, steps), lanes.width);
        quantize(kb, node_.attributes.number == 1 ? walsh_hadamard(kb, x, lanes.width) : x,
                 record(kb, segment.first_tile + tile, group, i));
      });
    });
  }

  void quantize(Emitter& kb, Value x, const Pointer& record) const {
    // By their bits, NaN is the largest magnitude. Adding the difference turns infinity into NaN.
    const auto larger = [](Value a, Value b) { return select(a < b, b, a); };
    const Value peak = bitcast(fold_lanes(bitcast(abs(x), I32), larger), F32);
    const Value least = kb.constant(F32, std::numeric_limits<float>::min());
    const Value step = larger(peak / graph::kLargestInputCode, least) + (peak - peak);
    const Value codes = convert(rounded(x / step), I32);
    const Value total = fold_lanes(codes, [](Value a, Value b) { return a + b; });
    const auto store_digits = [&](int word, Value digits) {
      kb.store_vector(record + word,
                      kb.emit(kernel::Op::Bitcast, {I32, quads_}, {convert(digits, I8)}));
    };
    const Value high = (codes + kLargestDigit) >> 4;
    store_digits(0, digits_ == 1 ? codes : codes - (high << 4));
    if (digits_ == 2) store_digits(quads_, high);
    kb.store(record + step_word(), bitcast(step, I32));
    kb.store(record + (step_word() + 1), bitcast(-(step * convert(total, F32)), I32));
  }

  // To the nearest integer, for magnitudes below 2^22. Not every CPU has an instruction for it.
  static Value rounded(Value x) { return x + 0x1.8p23 - 0x1.8p23; }

  void emit_product(Emitter& kb, Segment segment, const Span& strip) const {
    kb.hoist({codes_, scale_, offset_}, segment.point,
             {words_.index, groups_.index, columns_.index});
    kb.loop(strip.pieces(panel_width()), [&](Expr panel) {
      const Span columns = strip.piece(panel, panel_width());
      const Block sums = scratch_block(kb, F32, segments_.capacity(), panel_width(), width_);
      clear(kb, sums, padded_rows(segment), width_);
      const Expr tiled = tiled_rows(segment);
      kb.when_less(0, tiled, [&] { multiply_tiles(kb, segment, columns, sums); });
      kb.when_less(tiled, segment.rows, [&] { multiply_rest(kb, segment, columns, sums); });
      const Expr count = columns_.extent % panel_width() == 0 ? panel_width() : columns.count;
      segments_.run_epilogue(kb, anchor_, segment,
                             {columns.axis, columns.first, count, columns.capacity}, sums, width_);
    });
  }

  // The rows take turns at each unit, which spreads the prefetches over all their work.
  void multiply_rest(Emitter& kb, const Segment& segment, const Span& columns,
                     const Block& sums) const {
    const Expr first = tiled_rows(segment);
    kb.loop(units().count, [&](Expr unit) {
      fetch_next_panel(kb, segment.point, columns, unit);
      kb.loop(segment.rows - first, [&](Expr i) {
        add_unit(kb, packed(kb, segment.point, columns, unit), unit,
                 {segment.first_tile + first / tile_.rows, i, 1},
                 {sums.at(first + i, 0), sums.pitch});
      });
    });
  }

  void multiply_tiles(Emitter& kb, const Segment& segment, const Span& columns,
                      const Block& sums) const {
    const int code_lines = quads_per_unit();
    const int lines = code_lines + (2 * groups_per_unit());
    const int64_t in_l1 = job_.target.l1_bytes / 2 / (lines * panel_width() * size_of(I32));
    const Expr length = balanced_length(units().count, in_l1, 1);
    const Block block = scratch_block(kb, I32, length * lines, panel_width(), width_);
    const auto place = [&](Expr unit, int line, int j) {
      return block.at(unit * lines + line, j * width_);
    };
    const auto factor = [&](int group, int which) { return code_lines + (2 * group) + which; };

    kb.loop(units().pieces(length), [&](Expr number) {
      const Span own = units().piece(number, length);
      kb.loop(own.count, [&](Expr u) {
        const Weights source = packed(kb, segment.point, columns, own.first + u);
        for (int j = 0; j < tile_.vectors; ++j) {
          Values all;
          while (std::ssize(all) < code_lines) all.push_back(source.quad(std::ssize(all), j));
          for (int group = 0; group < groups_per_unit(); ++group)
            all.insert(all.end(), {source.scale(group, j), source.offset(group, j)});
          for (int line = 0; line < lines; ++line)
            kb.store_vector(place(u, line, j), bitcast(all[line], I32));
        }
      });
      kb.loop(tiled_rows(segment) / tile_.rows, [&](Expr tile) {
        kb.loop(own.count, [&](Expr u) {
          const auto load = [&](int line, int j) {
            return kb.load_vector(place(u, line, j), width_);
          };
          const Weights unpacked{
              load, [&](int group, int j) { return bitcast(load(factor(group, 0), j), F32); },
              [&](int group, int j) { return bitcast(load(factor(group, 1), j), F32); }};
          kb.when_less(tile, 1,
                       [&] { fetch_next_panel(kb, segment.point, columns, own.first + u); });
          add_unit(kb, unpacked, own.first + u, {segment.first_tile + tile, 0, tile_.rows},
                   {sums.at(tile * tile_.rows, 0), sums.pitch});
        });
      });
    });
  }

  // The last 16 columns repeat to fill a panel.
  [[nodiscard]] Point at_vector(const Point& point, const Span& columns, int vector) const {
    Expr sixteen = columns.first / kPackedWidth + vector * width_ / kPackedWidth;
    if (columns_.extent % panel_width() != 0)
      sixteen = sym::min(sixteen, columns_.extent / kPackedWidth - 1);
    return point.along(columns.axis, sixteen * kPackedWidth + vector * width_ % kPackedWidth,
                       {width_});
  }

  Weights packed(Emitter& kb, const Point& point, const Span& columns, Expr unit) const {
    const auto read = [=, this, &kb](ScalarId id, const Axis& axis, Expr i, int vector) {
      Point place = at_vector(point, columns, vector).with(axis.index, i);
      return splat(kb.value(id, place), width_);
    };
    const auto quad = [=, this](int number, int vector) {
      const Expr chunk = unit * words_per_unit() + number / kQuadsPerChunk * bits_;
      std::optional<Value> bytes;
      for (const graph::BitField& field : graph::fields_of_quad(bits_, number % kQuadsPerChunk)) {
        const Value word = bitcast(read(codes_, words_, chunk + field.word, vector), U32);
        const Value part = ((word >> field.shift) & field.mask()) << field.position;
        bytes = bytes ? *bytes | part : part;
      }
      return bitcast(bytes.value(), I32);
    };
    const auto of_group = [&](ScalarId id) {
      return [=, this](int group, int vector) {
        return read(id, groups_, unit * groups_per_unit() + group, vector);
      };
    };
    return {quad, of_group(scale_), of_group(offset_)};
  }

  // The runtime hands a thread consecutive tasks, and in a file the next weight follows this one.
  void fetch_next_panel(Emitter& kb, const Point& point, const Span& columns, Expr unit) const {
    const auto fetch = [&](const std::vector<ScalarId>& roots, const Axis& axis, int count) {
      const Traffic traffic(job_.scalars, roots);
      for (const Access& access : traffic.accesses()) {
        if (!traffic.has_step(access, columns.axis, kPackedWidth, 1)) continue;
        const int64_t per_line =
            job_.target.cache_line_bytes / size_of(access.dtype) / kPackedWidth;
        for (int j = 0; j < panel_width(); j += kPackedWidth) {
          const Point next = point.with(columns.axis, columns.first + panel_width() + j);
          for (int64_t i = 0; i < count; i += per_line)
            kb.prefetch(kb.locate(access, next.with(axis.index, unit * count + i)));
        }
      }
    };
    fetch({codes_}, words_, words_per_unit());
    fetch({scale_, offset_}, groups_, groups_per_unit());
  }

  void add_unit(Emitter& kb, const Weights& weights, Expr unit, const TileRows& rows,
                const Block& sums) const {
    for (int group = 0; group < groups_per_unit(); ++group) {
      const Pointer records = record(kb, rows.tile, unit * groups_per_unit() + group, rows.first);
      const auto input = [&](int row, int word) {
        return kb.load(records + ((row * record_words()) + word));
      };
      const Values dots = group_sums(kb, input, rows.count, [&](int quad, int vector) {
        return weights.quad((group * quads_) + quad, vector);
      });
      for (int j = 0; j < tile_.vectors; ++j) {
        const Value scale = weights.scale(group, j);
        const Value offset = weights.offset(group, j);
        for (int i = 0; i < rows.count; ++i) {
          const Pointer place = sums.at(i, j * width_);
          const Value before = mul_add(offset, bitcast(input(i, step_word() + 1), F32),
                                       kb.load_vector(place, width_));
          const Value dot = convert(dots[(i * tile_.vectors) + j], F32);
          kb.store_vector(place, mul_add(dot * scale, bitcast(input(i, step_word()), F32), before));
        }
      }
    }
  }

  using Reader = std::function<Value(int, int)>;

  // One group's exact sums, for each row and vector.
  Values group_sums(Emitter& kb, const Reader& input, int rows, const Reader& codes) const {
    if (digits_ == 2) return sums_by_digits(kb, input, rows, codes);
    const auto of = [&](const Reader& bytes) {
      return dot_products(kb, input, rows, graph::kLargestInputCode, bytes);
    };
    if (bits_ < 8 || integer_dot() != target::IntegerDot::Bytes) return of(codes);
    // The instruction takes signed bytes, and flipping their top bits subtracts 128.
    const Value top_bits = splat(kb.bits(I32, 0x80808080), width_);
    Values sums = of([&](int quad, int j) { return codes(quad, j) ^ top_bits; });
    const Values excess = of([&](int, int) { return top_bits; });
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] - excess[i];
    return sums;
  }

  // Each digit is multiplied as a row is. A single row has the registers for both at once.
  Values sums_by_digits(Emitter& kb, const Reader& input, int rows, const Reader& codes) const {
    Values all;
    const int together = std::max(rows, 2);
    for (int first = 0; first < 2 * rows; first += together) {
      const auto digit = [&](int i, int quad) {
        return input((first + i) % rows, ((first + i) / rows * quads_) + quad);
      };
      std::ranges::copy(dot_products(kb, digit, together, kLargestDigit, codes),
                        std::back_inserter(all));
    }
    Values sums;
    for (size_t i = 0; i < all.size() / 2; ++i)
      sums.push_back(all[i] + (all[(all.size() / 2) + i] << 4));
    return sums;
  }

  // Without a dot product of bytes, sums stay in 16 bits for a *run* of as many quads as cannot
  // overflow those.
  Values dot_products(Emitter& kb, const Reader& input, int rows, int largest,
                      const Reader& codes) const {
    const bool in_halves = sums_in_halves();
    const kernel::Op of_bytes =
        integer_dot() == target::IntegerDot::Bytes ? kernel::Op::DotBytes : kernel::Op::DotMixed;
    const kernel::Op op = in_halves ? kernel::Op::DotHalves : of_bytes;
    const int largest_pair = 2 * largest * ((1 << bits_) - 1);
    const int run = in_halves ? std::min(INT16_MAX / largest_pair, quads_) : quads_;

    const Values zeros(static_cast<size_t>(rows) * tile_.vectors, splat(kb.bits(I32, 0), width_));
    Values totals = zeros;
    for (int first = 0; first < quads_; first += run) {
      Values sums = zeros;
      for (int quad = first; quad < first + run; ++quad) {
        Values bytes;
        while (std::ssize(bytes) < tile_.vectors) bytes.push_back(codes(quad, std::ssize(bytes)));
        for (int i = 0; i < rows; ++i) {
          const Value x = splat(input(i, quad), width_);
          for (int j = 0; j < tile_.vectors; ++j) {
            Value& sum = sums[(i * tile_.vectors) + j];
            sum = kernel::pinned(kernel::dot(op, bytes[j], x, sum));
          }
        }
      }
      for (size_t i = 0; i < sums.size(); ++i)
        totals[i] = totals[i] + (in_halves ? kernel::add_halves(sums[i]) : sums[i]);
    }
    return totals;
  }

  Job& job_;
  const graph::Node& node_;
  std::optional<Axis> experts_;
  Axis rows_;
  Axis columns_;
  Axis depth_;
  Axis words_;
  Axis groups_;
  ScalarId x_;
  ScalarId codes_;
  ScalarId scale_;
  ScalarId offset_;
  ScalarId anchor_;
  int bits_;
  int quads_;   // in a group
  int digits_;  // of an input code: two products of whole bytes would overflow 16 bits
  int width_;
  target::Tile tile_;
  Segments segments_;
  fusion::BufferId records_ = 0;
};

}  // namespace

void schedule_packed_matmul(Job& job) {
  const Expr rows = job.group.axes[0].extent;
  job.only_if(equal(rows, 1), [&] { PackedMatmul(job, 1).schedule(); });
  job.only_if(less(1, rows), [&] { PackedMatmul(job, job.argument(rows)).schedule(); });
}

}  // namespace fw::lower::cpu
