#include "compiler/assemble.h"

#include <algorithm>
#include <map>
#include <utility>
#include <variant>

#include "compiler/formulas.h"
#include "compiler/launches.h"
#include "fusion/cost.h"

namespace fw::compiler {
namespace {

using program::BufferId;
using program::Storage;
using sym::Expr;

// The operations that a few cores do in some tens of microseconds. Larger kernels gain nothing from
// sharing a launch, and would keep more memory alive.
constexpr int64_t kSmallKernel = int64_t{1} << 22;
// Stands in for every dynamic size in that count.
constexpr int64_t kTypicalSize = 16;

std::vector<BufferId> ids_of(const std::vector<fusion::BufferId>& buffers) {
  return {buffers.begin(), buffers.end()};
}

class Assembler {
 public:
  Assembler(const graph::Graph& graph, const fusion::Plan& plan, Sharing sharing)
      : graph_(graph),
        plan_(plan),
        formulas_(result_.program.sizes),
        unbacked_(unbacked_symbols(graph)),
        launches_(sharing.launches),
        temporaries_(sharing.memory ? Storage::Arena : Storage::Host) {}

  Assembly run(const lower::Schedule& schedule) {
    program::Program& program = result_.program;
    for (const Expr symbol : backed_symbols(graph_)) {
      const sym::Interval range = bounds(symbol);
      program.dimensions.push_back({formulas_(symbol), symbol.name(), range.low, range.high});
    }
    program.inputs = ids_of(plan_.inputs);
    program.outputs = ids_of(plan_.outputs);
    program.size_inputs = formulas_(graph_.size_inputs);
    program.size_outputs = formulas_(graph_.size_outputs);
    // Kernels compute sizes unchecked. One that serves as a number is bounded by no memory, so it
    // gets a formula too, whose overflow is an error.
    for (const graph::Node& node : graph_.nodes) {
      if (node.op == graph::Op::Size) formulas_(node.attributes.sizes);
    }
    for (const fusion::Buffer& buffer : plan_.buffers) add_buffer(buffer);
    for (const auto& [dtype, elements] : schedule.workspaces)
      add_buffer(temporaries_, {dtype, {elements}}, {1});

    result_.joined_sibling.resize(plan_.steps.size());
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      if (const auto* statement = std::get_if<fusion::Statement>(&plan_.steps[i])) {
        add_statement(*statement);
      } else {
        add_kernels(i, schedule.launches[i]);
      }
    }
    plan_memory(program, facts_, launches_.finish(), formulas_);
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
    if (buffer.kind == Temporary) storage = temporaries_;
    program::Buffer& added = add_buffer(storage, node.type, buffer.strides);
    if (buffer.kind == Input) {
      added.name = node.attributes.text;
      added.is_written = std::ranges::count(graph_.writes, buffer.value, &graph::Write::input) > 0;
    }
    if (buffer.kind == Constant) added.data = node.attributes.data;
    facts_.back().from_call = buffer.kind == Result;
    facts_.back().is_donated = buffer.kind == Input && node.attributes.donated;
  }

  void add_statement(const fusion::Statement& statement) {
    const graph::Node& node = graph_[statement.node];
    const graph::Attributes& a = node.attributes;
    const std::set<BufferId> reads(statement.operands.begin(), statement.operands.end());
    const std::set<BufferId> writes(statement.results.begin(), statement.results.end());
    if (node.op == graph::Op::Check) {
      require(node, formulas_(indicator(a.condition)), to_string(a.condition),
              symbols(a.condition));
    } else if (node.op == graph::Op::Bind) {
      launches_.add_statement({{program::Bind{*reads.begin(), formulas_(a.binds[0])}}, reads});
    } else {
      launches_.add_statement({{call(node, statement)}, reads, writes});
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
    launches_.add_statement({{std::move(step)}});
  }

  void add_kernels(size_t step, const std::vector<lower::Launch>& launches) {
    const auto& group = std::get<fusion::Group>(plan_.steps[step]);
    Stage stage{.is_sibling = group.is_sibling, .is_small = is_small(group)};
    for (const lower::Launch& launch : launches) {
      Work work = work_for(launch, step);
      // One piece of a concatenation may be made from another, which lies in the same buffer.
      for (const auto& [value, window] : group.loads) {
        if (work.writes.contains(window.buffer)) work.reads.insert(window.buffer);
      }
      if (group.kind == fusion::Group::Kind::Scatter) work.reads.insert(group.result->buffer);
      const bool prepares = work.writes.empty() || *work.writes.begin() >= plan_.buffers.size();
      (prepares ? stage.preparations : stage.results).push_back(std::move(work));
    }
    result_.joined_sibling[step] = !launches.empty() && launches_.add(std::move(stage));
  }

  Work work_for(const lower::Launch& launch, size_t step) {
    const kernel::Kernel& source = launch.kernel;
    program::Kernel kernel{code_id(source.function),
                           {},
                           formulas_(source.sizes),
                           formulas_(source.tasks),
                           formulas_(source.scratch_bytes)};
    kernel.label = step;
    for (const lower::Check& check : launch.checks) kernel.checks.push_back(describe(check));
    Work work;
    for (const auto& [buffer, written] : source.buffers) {
      kernel.buffers.push_back(buffer);
      (written ? work.writes : work.reads).insert(buffer);
      if (written && result_.program.buffers[buffer].storage == Storage::Input)
        work.changes_an_input = true;
    }
    work.step.action = program::Launch{{std::move(kernel)}};
    return work;
  }

  [[nodiscard]] bool is_small(const fusion::Group& group) const {
    const Expr operations = operations_of(graph_, group);
    sym::Map<int64_t> typical;
    for (const Expr symbol : symbols(operations)) typical.emplace(symbol, kTypicalSize);
    try {
      return evaluate(operations, typical) <= kSmallKernel;
    } catch (const InvalidInput&) {
      return false;  // too many to count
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
  Launches launches_;
  Storage temporaries_;
  std::map<const kernel::Function*, program::CodeId, ByContent> code_ids_;
};

}  // namespace

Assembly assemble(const graph::Graph& graph, const fusion::Plan& plan,
                  const lower::Schedule& schedule, Sharing sharing) {
  return Assembler(graph, plan, sharing).run(schedule);
}

}  // namespace fw::compiler
