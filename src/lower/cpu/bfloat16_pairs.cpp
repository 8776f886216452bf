#include "lower/cpu/bfloat16_pairs.h"

#include "graph/fixed_point.h"
#include "lower/convert.h"

namespace fw::lower::cpu {

bool may_multiply_pairs(const Job& job) {
  const graph::Node& node = job.graph[job.group.anchor.value()];
  return job.target.instructions.bfloat16_dot &&
         (node.type.dtype == DType::BF16 || node.attributes.number == graph::kBfloat16Bits);
}

Value paired(Value low, Value high) {
  const auto bits = [](Value x) { return bitcast(cast(x, DType::BF16), DType::U32); };
  return bitcast((bits(low) >> 16) | (bits(high) & 0xffff0000), DType::F32);
}

Product in_pairs(Product product) {
  product.vnni = VnniLayout{kernel::Op::DotFloats};
  return product;
}

void pair_rows(Emitter& kb, const Block& floats, Expr rows, Expr columns, const Block& words,
               int width) {
  const auto pair = [&](Expr i, bool has_partner) {
    kb.loop(sym::ceil_div(columns, width), [&](Expr vector) {
      const auto row = [&](int which) {
        return kb.load_vector(floats.at(2 * i + which, vector * width), width);
      };
      const Value partner = has_partner ? row(1) : splat(kb.constant(DType::F32, 0), width);
      kb.store_vector(words.at(i, vector * width), paired(row(0), partner));
    });
  };
  kb.loop(rows / 2, [&](Expr i) { pair(i, true); });
  kb.when_less(0, rows % 2, [&] { pair(rows / 2, false); });
}

void pair_columns(Emitter& kb, const Block& floats, Expr rows, Expr columns, const Block& words,
                  int width) {
  kb.loop(rows, [&](Expr i) {
    for_vectors(kb, columns, width, [&](Expr j, const Lanes& lanes) {
      Value x = kb.load_vector(floats.at(i, j), width);
      if (const auto active = kb.mask(lanes)) x = select(~*active, 0, x);
      kb.store_vector(words.at(i, j / 2), kb.emit(kernel::Op::Bitcast, {DType::F32, width / 2},
                                                  {to_storage(x, DType::BF16)}));
    });
  });
}

}  // namespace fw::lower::cpu
