// Why two kernels that pass a value are not one, for the report.
#include "fusion/draft.h"

namespace fw::fusion {

using graph::OpKind;

std::string_view why_loaded(const Draft& draft, graph::Value value,
                            std::optional<graph::Value> reader) {
  const OpKind made_by = kind((*draft.graph)[value].op);
  if (made_by == OpKind::Concat) return "the pieces of a concatenation meet in memory";
  if ((*draft.graph)[value].op == graph::Op::Scan) return "a scan has no epilogue";
  const auto is_attention_gradient = [&](graph::Value x) {
    return (*draft.graph)[x].op == graph::Op::AttentionGradient;
  };
  if (is_attention_gradient(value) || (reader && is_attention_gradient(*reader)))
    return "attention's gradient works on whole heads";
  if (made_by == OpKind::Irregular) return "the data decide where its elements go";
  if (made_by == OpKind::Result) return "a call lies between them";
  if (!draft.homes[value]) return "it is read more than once, and too costly to compute again";
  if (!reader) return "it is needed in a second place";
  if (const auto noted = draft.refusals.find(*reader); noted != draft.refusals.end())
    return noted->second;

  if ((*draft.graph)[*reader].op == graph::Op::Scan) return "a scan reads whole rows in order";
  switch (kind((*draft.graph)[*reader].op)) {
    case OpKind::Matmul: return "a matmul reads each element many times";
    case OpKind::Attention: return "attention reads each element many times";
    case OpKind::Convolution: return "a convolution reads each element many times";
    case OpKind::Reduction: return "the reduction needs whole rows, which the first does not have";
    case OpKind::Rotation: return "the rotation needs whole rows, which the first does not have";
    case OpKind::Gather:
    case OpKind::Irregular: return "the data decide which elements the second reads or writes";
    case OpKind::View: return "a slice, a window or a broadcast reads it at other positions";
    case OpKind::Elementwise:
    case OpKind::Math:
    case OpKind::Source:
    case OpKind::Concat:
    case OpKind::Effect:
    case OpKind::Call:
    case OpKind::Result: break;
  }
  return "it is combined with a value that is not ready while the first runs";
}

}  // namespace fw::fusion
