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
      : graph_(graph),
        plan_(plan),
        formulas_(result_.program.sizes),
        unbacked_(unbacked_symbols(graph)) {}

  Assembly run(const std::vector<lower::cpu::Schedule>& schedules) {
    program::Program& program = result_.program;
    for (const Expr symbol : backed_symbols(graph_)) {
      const sym::Interval range = bounds(symbol);
      program.dimensions.push_back({formulas_(symbol), symbol.name(), range.low, range.high});
    }
    program.inputs = ids_of(plan_.inputs);
    program.outputs = ids_of(plan_.outputs);
    program.size_inputs = formulas_(graph_.size_inputs);
    program.size_outputs = formulas_(graph_.size_outputs);
    for (const fusion::Buffer& buffer : plan_.buffers) add_buffer(buffer);
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      if (const auto* statement = std::get_if<fusion::Statement>(&plan_.steps[i])) {
        add_statement(*statement);
      } else {
        add_launches(schedules[i]);
      }
    }
    plan_memory(program, facts_, std::move(work_), formulas_);
    return std::move(result_);
  }

 private:
  program::Buffer& add_buffer(Storage storage, const graph::Type& type,
                              const graph::Strides& strides) {
    const Expr bytes = type.elements() * size_of(type.dtype);
    facts_.push_back(
        {bytes, std::ranges::any_of(unbacked_, [&](Expr s) { return depends_on(bytes, s); })});
    return result_.program.buffers.emplace_back(
        program::Buffer{storage, type.dtype, formulas_(type.shape), formulas_(strides)});
  }

  void add_buffer(const fusion::Buffer& buffer) {
    using enum fusion::Buffer::Kind;
    const graph::Node& node = graph_[buffer.value];
    Storage storage = Storage::Host;
    if (buffer.kind == Input) storage = Storage::Input;
    if (buffer.kind == Constant) storage = Storage::Constant;
    if (buffer.kind == Temporary) storage = Storage::Arena;
    program::Buffer& added = add_buffer(storage, node.type, buffer.strides);
    if (buffer.kind == Input) added.name = node.attributes.text;
    if (buffer.kind == Constant) added.data = node.attributes.data;
    facts_.back().from_call = buffer.kind == Result;
  }

  void add_statement(const fusion::Statement& statement) {
    const graph::Node& node = graph_[statement.node];
    const graph::Attributes& a = node.attributes;
    const std::vector<BufferId> operands = ids_of(statement.operands);
    if (node.op == graph::Op::Check) {
      require(node, formulas_(indicator(a.condition)), to_string(a.condition),
              symbols(a.condition));
    } else if (node.op == graph::Op::Bind) {
      work_.push_back({{program::Bind{operands[0], formulas_(a.binds[0])}}, operands});
    } else {
      work_.push_back({{call(node, statement)}, operands, ids_of(statement.results)});
    }
    for (const Expr symbol : a.binds) check_bounds(node, symbol);
  }

  program::Call call(const graph::Node& node, const fusion::Statement& statement) {
    using enum program::Call::Kind;
    const graph::Attributes& a = node.attributes;
    program::Call step{Host,
                       a.number,
                       formulas_(indicator(a.condition)),
                       ids_of(statement.operands),
                       formulas_(a.sizes),
                       ids_of(statement.results),
                       formulas_(a.binds)};
    if (node.op != graph::Op::HostCall) {
      step.kind = node.op == graph::Op::Branch ? Branch : Loop;
      step.callee = std::exchange(regions_, regions_ + std::ssize(a.regions));
    }
    return step;
  }

  // Asked of the symbol itself, the question would be settled by those very bounds.
  void check_bounds(const graph::Node& node, Expr symbol) {
    const sym::Interval range = bounds(symbol);
    if (range == sym::Interval{}) return;
    const Expr unchecked = sym::integer("." + symbol.name());
    formulas_.alias(unchecked, symbol);
    require(node, formulas_(indicator(within(unchecked, range))), to_string(range, symbol.name()),
            {symbol});
  }

  void require(const graph::Node& node, program::SizeId holds, const std::string& wanted,
               const std::vector<Expr>& shown) {
    program::Require step{
        holds, node.attributes.failure, expectation(node, wanted), {}, at_line(node.location)};
    for (const Expr symbol : shown) step.shown.emplace_back(symbol.name(), formulas_(symbol));
    work_.push_back({{std::move(step)}});
  }

  void add_launches(const lower::cpu::Schedule& schedule) {
    // Each schedule numbers its workspaces from the end of the plan's buffers.
    const size_t shift = facts_.size() - plan_.buffers.size();
    const auto id_of = [&](size_t name) {
      return static_cast<BufferId>(name < plan_.buffers.size() ? name : name + shift);
    };
    for (const auto& [dtype, elements] : schedule.workspaces) {
      const graph::Type type{dtype, {elements}};
      add_buffer(Storage::Arena, type, {1});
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
      std::vector<BufferId> reads = launch.buffers;
      work_.push_back({{std::move(launch)}, std::move(reads), std::move(writes)});
    }
  }

  program::Check describe(const lower::Check& check) {
    const graph::Node& node = graph_[check.node];
    const bool is_index = check.kind == lower::Check::Kind::IndexInRange;
    return {is_index ? program::Check::Kind::IndexInRange : program::Check::Kind::NonzeroDivisor,
            node.attributes.failure, formulas_(check.extent), blame(node), at_line(node.location)};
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
  std::vector<Expr> unbacked_;
  int64_t regions_ = 0;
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
