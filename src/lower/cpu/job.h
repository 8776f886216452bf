// One group on its way to launches, and the schedules that can take it there.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "lower/cpu/schedule.h"

namespace fw::lower::cpu {

// What the jobs of one plan share.
struct Workspaces {
  fusion::BufferId first = 0;
  std::vector<Workspace> all;
  // Where the matmuls in the current run of siblings have packed an operand: by its value, its
  // position and its layout.
  std::map<std::tuple<graph::Value, size_t, std::string>, fusion::BufferId> packed;
};

class Job {
 public:
  Job(const graph::Graph& source, const fusion::Group& work, const target::Target& cpu,
      Workspaces& shared);

  const graph::Graph& graph;
  const fusion::Group& group;
  const target::Target& target;
  Workspaces& workspaces;
  Scalars scalars;
  bool may_shrink_sums = false;  // see few_rows.cpp

  // A symbol that hides a size from the kernel, which gets it as an argument. Groups that differ
  // only in hidden sizes share their code, so hide whatever the code would gain nothing from.
  Expr argument(Expr size);
  // Hides the extent and the strides of the outermost of the axes, adding one if there is none.
  // So that the pieces of a concatenation share code, it also hides where their stores begin.
  void hide_outermost(std::vector<fusion::Axis>& axes);

  fusion::BufferId add_workspace(DType dtype, Expr elements);
  void add_launch(const std::function<void(Emitter&)>& emit);
  // A workspace that a launch fills with an operand of the anchor. Siblings that name the same
  // layout share both.
  fusion::BufferId pack_operand(size_t position, const std::string& layout, DType dtype,
                                Expr elements,
                                const std::function<void(Emitter&, fusion::BufferId)>& emit);
  // The launches that `add` adds have no tasks unless the condition holds.
  void only_if(sym::Condition condition, const std::function<void()>& add);

  std::vector<Launch> finish() { return std::move(launches_); }

 private:
  std::vector<Launch> launches_;
  sym::Map<Expr> arguments_;
};

void schedule_map(Job& job);
void schedule_rows(Job& job);
void schedule_matmul(Job& job);
void schedule_attention(Job& job);
void schedule_convolution(Job& job);
void schedule_winograd(Job& job);
void schedule_scan(Job& job);
void schedule_scatter(Job& job);
void schedule_repeat(Job& job);
void schedule_sort(Job& job);

}  // namespace fw::lower::cpu
