// Matmul and batch matmul: the choice among GEMV (gemv.cpp), GEMM on vectors (gemm.cpp), in
// fixed point (fixed_point_gemm.cpp) and on AMX (amx_matmul.cpp).
#include <utility>

#include "lower/cpu/contraction.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

// Stands in for a dynamic extent when the two operands' sizes are compared.
constexpr int64_t kTypicalExtent = 128;

// Takes the left operand for the small one.
Contraction describe(Job& job) {
  const graph::Value anchor = job.group.anchor.value();
  const graph::Node& node = job.graph[anchor];
  const std::vector<Axis>& axes = job.group.axes;
  const size_t rank = axes.size();

  Contraction matmul;
  matmul.batch.assign(axes.begin(), axes.end() - 2);
  matmul.depth = fusion::make_axis("depth", job.graph[node.operands[0]].type.shape.back());
  matmul.small = {job.matrix_operand(0, axes[rank - 2], matmul.depth), axes[rank - 2]};
  matmul.large = {job.matrix_operand(1, matmul.depth, axes.back()), axes.back()};
  matmul.anchor = job.scalars.element(anchor, {});
  matmul.dtype = compute_type(node.type.dtype);
  matmul.bits = static_cast<int>(node.attributes.number);
  matmul.width = job.target.lanes(matmul.dtype);
  return matmul;
}

// A weight in the VNNI layout is no use to a CPU without a dot product for it.
std::optional<PackedWeight> usable_panels(const Job& job, const Contraction& matmul) {
  const auto packed =
      find_packed_weight(job.scalars, matmul.large.element, matmul.depth, matmul.large.axis);
  const bool is_usable =
      packed && (packed->steps == 1 ||
                 vnni_layout_for(job.scalars, matmul.small.element, matmul.large.element,
                                 matmul.depth, matmul.dtype, job.target.instructions));
  return is_usable ? packed : std::nullopt;
}

// For a weight that is too narrow to pack, such as a router's, and so stays in the cache.
void schedule_row_by_row(Job& job, Contraction matmul) {
  matmul.batch.push_back(std::exchange(matmul.small.axis, {0, 1}));
  schedule_gemv(job, std::move(matmul), 1);
}

// From the operands as they are.
void schedule_plain(Job& job, const Contraction& matmul, Expr rows) {
  const int64_t typical_rows = rows.constant().value_or(kTypicalExtent);
  const int64_t typical_columns = matmul.large.axis.extent.constant().value_or(kTypicalExtent);
  const bool left_is_larger = typical_rows > typical_columns;
  Contraction by_size = matmul;  // its `small` really is the smaller operand
  if (left_is_larger) std::swap(by_size.small, by_size.large);
  by_size.small_is_left = !left_is_larger;

  const auto packed = usable_panels(job, matmul);
  if (!packed && left_is_larger && typical_columns <= kMostGemvRows) {
    schedule_gemv(job, by_size, static_cast<int>(typical_columns));
    return;
  }

  const BatchInvariance invariance = is_integer(matmul.dtype) || rows.constant()
                                         ? BatchInvariance::None
                                         : job.numerics.batch_invariance;
  if (invariance != BatchInvariance::None && !packed && typical_columns < kPackedWidth) {
    schedule_row_by_row(job, matmul);
    return;
  }

  const bool suits_matrix_unit = suits_amx(job, by_size, rows);
  if (invariance == BatchInvariance::Strict && !packed) {
    suits_matrix_unit ? schedule_amx(job, by_size) : schedule_invariant_gemm(job, matmul, rows);
    return;
  }

  // A packed weight's sums are in one order at any number of rows, unless AMX takes some.
  const bool uses_amx = suits_matrix_unit && invariance != BatchInvariance::Strict;
  const sym::Condition has_many =
      packed && !uses_amx ? sym::Condition(false) : less(kMostGemvRows, rows);
  if (packed) {
    job.only_if(!has_many, [&] { schedule_packed_gemm(job, matmul, *packed, rows); });
  } else {
    job.only_if(equal(rows, 1), [&] { schedule_gemv(job, matmul, 1); });
    job.only_if(within(rows, {2, kMostGemvRows}),
                [&] { schedule_gemv(job, matmul, kMostGemvRows); });
  }
  job.only_if(has_many, [&] {
    uses_amx ? schedule_amx(job, by_size)
             : schedule_gemm(job, by_size, left_is_larger ? by_size.small.axis.extent : rows);
  });
}

}  // namespace

bool large_is_k_by_n(const Job& job, const Contraction& matmul) {
  const Traffic large(job.scalars, {matmul.large.element});
  return large.gather_cost(matmul.large.axis.index, matmul.width) <
         large.gather_cost(matmul.depth.index, matmul.width);
}

// The left operand's rows are usually tokens or samples. Their number is a kernel argument, and if
// it is dynamic, it picks the schedule at run time.
void schedule_matmul(Job& job) {
  Contraction matmul = describe(job);
  const Expr rows = matmul.small.axis.extent;
  matmul.small.axis.extent = job.argument(rows);
  const sym::Condition is_fixed_point = uses_fixed_point(job);
  job.only_if(is_fixed_point, [&] { schedule_fixed_point_gemm(job, matmul, rows); });
  job.only_if(!is_fixed_point, [&] { schedule_plain(job, matmul, rows); });
}

}  // namespace fw::lower::cpu
