// Temporaries whose sizes follow from the inputs share one arena. Those that must wait for an
// unbacked size get an arena for each run of launches, reserved when that size is known. It takes
// over the memory of an earlier one that has fallen idle.
#include "compiler/memory_plan.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <variant>

#include "compiler/arena.h"

namespace fw::compiler {
namespace {

using program::BufferId;
using program::StepId;
using program::Storage;

bool is_launch(const program::Step& step) {
  return std::holds_alternative<program::Launch>(step.action);
}

std::set<BufferId> buffers_of(const Work& work) {
  std::set<BufferId> buffers = work.writes;
  buffers.insert(work.reads.begin(), work.reads.end());
  return buffers;
}

// Who last wrote a piece of memory, and who has read it since.
struct History {
  std::optional<StepId> writer;
  std::vector<StepId> readers;
};

class Planner {
 public:
  Planner(program::Program& program, const std::vector<BufferFacts>& facts, std::vector<Work> work)
      : program_(program),
        facts_(facts),
        work_(std::move(work)),
        last_use_(facts.size()),
        arena_slots_(facts.size()),
        allocated_(facts.size()) {
    for (size_t i = 0; i < work_.size(); ++i) {
      for (const BufferId buffer : buffers_of(work_[i])) last_use_[buffer] = i;
    }
  }

  // Memory is managed only between runs of launches, so that a run's threads stay together. A
  // run ends early where a donated input can go.
  void run(Formulas& formulas) {
    for (size_t begin = 0, end = 0; begin < work_.size(); begin = end) {
      end = begin + 1;
      while (end < work_.size() && is_launch(work_[begin].step) && is_launch(work_[end].step) &&
             !frees_an_input(end - 1))
        ++end;
      std::set<BufferId> touched;
      for (size_t i = begin; i < end; ++i) touched.merge(buffers_of(work_[i]));

      late_arena_.reset();
      for (const BufferId buffer : touched) prepare(buffer);
      for (size_t i = begin; i < end; ++i) add_work(i);
      for (const BufferId buffer : touched) {
        if (last_use_[buffer] < end) release(buffer);
      }
    }
    for (const BufferId output : program_.outputs) prepare(output);  // no kernel fills an empty one
    place_buffers(formulas);
  }

 private:
  struct Reserved {
    Arena arena;
    StepId step = 0;
  };

  struct ArenaSlot {
    size_t arena = 0;
    std::optional<size_t> slot;

    auto operator<=>(const ArenaSlot&) const = default;
  };

  [[nodiscard]] Storage storage(BufferId buffer) const { return program_.buffers[buffer].storage; }

  [[nodiscard]] bool frees_an_input(size_t i) const {
    return std::ranges::any_of(work_[i].reads, [&](BufferId buffer) {
      return facts_[buffer].is_donated && last_use_[buffer] == i;
    });
  }

  program::Reserve& reserve_step(size_t arena) {
    return std::get<program::Reserve>(program_.steps[arenas_[arena].step].action);
  }

  void prepare(BufferId buffer) {
    if (facts_[buffer].from_call || allocated_[buffer]) return;
    allocated_[buffer] = true;
    if (storage(buffer) == Storage::Host) add_barrier({program::Allocate{buffer}});
    if (storage(buffer) != Storage::Arena) return;
    std::optional<size_t>& arena = facts_[buffer].is_late ? late_arena_ : main_arena_;
    if (!arena) arena = add_arena(facts_[buffer].is_late);
    arena_slots_[buffer].arena = *arena;
    reserve_step(*arena).buffers.push_back(buffer);
  }

  // The main arena's memory is number 0.
  size_t add_arena(bool is_late) {
    size_t memory = 0;
    if (is_late) {
      const auto idle =
          std::ranges::find_if(tenants_, [&](size_t a) { return arenas_[a].arena.is_idle(); });
      memory = idle - tenants_.begin() + 1;
      (idle == tenants_.end() ? tenants_.emplace_back() : *idle) = arenas_.size();
    }
    arenas_.push_back({.step = static_cast<StepId>(program_.steps.size())});
    add_barrier({program::Reserve{static_cast<uint32_t>(memory)}});
    return arenas_.size() - 1;
  }

  void release(BufferId buffer) {
    const bool returned = std::ranges::count(program_.outputs, buffer) > 0;
    const bool is_ours = storage(buffer) == Storage::Host || facts_[buffer].is_donated;
    if (is_ours && !returned) add_barrier({program::Release{buffer}});
  }

  void add_work(size_t i) {
    const std::set<BufferId> buffers = buffers_of(work_[i]);
    for (const BufferId buffer : buffers) {
      ArenaSlot& assigned = arena_slots_[buffer];
      if (storage(buffer) != Storage::Arena || assigned.slot) continue;
      assigned.slot = arenas_[assigned.arena].arena.take(facts_[buffer].bytes);
    }
    if (is_launch(work_[i].step)) {
      add_launch(std::move(work_[i].step), buffers, work_[i].writes);
    } else {
      add_barrier(std::move(work_[i].step));
    }
    for (const BufferId buffer : buffers) {
      const ArenaSlot& assigned = arena_slots_[buffer];
      if (assigned.slot && last_use_[buffer] == i)
        arenas_[assigned.arena].arena.give_back(*assigned.slot);
    }
  }

  // Any step but a launch follows all that came before it, and all that comes later follows it.
  void add_barrier(program::Step step) {
    const auto id = static_cast<StepId>(program_.steps.size());
    for (StepId earlier = barrier_.value_or(0); earlier < id; ++earlier)
      step.after.push_back(earlier);
    program_.steps.push_back(std::move(step));
    barrier_ = id;
    histories_.clear();
  }

  // Arena buffers share the history of their slot. Inputs share one, since they may overlap.
  History& history_of(BufferId buffer) {
    if (storage(buffer) == Storage::Arena) return histories_[arena_slots_[buffer]];
    return histories_[storage(buffer) == Storage::Input ? program_.inputs[0] : buffer];
  }

  void add_launch(program::Step step, const std::set<BufferId>& buffers,
                  const std::set<BufferId>& writes) {
    const auto id = static_cast<StepId>(program_.steps.size());
    std::set<StepId> after;
    if (barrier_) after.insert(*barrier_);
    for (const BufferId buffer : buffers) {
      History& history = history_of(buffer);
      if (history.writer) after.insert(*history.writer);
      if (writes.contains(buffer)) {
        after.insert(history.readers.begin(), history.readers.end());
        history = {id, {}};
      } else {
        history.readers.push_back(id);
      }
    }
    after.erase(id);
    step.after.assign(after.begin(), after.end());
    program_.steps.push_back(std::move(step));
  }

  void place_buffers(Formulas& formulas) {
    for (size_t arena = 0; arena < arenas_.size(); ++arena) {
      const std::vector<sym::Expr> offsets = arenas_[arena].arena.offsets();
      program::Reserve& step = reserve_step(arena);
      step.bytes = formulas(offsets.back());
      for (const BufferId buffer : step.buffers) {
        program_.buffers[buffer].offset = formulas(offsets[arena_slots_[buffer].slot.value()]);
      }
    }
  }

  program::Program& program_;
  const std::vector<BufferFacts>& facts_;
  std::vector<Work> work_;
  std::vector<size_t> last_use_;
  std::vector<ArenaSlot> arena_slots_;
  std::vector<bool> allocated_;

  std::vector<Reserved> arenas_;
  std::optional<size_t> main_arena_;
  std::optional<size_t> late_arena_;  // of the run in hand
  std::vector<size_t> tenants_;       // the late arena that has each memory, from number 1 on

  std::optional<StepId> barrier_;
  std::map<std::variant<BufferId, ArenaSlot>, History> histories_;  // since the barrier
};

}  // namespace

void plan_memory(program::Program& program, const std::vector<BufferFacts>& facts,
                 std::vector<Work> work, Formulas& formulas) {
  Planner(program, facts, std::move(work)).run(formulas);
}

}  // namespace fw::compiler
