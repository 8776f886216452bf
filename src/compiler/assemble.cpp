#include "compiler/assemble.h"

#include <algorithm>
#include <map>
#include <utility>
#include <variant>

#include "compiler/formulas.h"
#include "compiler/memory_plan.h"

namespace fw::compiler {
namespace {

using program::BufferId;
using program::Storage;
using sym::Expr;

std::vector<BufferId> ids_of(const std::vector<fusion::BufferId>& buffers) {
  return {buffers.begin(), buffers.end()};
}

class Assembler {
 public:
  Assembler(const graph::Graph& graph, const fusion::Plan& plan)
      : graph_(graph), plan_(plan), formulas_(result_.program.sizes) {
    for (const graph::Node& node : graph.nodes) {
      late_sizes_.insert(late_sizes_.end(), node.attributes.binds.begin(),
                         node.attributes.binds.end());
    }
  }

  Assembly run(const std::vector<lower::cpu::Schedule>& schedules) {
    program::Program& program = result_.program;
    program.inputs = ids_of(plan_.inputs);
    program.outputs = ids_of(plan_.outputs);
    program.size_inputs = formulas_(graph_.size_inputs);
    program.size_outputs = formulas_(graph_.size_outputs);
    for (const fusion::Buffer& buffer : plan_.buffers) add_buffer(buffer);
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      if (const auto* call = std::get_if<fusion::Call>(&plan_.steps[i])) {
        add_call(*call);
      } else {
        add_launches(schedules[i]);
      }
    }
    plan_memory(program, facts_, std::move(work_), formulas_);
    return std::move(result_);
  }

 private:
  // The arena is laid out before the first step, so it cannot wait for a host call's size.
  [[nodiscard]] Storage temporary_storage(const graph::Type& type) const {
    const Expr elements = type.elements();
    const bool late =
        std::ranges::any_of(late_sizes_, [&](Expr s) { return sym::depends_on(elements, s); });
    return late ? Storage::Host : Storage::Arena;
  }

  void add_buffer(Storage storage, const graph::Type& type, const graph::Strides& strides) {
    result_.program.buffers.push_back(
        {storage, type.dtype, formulas_(type.shape), formulas_(strides)});
    facts_.push_back({type.elements() * size_of(type.dtype)});
  }

  void add_buffer(const fusion::Buffer& buffer) {
    using enum fusion::Buffer::Kind;
    const graph::Node& node = graph_[buffer.value];
    Storage storage = Storage::Host;
    if (buffer.kind == Input) storage = Storage::Input;
    if (buffer.kind == Constant) storage = Storage::Constant;
    if (buffer.kind == Temporary) storage = temporary_storage(node.type);
    add_buffer(storage, node.type, buffer.strides);
    if (buffer.kind == Constant) result_.program.buffers.back().data = node.attributes.data;
    facts_.back().from_call = buffer.kind == Result;
  }

  void add_call(const fusion::Call& call) {
    const graph::Attributes& attributes = graph_[call.node].attributes;
    program::HostCall step{attributes.number, ids_of(call.operands), formulas_(attributes.sizes),
                           ids_of(call.results), formulas_(attributes.binds)};
    work_.push_back({{std::move(step)}, ids_of(call.results)});
  }

  void add_launches(const lower::cpu::Schedule& schedule) {
    // Each schedule numbers its workspaces from the end of the plan's buffers.
    const size_t shift = facts_.size() - plan_.buffers.size();
    const auto id_of = [&](size_t name) {
      return static_cast<BufferId>(name < plan_.buffers.size() ? name : name + shift);
    };
    for (const auto& [dtype, elements] : schedule.workspaces) {
      const graph::Type type{dtype, {elements}};
      add_buffer(temporary_storage(type), type, {1});
    }

    for (const auto& [kernel, checks] : schedule.launches) {
      program::Launch launch{code_id(kernel.function),
                             {},
                             formulas_(kernel.sizes),
                             formulas_(kernel.tasks),
                             formulas_(kernel.scratch_bytes)};
      std::vector<BufferId> writes;
      for (const auto& [name, written] : kernel.buffers) {
        launch.buffers.push_back(id_of(name));
        if (written) writes.push_back(id_of(name));
      }
      for (const lower::Check& check : checks) launch.checks.push_back(describe(check));
      work_.push_back({{std::move(launch)}, std::move(writes)});
    }
  }

  program::Check describe(const lower::Check& check) {
    const graph::Node& node = graph_[check.node];
    const bool is_index = check.kind == lower::Check::Kind::IndexInRange;
    const bool named = node.location && !node.location->op.empty();
    return {is_index ? program::Check::Kind::IndexInRange : program::Check::Kind::NonzeroDivisor,
            node.attributes.index_error, formulas_(check.extent),
            named ? node.location->op : std::string(to_string(node.op)), at_line(node.location)};
  }

  program::CodeId code_id(const kernel::Function& function) {
    const auto [entry, is_new] = code_ids_.try_emplace(&function, result_.functions.size());
    if (is_new) result_.functions.push_back(&function);
    return entry->second;
  }

  struct ByContent {
    bool operator()(const kernel::Function* a, const kernel::Function* b) const { return *a < *b; }
  };

  const graph::Graph& graph_;
  const fusion::Plan& plan_;
  Assembly result_;
  Formulas formulas_;
  std::vector<Expr> late_sizes_;
  std::vector<BufferFacts> facts_;
  std::vector<Work> work_;
  std::map<const kernel::Function*, program::CodeId, ByContent> code_ids_;
};

}  // namespace

Assembly assemble(const graph::Graph& graph, const fusion::Plan& plan,
                  const std::vector<lower::cpu::Schedule>& schedules) {
  return Assembler(graph, plan).run(schedules);
}

}  // namespace fw::compiler
