// Attention: the choice between flash_attention.cpp and flash_decoding.cpp.
#include "lower/cpu/attention.h"

namespace fw::lower::cpu {

Attention::Attention(Job& job) : node(job.graph[job.group.anchor.value()]) {
  const std::vector<Axis>& axes = job.group.axes;
  batch.assign(axes.begin(), axes.end() - 2);
  queries = axes[axes.size() - 2];
  outputs = axes.back();
  const graph::Shape& key_shape = job.graph[node.operands[1]].type.shape;
  keys = fusion::make_axis("key", key_shape[key_shape.size() - 2]);
  features = fusion::make_axis("feature", key_shape.back());
  q = job.matrix_operand(0, queries, features);
  k = job.matrix_operand(1, keys, features);
  v = job.matrix_operand(2, keys, outputs);
  scale = job.scalars.element(node.operands[3], {});

  const bool ragged = node.attributes.ragged;
  const graph::Shape scores = ragged ? job.graph[node.operands[graph::kBias]].type.shape
                                     : graph::Shape{1, queries.extent, keys.extent};
  sequences = fusion::make_axis("sequence", scores.front());
  mask_queries = fusion::make_axis("mask_query", scores[scores.size() - 2]);
  mask_keys = fusion::make_axis("mask_key", scores.back());
  fusion::Index index = job.group.index();
  index[index.size() - 2] = mask_queries.index;
  index.back() = mask_keys.index;
  if (ragged) {
    index.insert(index.begin(), sequences.index);
    first_row = job.scalars.element(node.operands.back(), {sequences.index});
    end_row = job.scalars.element(node.operands.back(), {sequences.index + 1});
  }
  const size_t masks = count_masks(node);
  if (masks > 0) bias = job.scalars.element(node.operands[graph::kBias], index);
  if (masks > 1) gate = job.scalars.element(node.operands[graph::kBias + 1], index);

  anchor = job.scalars.element(job.group.anchor.value(), {});
  dtype = compute_type(node.type.dtype);
  width = job.target.lanes(dtype);
}

Value Attention::normalizer(Emitter& kb, Value total) const {
  const Value gets_zeros =
      node.attributes.nan_if_masked ? equal(kb.index(keys.extent), 0) : equal(total, 0);
  return select(gets_zeros, 0, kb.constant(dtype, 1) / total);
}

void schedule_attention(Job& job) {
  const Attention attention(job);
  // Self-attention with few queries has as few keys, and causal attention sees no more.
  const bool may_decode = !attention.node.attributes.ragged && !attention.node.attributes.causal &&
                          attention.queries.extent != attention.keys.extent;
  const sym::Condition decodes = may_decode
                                     ? less_equal(attention.queries.extent, kMostDecodedQueries)
                                     : sym::Condition(false);
  job.only_if(decodes, [&] { schedule_flash_decoding(job, attention); });
  job.only_if(!decodes, [&] { schedule_flash_attention(job, attention); });
}

}  // namespace fw::lower::cpu
