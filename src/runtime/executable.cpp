#include "runtime/executable.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <utility>

#include "base/arithmetic.h"
#include "base/cuda.h"
#include "base/error.h"
#include "program/validate.h"
#include "runtime/dispatch.h"
#include "runtime/plan.h"
#include "runtime/workspace.h"

namespace fw::runtime {
namespace {

using program::BufferId;
using program::Launch;
using program::Program;
using program::SizeId;
using program::StepId;

[[noreturn]] void report(const program::Check& check, int64_t value, int64_t extent) {
  const std::string problem = check.kind == program::Check::Kind::IndexInRange
                                  ? "index " + std::to_string(value) +
                                        " is out of range for an axis of size " +
                                        std::to_string(extent)
                                  : "ZeroDivisionError: integer division or remainder by zero";
  raise(check.failure, check.op + ": " + problem + check.at_line);
}

// Appends table[id] for each id. `out` has the capacity, so earlier pointers stay valid.
template <typename T>
const T* append(std::vector<T>& out, const std::vector<T>& table,
                const std::vector<uint32_t>& ids) {
  const T* start = out.data() + out.size();
  for (const uint32_t id : ids) out.push_back(table[id]);
  return start;
}

// One run of a program. Launches queue up, and run together when another kind of step or the end
// is reached, so that the team is gathered once for all of them.
class Run {
 public:
  Run(const Plan& plan, const Resources& resources)
      : plan_(&plan),
        host_(&resources.host),
        threads_(resources.threads),
        trace_(resources.trace),
        work_(&resources.workspace) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    work_->handles.clear();
    work_->device_arenas.clear();
    work_->operands.tensors.clear();
    work_->returned.tensors.clear();
  }

  void operator()(Arguments arguments, Values& results) {
    const Program& program = plan_->program;
    bind_sizes(arguments);
    plan_->signature.check_overlap(arguments);
    work_->addresses = plan_->device ? plan_->device->addresses() : plan_->image->addresses();
    work_->handles.resize(program.buffers.size());
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      keep(program.inputs[i], arguments.tensors[i].memory);
      align(program.inputs[i]);
    }

    clear_queue();
    for (; step_ < program.steps.size(); ++step_) {
      const auto& action = program.steps[step_].action;
      if (!std::holds_alternative<Launch>(action)) run_queue();
      std::visit([&](const auto& step) { perform(step); }, action);
    }
    run_queue();
    gather(program.outputs, program.size_outputs, results);
  }

 private:
  void bind_sizes(Arguments arguments) {
    work_->sizes = plan_->sizes.constants();
    plan_->signature.bind(arguments, work_->sizes);
    plan_->sizes.after_inputs(work_->sizes);
    plan_->signature.check(arguments, work_->sizes);
  }

  void perform(const Launch& launch) {
    host_->before_long_work();
    std::vector<Job>& jobs = work_->jobs;
    const size_t first = jobs.size();
    int64_t all_tasks = 0;
    for (const program::Kernel& kernel : launch.kernels) {
      const int64_t tasks = count(kernel.tasks);
      if (tasks == 0) continue;
      jobs.push_back({&kernel, plan_->image ? plan_->image->kernel(kernel.code) : nullptr,
                      append(work_->buffer_arguments, work_->addresses, kernel.buffers),
                      append(work_->size_arguments, work_->sizes, kernel.sizes), tasks});
      all_tasks += tasks;
      scratch_bytes_ = std::max(scratch_bytes_, count(kernel.scratch_bytes));
    }
    if (all_tasks != 0) work_->rounds.push_back({std::span(jobs).subspan(first), all_tasks, step_});
  }

  void perform(const program::Allocate& step) {
    const Layout layout = measure(step.buffer);
    Memory memory = host_->allocate(layout);
    if (!plan_->device) prefer_huge_pages(memory.data, layout.bytes());
    keep(step.buffer, std::move(memory));
  }

  void perform(const program::Release& step) {
    keep(step.buffer, {});
    const std::vector<BufferId>& inputs = plan_->program.inputs;
    if (plan_->program.buffers[step.buffer].storage == program::Storage::Input)
      host_->release_input(std::ranges::find(inputs, step.buffer) - inputs.begin());
  }

  void perform(const program::Reserve& step) {
    std::byte* start = reserve(step.arena, count(step.bytes));
    for (const BufferId id : step.buffers) {
      work_->addresses[id] = start + count(plan_->program.buffers[id].offset);
    }
  }

  std::byte* reserve(size_t arena, int64_t bytes) {
    if (!plan_->device) {
      if (work_->arenas.size() <= arena) work_->arenas.resize(arena + 1);
      return work_->arenas[arena].reserve(bytes);
    }
    if (work_->device_arenas.size() <= arena) work_->device_arenas.resize(arena + 1);
    work_->device_arenas[arena].reset();
    Memory memory = host_->allocate_bytes(bytes);
    work_->device_arenas[arena] = std::move(memory.handle);
    return static_cast<std::byte*>(memory.data);
  }

  void perform(const program::Bind& step) {
    host_->before_long_work();  // it waits for a GPU
    int64_t value = 0;
    if (plan_->device) {
      value = plan_->device->read(work_->addresses[step.buffer], *host_);
    } else {
      std::memcpy(&value, work_->addresses[step.buffer], sizeof value);
    }
    plan_->sizes.after_step(step_, {&value, 1}, work_->sizes);
  }

  void perform(const program::Require& step) {
    if (work_->sizes[step.holds] != 0) return;
    std::string message = step.message;
    const char* lead = ", but ";
    for (const auto& [name, size] : step.shown) {
      message += std::exchange(lead, " and ") + name + " is " + std::to_string(work_->sizes[size]);
    }
    raise(step.failure, message + step.at_line);
  }

  void perform(const program::Call& call) {
    host_->before_long_work();
    gather(call.operands, call.sizes, work_->operands);
    if (call.kind == program::Call::Kind::Host) {
      call_host(call);
    } else if (call.kind == program::Call::Kind::Branch) {
      enter(call.callee + (work_->sizes[call.condition] != 0 ? 0 : 1));
    } else {
      loop(call);
    }
    work_->operands.tensors.clear();

    plan_->sizes.after_step(step_, work_->returned.sizes, work_->sizes);
    for (size_t i = 0; i < call.results.size(); ++i) {
      const Layout wanted = measure(call.results[i]);
      auto& [memory, layout] = work_->returned.tensors[i];
      const bool is_ready = wanted.dtype == DType::Opaque ||
                            (layout.has_type_of(wanted) && layout.has_places_of(wanted));
      keep(call.results[i],
           is_ready ? std::move(memory) : host_->lay_out(std::move(memory.handle), wanted));
      align(call.results[i]);
    }
    work_->returned.tensors.clear();
  }

  // The results' layouts stay unknown.
  void call_host(const program::Call& call) {
    std::vector<Handle> operands;
    operands.reserve(call.operands.size());
    for (const Tensor& operand : work_->operands.tensors) operands.push_back(operand.memory.handle);
    std::vector<Handle> results(call.results.size());
    work_->returned.sizes.resize(call.binds.size());
    host_->call(call.callee, operands, work_->operands.sizes, results, work_->returned.sizes);
    for (Handle& result : results)
      work_->returned.tensors.push_back({{nullptr, std::move(result)}});
  }

  void enter(size_t region) {
    if (!work_->inner) work_->inner = std::make_unique<Workspace>();
    Run(*plan_->regions[region], {*host_, *work_->inner, threads_, trace_})(
        {work_->operands.tensors, work_->operands.sizes}, work_->returned);
  }

  void loop(const program::Call& call) {
    std::vector<Tensor>& carried = work_->operands.tensors;
    std::vector<Tensor>& returned = work_->returned.tensors;
    for (enter(call.callee); work_->returned.sizes[0] != 0; enter(call.callee)) {
      enter(call.callee + 1);
      for (size_t i = 0; i < returned.size(); ++i)
        carried[i].memory = std::move(returned[i].memory);
    }
    returned.assign(carried.begin(), carried.begin() + std::ssize(call.results));
  }

  void keep(BufferId id, Memory memory) {
    work_->addresses[id] = memory.data;
    work_->handles[id] = std::move(memory.handle);
  }

  // A GPU's kernels read a copy of a view that starts at an odd place: see base/cuda.h.
  void align(BufferId id) {
    void*& address = work_->addresses[id];
    if (!plan_->device || std::bit_cast<uintptr_t>(address) % cuda::kAlignment == 0 ||
        plan_->program.buffers[id].is_written)
      return;
    const int64_t bytes = measure(id).bytes();
    Memory copy = host_->allocate_bytes(bytes);
    plan_->device->copy(copy.data, address, bytes, *host_);
    address = copy.data;
    // The host still sees its own tensor, and the copy lasts as long.
    Handle& handle = work_->handles[id];
    handle = Handle(std::make_shared<std::pair<Handle, Handle>>(handle, std::move(copy.handle)),
                    handle.get());
  }

  // These buffers and sizes as they are now.
  void gather(std::span<const BufferId> buffers, const std::vector<SizeId>& sizes,
              Values& out) const {
    size_t axes = 0;
    for (const BufferId id : buffers) axes += plan_->program.buffers[id].shape.size();
    out.numbers.clear();
    out.numbers.reserve(2 * axes);
    out.tensors.clear();
    for (const BufferId id : buffers) {
      const program::Buffer& buffer = plan_->program.buffers[id];
      const size_t rank = buffer.shape.size();
      out.tensors.push_back({{work_->addresses[id], work_->handles[id]},
                             {buffer.dtype,
                              {append(out.numbers, work_->sizes, buffer.shape), rank},
                              {append(out.numbers, work_->sizes, buffer.strides), rank}}});
    }
    out.sizes.clear();
    for (const SizeId id : sizes) out.sizes.push_back(work_->sizes[id]);
  }

  // It lasts until the next one is measured. The buffer has no memory yet.
  [[nodiscard]] Layout measure(BufferId id) const {
    gather({&id, 1}, {}, work_->measured);
    return work_->measured.tensors[0].layout;
  }

  void run_queue() {
    const std::span<const Round> rounds = work_->rounds;
    if (rounds.empty()) return;
    const std::optional<Fault> fault =
        plan_->device ? plan_->device->run(rounds, *host_) : run_on_threads(rounds);
    if (fault) {
      const program::Check& check = fault->kernel->checks.at(fault->check);
      report(check, fault->value, work_->sizes[check.extent]);
    }
    clear_queue();
  }

  std::optional<Fault> run_on_threads(std::span<const Round> rounds) {
    // All the threads or one: OpenMP ends the threads that a smaller team leaves over.
    const size_t threads = std::ranges::any_of(rounds, &Round::is_shared) ? threads_ : 1;
    const size_t bytes = round_up(scratch_bytes_, kFalseSharingBytes);
    const PerThread per_thread{work_->scratch.reserve(checked_mul(bytes, threads)), bytes, trace_};
    if (work_->shares.size() < threads) work_->shares = std::vector<Share>(threads);

    return threads == 1
               ? dispatch_alone(rounds, per_thread)
               : dispatch(rounds, per_thread, plan_->team, std::span(work_->shares).first(threads));
  }

  // The queue's tables never move, since rounds and jobs point into them.
  void clear_queue() {
    work_->rounds.clear();
    work_->jobs.clear();
    work_->jobs.reserve(plan_->kernels);
    work_->buffer_arguments.clear();
    work_->buffer_arguments.reserve(plan_->buffer_arguments);
    work_->size_arguments.clear();
    work_->size_arguments.reserve(plan_->size_arguments);
    scratch_bytes_ = 0;
  }

  // A number of bytes or of tasks.
  [[nodiscard]] int64_t count(SizeId id) const { return std::max<int64_t>(work_->sizes[id], 0); }

  const Plan* plan_;
  Host* host_;
  int threads_;
  Trace* trace_;
  Workspace* work_;
  StepId step_ = 0;
  int64_t scratch_bytes_ = 0;  // the most that a queued launch needs
};

}  // namespace

Plan::Plan(const Program& source, const DeviceLoader& load) : program(source) {
  if (!program.target.starts_with(cuda::kTargetPrefix)) {
    image.emplace(program);
  } else if (load) {
    device = load(program);
  } else {
    throw Unsupported("a program for " + program.target + " cannot run on a CPU");
  }
  for (const Program& region : program.regions)
    regions.push_back(std::make_unique<Plan>(region, load));
  for (const program::Step& step : program.steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    if (launch == nullptr) continue;
    for (const program::Kernel& kernel : launch->kernels) {
      ++kernels;
      buffer_arguments += kernel.buffers.size();
      size_arguments += kernel.sizes.size();
    }
  }
}

Executable::Executable(Program program, const DeviceLoader& load) : program_(std::move(program)) {
  program::validate(program_);
  plan_ = std::make_unique<Plan>(program_, load);
}

// The pool may have grown for this program alone. The others grow it again as they need to.
Executable::~Executable() { free_idle_workspaces(); }

void Executable::run(Arguments arguments, const Resources& resources, Values& results) const {
  Resources granted = resources;
  granted.threads = std::clamp(resources.threads, 1, kMostThreads);
  if (granted.trace != nullptr) granted.trace->assign(granted.threads, {});
  Run(*plan_, granted)(arguments, results);
}

Values Executable::run(Arguments arguments, Host& host, int threads, Trace* trace) const {
  Values results;
  run(arguments, {host, *borrow_workspace(), threads, trace}, results);
  return results;
}

}  // namespace fw::runtime
