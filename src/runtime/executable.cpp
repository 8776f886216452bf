#include "runtime/executable.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "program/validate.h"
#include "runtime/dispatch.h"
#include "runtime/image.h"
#include "runtime/signature.h"
#include "runtime/size_plan.h"
#include "runtime/team.h"
#include "runtime/workspace.h"

namespace fw::runtime {
namespace {

using program::BufferId;
using program::Launch;
using program::Program;
using program::SizeId;
using program::StepId;

Program validated(Program program) {
  program::validate(program);
  return program;
}

}  // namespace

// What all calls of one program share.
struct Plan {
  explicit Plan(Program source) : program(validated(std::move(source))) {
    for (BufferId id = 0; id < program.buffers.size(); ++id) {
      const program::Buffer& buffer = program.buffers[id];
      if (buffer.storage == program::Storage::Arena) arena_offsets.emplace_back(id, buffer.offset);
    }
    for (const program::Step& step : program.steps) {
      if (const auto* launch = std::get_if<Launch>(&step.action)) {
        buffer_arguments += launch->buffers.size();
        size_arguments += launch->sizes.size();
      }
    }
  }

  Program program;
  Signature signature{program};
  SizePlan sizes{program};
  Image image{program};
  Team team;
  std::vector<std::pair<BufferId, SizeId>> arena_offsets;
  size_t buffer_arguments = 0;  // of all launches together
  size_t size_arguments = 0;
};

namespace {

[[noreturn]] void report(const program::Check& check, int64_t value, int64_t extent) {
  const std::string problem = check.kind == program::Check::Kind::IndexInRange
                                  ? "index " + std::to_string(value) +
                                        " is out of range for an axis of size " +
                                        std::to_string(extent)
                                  : "ZeroDivisionError: integer division or remainder by zero";
  const std::string message = check.op + ": " + problem + check.at_line;
  if (check.index_error) throw IndexError(message);
  throw InvalidInput(message);
}

// Appends table[id] for each id. `out` has the capacity, so earlier pointers stay valid.
template <typename T>
const T* append(std::vector<T>& out, const std::vector<T>& table,
                const std::vector<uint32_t>& ids) {
  const T* start = out.data() + out.size();
  for (const uint32_t id : ids) out.push_back(table[id]);
  return start;
}

// One call. Launches queue up, and run together when the host is needed or the steps end, so that
// the team is gathered once for all of them.
class Call {
 public:
  Call(const Plan& plan, Host& host, int threads)
      : plan_(&plan), host_(&host), threads_(std::max(threads, 1)) {}

  std::vector<int64_t> run(Arguments arguments) {
    const Program& program = plan_->program;
    bind_sizes(arguments);
    place_buffers(arguments.tensors);
    clear_queue();
    for (; step_ < program.steps.size(); ++step_) {
      const auto& action = program.steps[step_].action;
      if (!std::holds_alternative<Launch>(action)) run_queue();
      std::visit([&](const auto& step) { perform(step); }, action);
    }
    run_queue();
    return values(program.size_outputs);
  }

 private:
  void bind_sizes(Arguments arguments) {
    work_->sizes = plan_->sizes.constants();
    plan_->signature.bind(arguments, work_->sizes);
    plan_->sizes.after_inputs(work_->sizes);
    plan_->signature.check(arguments, work_->sizes);
  }

  void place_buffers(std::span<const Tensor> inputs) {
    std::vector<void*>& addresses = work_->addresses;
    addresses = plan_->image.addresses();
    for (size_t i = 0; i < inputs.size(); ++i) addresses[plan_->program.inputs[i]] = inputs[i].data;
    std::byte* arena = work_->arena.reserve(count(plan_->program.arena_bytes));
    for (const auto& [id, offset] : plan_->arena_offsets) addresses[id] = arena + count(offset);
  }

  void perform(const Launch& launch) {
    work_->jobs.push_back({plan_->image.kernel(launch.code),
                           append(work_->buffer_arguments, work_->addresses, launch.buffers),
                           append(work_->size_arguments, work_->sizes, launch.sizes),
                           count(launch.tasks)});
    scratch_bytes_ = std::max(scratch_bytes_, count(launch.scratch_bytes));
  }

  void perform(const program::Allocate& step) { request(&Host::allocate, step.buffer); }

  void perform(const program::Release& step) { host_->release(step.buffer); }

  void perform(const program::HostCall& call) {
    std::vector<int64_t> bound(call.binds.size());
    host_->call(call, values(call.sizes), bound);
    plan_->sizes.after_host_call(step_, bound, work_->sizes);
    for (const BufferId id : call.results) {
      if (plan_->program.buffers[id].dtype != DType::Opaque) request(&Host::result, id);
    }
  }

  // Asks the host for a buffer's address.
  void request(decltype(&Host::allocate) method, BufferId id) {
    const program::Buffer& buffer = plan_->program.buffers[id];
    work_->addresses[id] =
        (host_->*method)(id, buffer.dtype, values(buffer.shape), values(buffer.strides));
  }

  void run_queue() {
    const std::span<const Job> jobs = work_->jobs;
    if (jobs.empty()) return;
    // All the threads or one: OpenMP ends the threads that a smaller team leaves over.
    const bool is_parallel = std::ranges::max(jobs, {}, &Job::tasks).tasks > 1;
    const size_t threads = is_parallel ? threads_ : 1;
    const size_t bytes = round_up(scratch_bytes_, kFalseSharingBytes);
    const Scratch scratch{work_->scratch.reserve(checked_mul(bytes, threads)), bytes};
    if (work_->shares.size() < threads) work_->shares = std::vector<Share>(threads);

    const std::optional<Fault> fault =
        threads == 1
            ? dispatch_alone(jobs, scratch)
            : dispatch(jobs, scratch, plan_->team, std::span(work_->shares).first(threads));
    if (fault) {
      const program::Step& step = plan_->program.steps[step_ - jobs.size() + fault->job];
      const program::Check& check = std::get<Launch>(step.action).checks.at(fault->check);
      report(check, fault->value, work_->sizes[check.extent]);
    }
    clear_queue();
  }

  void clear_queue() {
    work_->jobs.clear();
    work_->buffer_arguments.clear();
    work_->buffer_arguments.reserve(plan_->buffer_arguments);
    work_->size_arguments.clear();
    work_->size_arguments.reserve(plan_->size_arguments);
    scratch_bytes_ = 0;
  }

  // A number of bytes or of tasks.
  [[nodiscard]] int64_t count(SizeId id) const { return std::max<int64_t>(work_->sizes[id], 0); }

  [[nodiscard]] std::vector<int64_t> values(const std::vector<SizeId>& ids) const {
    std::vector<int64_t> found;
    found.reserve(ids.size());
    append(found, work_->sizes, ids);
    return found;
  }

  const Plan* plan_;
  Host* host_;
  int threads_;
  WorkspaceLoan work_ = borrow_workspace();
  StepId step_ = 0;
  int64_t scratch_bytes_ = 0;  // the most that a queued launch needs
};

}  // namespace

Executable::Executable(Program program) : plan_(std::make_unique<Plan>(std::move(program))) {}

Executable::~Executable() = default;

const Program& Executable::program() const { return plan_->program; }

std::vector<int64_t> Executable::run(std::span<const Tensor> inputs,
                                     std::span<const int64_t> size_inputs, Host& host,
                                     int threads) const {
  return Call(*plan_, host, threads).run({inputs, size_inputs});
}

}  // namespace fw::runtime
