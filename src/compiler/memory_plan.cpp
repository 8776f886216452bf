// The arena is a row of slots, each as large as the largest buffer that ever lies in it. Buffers
// whose lives do not overlap share a slot, so offsets are formulas that hold for every size.
#include "compiler/memory_plan.h"

#include <fusewright/kernel_abi.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <variant>

namespace fw::compiler {
namespace {

using program::BufferId;
using program::StepId;
using program::Storage;
using sym::Expr;

bool is_launch(const Work& work) {
  return std::holds_alternative<program::Launch>(work.step.action);
}

std::set<BufferId> buffers_of(const Work& work) {
  std::set<BufferId> buffers(work.writes.begin(), work.writes.end());
  const auto* launch = std::get_if<program::Launch>(&work.step.action);
  const auto& reads =
      launch ? launch->buffers : std::get<program::HostCall>(work.step.action).operands;
  buffers.insert(reads.begin(), reads.end());
  return buffers;
}

class Slots {
 public:
  // Prefers a free slot that is known to be just large enough, then any large enough, then the
  // most recently freed, which is the likeliest to be in the cache.
  size_t take(Expr bytes) {
    const auto rank = [&](size_t slot) {
      if (sizes_[slot] == bytes) return 0;
      return sym::proves_le(bytes, sizes_[slot]) ? 1 : 2;
    };
    const auto best = std::ranges::min_element(free_.rbegin(), free_.rend(), {}, rank);
    if (best == free_.rend()) {
      sizes_.push_back(bytes);
      return sizes_.size() - 1;
    }
    const size_t slot = *best;
    std::erase(free_, slot);
    sizes_[slot] = sym::max(sizes_[slot], bytes);
    return slot;
  }

  void give_back(size_t slot) { free_.push_back(slot); }

  // One more than there are slots: the last is the arena's size.
  [[nodiscard]] std::vector<Expr> offsets() const {
    std::vector<Expr> result = {0};
    for (const Expr size : sizes_)
      result.push_back(result.back() + sym::round_up(size, FW_KERNEL_ALIGNMENT));
    return result;
  }

 private:
  std::vector<Expr> sizes_;
  std::vector<size_t> free_;
};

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
        slot_of_(facts.size()),
        allocated_(facts.size()),
        histories_(2 * facts.size()) {
    for (size_t i = 0; i < work_.size(); ++i) {
      for (const BufferId buffer : buffers_of(work_[i])) last_use_[buffer] = i;
    }
  }

  // The host is entered only between runs of launches, so that a run's threads stay together.
  void run(Formulas& formulas) {
    for (size_t begin = 0, end = 0; begin < work_.size(); begin = end) {
      for (end = begin + 1; end < work_.size() && is_launch(work_[begin]) && is_launch(work_[end]);)
        ++end;
      std::set<BufferId> touched;
      for (size_t i = begin; i < end; ++i) touched.merge(buffers_of(work_[i]));
      for (const BufferId buffer : touched) allocate(buffer);
      for (size_t i = begin; i < end; ++i) add_work(i);
      for (const BufferId buffer : touched) {
        if (last_use_[buffer] < end) release(buffer);
      }
    }
    for (const BufferId output : program_.outputs)
      allocate(output);  // no kernel fills an empty one

    const std::vector<Expr> offsets = slots_.offsets();
    program_.arena_bytes = formulas(offsets.back());
    for (size_t buffer = 0; buffer < facts_.size(); ++buffer) {
      const auto slot = slot_of_[buffer];
      program_.buffers[buffer].offset = formulas(slot ? offsets[*slot] : 0);
    }
  }

 private:
  [[nodiscard]] Storage storage(BufferId buffer) const { return program_.buffers[buffer].storage; }

  void allocate(BufferId buffer) {
    if (storage(buffer) != Storage::Host || facts_[buffer].from_call || allocated_[buffer]) return;
    allocated_[buffer] = true;
    add_step({program::Allocate{buffer}}, {buffer}, {buffer});
  }

  void release(BufferId buffer) {
    if (storage(buffer) != Storage::Host || std::ranges::count(program_.outputs, buffer) > 0)
      return;
    add_step({program::Release{buffer}}, {buffer}, {buffer});
  }

  void add_work(size_t i) {
    const std::set<BufferId> buffers = buffers_of(work_[i]);
    for (const BufferId buffer : buffers) {
      if (storage(buffer) == Storage::Arena && !slot_of_[buffer]) {
        slot_of_[buffer] = slots_.take(facts_[buffer].bytes);
      }
    }
    const bool is_call = !is_launch(work_[i]);
    add_step(std::move(work_[i].step), buffers, work_[i].writes);
    if (is_call) last_call_ = static_cast<StepId>(program_.steps.size() - 1);
    for (const BufferId buffer : buffers) {
      if (const auto slot = slot_of_[buffer]; slot && last_use_[buffer] == i)
        slots_.give_back(*slot);
    }
  }

  // Arena buffers share the history of their slot. Inputs share one, since they may overlap.
  History& history_of(BufferId buffer) {
    if (storage(buffer) == Storage::Input) return inputs_;
    const auto slot = slot_of_[buffer];
    return histories_[slot ? facts_.size() + *slot : buffer];
  }

  // Everything follows the last host call, which may bind a size, check one, or have an effect.
  void add_step(program::Step step, const std::set<BufferId>& buffers,
                const std::vector<BufferId>& writes) {
    const auto id = static_cast<StepId>(program_.steps.size());
    std::set<StepId> after;
    if (last_call_) after.insert(*last_call_);
    for (const BufferId buffer : buffers) {
      History& history = history_of(buffer);
      if (history.writer) after.insert(*history.writer);
      if (std::ranges::count(writes, buffer) > 0) {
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

  program::Program& program_;
  const std::vector<BufferFacts>& facts_;
  std::vector<Work> work_;
  std::vector<size_t> last_use_;
  std::vector<std::optional<size_t>> slot_of_;
  std::vector<bool> allocated_;
  Slots slots_;
  std::vector<History> histories_;  // of buffers, then of slots
  History inputs_;
  std::optional<StepId> last_call_;
};

}  // namespace

void plan_memory(program::Program& program, const std::vector<BufferFacts>& facts,
                 std::vector<Work> work, Formulas& formulas) {
  Planner(program, facts, std::move(work)).run(formulas);
}

}  // namespace fw::compiler
