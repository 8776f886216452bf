#include "runtime/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "base/cuda.h"
#include "base/lru_cache.h"
#include "runtime/cuda/constants.h"
#include "runtime/cuda/replay.h"

namespace fw::runtime::cuda {
namespace {

using fw::cuda::FaultRecord;
using fw::cuda::Header;

constexpr size_t kStreams = 4;  // with the host's
constexpr size_t kMostRememberedQueues = 256;

// What one program has of the driver's.
struct Holdings {
  explicit Holdings(Object upkeep) : constants(upkeep) {}

  Constants constants;
  std::map<size_t, Owned> events;
  // Empty for a queue that has come only once.
  LruCache<std::string, std::shared_ptr<std::optional<Replay>>> replays{kMostRememberedQueues};
};

// What all programs on one GPU share. It lasts as long as the process.
struct Context {
  Object handle = nullptr;
  std::array<Object, kStreams> streams{};  // but for the first, which is the host's
  Object upkeep = nullptr;                 // the stream for constants
  Object reader = nullptr;                 // the one for fault records

  // Programs share equal modules. None is unloaded: a user's CUDA graph may still launch it.
  std::mutex mutex;
  std::map<std::string, Object> functions;  // by their images

  Object function_of(const program::Code& code) {
    const std::scoped_lock lock(mutex);
    Object& function =
        functions[{reinterpret_cast<const char*>(code.image.data()), code.image.size()}];
    if (function == nullptr) {
      Object module = create("load a kernel", driver().load_module, code.image.data());
      function = create("find a kernel", driver().get_function, module, fw::cuda::kEntryName);
    }
    return function;
  }
};

Context& context_of(int ordinal) {
  static std::mutex mutex;
  static auto* const contexts = new std::map<int, Context>;
  const std::scoped_lock lock(mutex);
  Context& context = (*contexts)[ordinal];
  if (context.handle != nullptr) return context;

  int device = 0;
  check(driver().initialize(0), "start");
  check(driver().get_device(&device, ordinal), "find the GPU");
  Object handle = create("open the GPU", driver().retain_context, device);
  const InContext current(handle);
  for (Object& stream : std::span(context.streams).subspan(1))
    stream = create("create a stream", driver().create_stream, kNonBlocking);
  context.upkeep = create("create a stream", driver().create_stream, kNonBlocking);
  context.reader = create("create a stream", driver().create_stream, kNonBlocking);
  context.handle = handle;
  return context;
}

bool is_being_captured(Object stream) {
  int status = 0;
  check(driver().is_capturing(stream, &status), "ask about a stream");
  return status != 0;
}

void require_uncaptured(Object stream) {
  if (!is_being_captured(stream)) return;
  throw Unsupported(
      "this graph waits for the GPU, to check an index or to learn a size, so it cannot be "
      "captured in a CUDA graph of yours. Without that, it replays as one by itself.");
}

template <typename T>
T download(const void* address, Object stream) {
  T value{};
  check(driver().download(&value, address, sizeof value, stream), "copy from the GPU");
  check(driver().await_stream(stream), "run a kernel");
  return value;
}

void for_each_job(std::span<const Round> rounds, const auto& visit) {
  for (const Round& round : rounds) {
    for (const Job& job : round.jobs) visit(job);
  }
}

// Queues with the same key have the same kernels and sizes.
std::string key_of(std::span<const Round> rounds) {
  std::string key;
  const auto add = [&](const auto* data, size_t count) {
    key.append(reinterpret_cast<const char*>(data), count * sizeof(int64_t));
  };
  for_each_job(rounds, [&](const Job& job) {
    add(&job.source, 1);
    add(&job.tasks, 1);
    add(job.sizes, job.source->sizes.size());
  });
  return key;
}

class Gpu final : public Device {
 public:
  Gpu(const program::Program& program, int ordinal)
      : program_(&program), context_(&context_of(ordinal)) {
    const InContext current(context_->handle);
    for (const auto& code : program.code) functions_.push_back(context_->function_of(*code));
    for (const program::Step& step : program.steps) {
      if (const auto* launch = std::get_if<program::Launch>(&step.action))
        std::ranges::for_each(launch->kernels, [&](auto& kernel) { allow_shared_memory(kernel); });
    }
    for (const program::Buffer& buffer : program.buffers)
      addresses_.push_back(held_->constants.upload(buffer.data));
  }

  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  // The driver keeps an event or a graph until the work that uses it is done.
  ~Gpu() override {
    const InContext current(context_->handle);
    held_.reset();
  }

  [[nodiscard]] const std::vector<void*>& addresses() const override { return addresses_; }

  std::optional<Fault> run(std::span<const Round> rounds, Host& host) override {
    const auto can_fail = [](const Job& job) { return !job.source->checks.empty(); };
    size_t checked = rounds.size();
    while (checked > 0 && std::ranges::none_of(rounds[checked - 1].jobs, can_fail)) --checked;
    if (checked > 0) return run_checked(rounds.first(checked), rounds.subspan(checked), host);

    Object stream = host.stream();
    const InContext current(context_->handle);
    Header header;
    enqueue(rounds, header, stream);
    return std::nullopt;
  }

  void copy(void* to, const void* from, int64_t bytes, Host& host) override {
    Object stream = host.stream();
    const InContext current(context_->handle);
    check(driver().copy(to, from, bytes, stream), "copy memory");
  }

  int64_t read(const void* address, Host& host) override {
    Object stream = host.stream();
    const InContext current(context_->handle);
    require_uncaptured(stream);
    return download<int64_t>(address, stream);
  }

 private:
  // It waits only for the launches up to the last that can fail: often just an embedding. The rest
  // are queued by then, and keep the GPU busy while the host goes on.
  std::optional<Fault> run_checked(std::span<const Round> rounds, std::span<const Round> rest,
                                   Host& host) {
    const Memory record = host.allocate_bytes(sizeof(FaultRecord));
    Object stream = host.stream();

    const InContext current(context_->handle);
    require_uncaptured(stream);
    check(driver().fill(record.data, 0, sizeof(FaultRecord), stream), "clear memory");
    Header header{static_cast<FaultRecord*>(record.data)};
    enqueue(rounds, header, stream);
    const Owned checked(create("create an event", driver().create_event, kUntimed),
                        driver().destroy_event);
    check(driver().record(checked.get(), stream), "record an event");
    if (!rest.empty()) enqueue(rest, header, stream);
    check(driver().wait(context_->reader, checked.get(), 0), "wait for an event");
    const FaultRecord found = download<FaultRecord>(record.data, context_->reader);
    if (found.code == 0) return std::nullopt;

    std::vector<Fault> possible;  // by the numbers of their checks
    for_each_job(rounds, [&](const Job& job) {
      for (size_t i = 0; i < job.source->checks.size(); ++i)
        possible.push_back({job.source, 0, i, found.value});
    });
    return possible.at(found.code - 1);
  }

  // It depends on no size.
  [[nodiscard]] int shared_bytes(const program::Kernel& kernel) const {
    return static_cast<int>(program_->sizes[kernel.scratch_bytes].constant);
  }

  void allow_shared_memory(const program::Kernel& kernel) const {
    check(driver().set_attribute(functions_[kernel.code], kMostSharedBytes, shared_bytes(kernel)),
          "give a kernel its shared memory");
  }

  // Each kernel's checks are counted in the header, for those that follow.
  [[nodiscard]] std::vector<KernelCall> calls_for(std::span<const Round> rounds,
                                                  Header& header) const {
    std::vector<KernelCall> calls;
    for_each_job(rounds, [&](const Job& job) {
      const program::Kernel& kernel = *job.source;
      // After a fault, values are wrong. They must not reach the caller's own tensors.
      const auto is_changed = [&](program::BufferId id) {
        return program_->buffers[id].is_written;
      };
      const bool is_wary =
          header.first_check > 0 && std::ranges::any_of(kernel.buffers, is_changed);
      header.is_wary = is_wary ? 1 : 0;
      calls.emplace_back(job, functions_[kernel.code], shared_bytes(kernel),
                         is_wary || !kernel.checks.empty() ? header : Header());
      header.first_check += std::ssize(kernel.checks);
    });
    return calls;
  }

  void enqueue(std::span<const Round> rounds, Header& header, Object stream) {
    std::vector<KernelCall> calls = calls_for(rounds, header);
    const bool is_captured = is_being_captured(stream);
    const std::scoped_lock lock(mutex_);
    // A side stream would join the capture, and stay in it for other threads too.
    if (calls.size() == 1 || is_captured) {
      for (KernelCall& call : calls) call.launch(stream);
    } else {
      launch_or_replay(rounds, calls, stream);
    }
    if (is_captured) held_->constants.never_free();
    held_->constants.note_use(stream);
  }

  void launch_or_replay(std::span<const Round> rounds, std::vector<KernelCall>& calls,
                        Object stream) {
    bool is_new = false;
    const auto replay = held_->replays.get(key_of(rounds), [&] {
      is_new = true;
      return std::make_shared<std::optional<Replay>>();
    });
    if (is_new) {
      launch_on_streams(calls, dependencies_of(rounds, *program_), stream);
      return;
    }
    if (!*replay) replay->emplace(calls, dependencies_of(rounds, *program_));
    (*replay)->launch(calls, stream);
  }

  void launch_on_streams(std::span<KernelCall> calls, const Dependencies& dependencies,
                         Object own) {
    const std::vector<Placement> placements = place_on_streams(dependencies, kStreams);
    std::array<Object, kStreams> streams = context_->streams;
    streams[0] = own;
    const auto signal = [&](size_t number, Object stream) {
      check(driver().record(event_in(held_->events, number), stream), "record an event");
    };
    const auto wait = [&](size_t number, Object stream) {
      check(driver().wait(stream, event_in(held_->events, number), 0), "wait for an event");
    };

    const size_t start = calls.size();  // the event that follows the host's own work
    std::array<size_t, kStreams> last{};
    last.fill(start);
    signal(start, own);
    for (size_t i = 0; i < calls.size(); ++i) {
      const auto& [number, waits, signals] = placements[i];
      if (std::exchange(last[number], i) == start && number != 0) wait(start, streams[number]);
      for (const size_t other : waits) wait(other, streams[number]);
      calls[i].launch(streams[number]);
      if (signals) signal(i, streams[number]);
    }
    for (const size_t end : std::span(last).subspan(1)) {
      if (end != start) wait(end, own);
    }
  }

  const program::Program* program_;
  Context* context_;
  std::vector<Object> functions_;  // by CodeId
  std::vector<void*> addresses_;
  std::mutex mutex_;  // for its holdings
  std::unique_ptr<Holdings> held_ = std::make_unique<Holdings>(context_->upkeep);
};

}  // namespace

DeviceLoader on_gpu(int ordinal) {
  return [=](const program::Program& program) { return std::make_unique<Gpu>(program, ordinal); };
}

}  // namespace fw::runtime::cuda
