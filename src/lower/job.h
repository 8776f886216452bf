// The state that a schedule works with while it lowers one fused group to kernel launches.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "lower/schedule.h"

namespace fw::lower {

// What the jobs of one plan share.
struct Workspaces {
  fusion::BufferId first = 0;
  std::vector<Workspace> all;
  // The operands that the current run of sibling matmuls has packed. The key is the value, its
  // position among the operands, and its layout with the condition under which that is filled.
  std::map<std::tuple<graph::Value, size_t, std::string>, fusion::BufferId> packed;
};

class Job {
 public:
  Job(const graph::Graph& source, const fusion::Group& work, kernel::Features features,
      Workspaces& shared);

  const graph::Graph& graph;
  const fusion::Group& group;
  Workspaces& workspaces;
  Scalars scalars;

  // A symbol that hides a size from the kernel, which gets it as an argument. Groups that differ
  // only in hidden sizes share their code, so hide whatever the code would gain nothing from.
  Expr argument(Expr size);
  // Hides the extent and the strides of the outermost of the axes, adding one if there is none.
  // So that the pieces of a concatenation share code, it also hides where their stores begin.
  void hide_outermost(std::vector<fusion::Axis>& axes);

  // The element of one of the anchor's operands, at the group's batch axes and at these two.
  ScalarId matrix_operand(size_t position, const fusion::Axis& row, const fusion::Axis& column);

  fusion::BufferId add_workspace(DType dtype, Expr elements);
  void add_launch(const std::function<void(Emitter&)>& emit, std::string arithmetic = {});
  // A workspace that a launch fills with an operand of the anchor. Siblings that name the same
  // layout, under the same condition, share both.
  fusion::BufferId pack_operand(size_t position, const std::string& layout, DType dtype,
                                Expr elements,
                                const std::function<void(Emitter&, fusion::BufferId)>& emit);
  // Multiversioning: the launches that `add` adds have no tasks unless the condition holds at run
  // time.
  void only_if(sym::Condition condition, const std::function<void()>& add);

  std::vector<Launch> finish() { return std::move(launches_); }

 private:
  kernel::Features features_;
  sym::Condition condition_{true};  // of the launches that are being added
  std::vector<Launch> launches_;
  sym::Map<Expr> arguments_;
};

// Calls `launches_of` for each group that has any elements.
Schedule schedule_groups(
    const fusion::Plan& plan,
    const std::function<std::vector<Launch>(const fusion::Group&, Workspaces&)>& launches_of);

}  // namespace fw::lower
