// The driver's functions, on the host's memory.
//
// Work waits until the caller gives up the context or awaits a stream. Then it runs in a random
// order that streams, events and a graph's edges allow, and only as far as that stream needs.
#include "driver.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "block.h"
#include "temporary.h"

namespace {

using fw::emulator::require;

constexpr unsigned kSharedBytesUnasked = 48 << 10;
constexpr int kMostSharedBytes = 99 << 10;  // on the GPUs that have least
constexpr int kMostSharedBytesOnHopper = 227 << 10;

struct Function {
  void* library;
  unsigned most_shared_bytes = kSharedBytesUnasked;
};

struct NodeParameters {
  Function* function;
  unsigned blocks[3];
  unsigned threads[3];
  unsigned shared_bytes;
  void** parameters;
  void** extra;
};

struct LaunchConfiguration {
  unsigned blocks[3];
  unsigned threads[3];
  unsigned shared_bytes;
  void* stream;
};

struct Work {
  std::function<void()> action;
  std::vector<std::shared_ptr<Work>> after;
  bool is_done = false;
};

struct Event {
  std::shared_ptr<Work> after;
};

struct Node {
  std::function<void()> action;
  std::vector<size_t> after;
};
using Graph = std::vector<Node>;  // a node's handle is 1 + its position

struct State {
  std::recursive_mutex context;  // is held while the context is current
  int depth = 0;
  std::map<void*, std::shared_ptr<Work>> last_work;  // by stream
  std::set<void*> own_streams;
  std::set<void*> allocations;  // the context owns those that are never freed
  std::mt19937 random;          // NOLINT(bugprone-random-generator-seed): every run is the same
  EmulatedCounts counts{};
  bool is_capturing = false;
  bool is_capturing_elsewhere = false;
};

State& state() {
  static auto* const only = new State;
  return *only;
}

State& in_context() {
  require(state().depth > 0, "no context is current");
  return state();
}

int& capture_mode() {
  static thread_local int mode = 0;  // CU_STREAM_CAPTURE_MODE_GLOBAL
  return mode;
}

// For the calls that the driver deems unsafe during any thread's capture.
State& outside_captures() {
  require(!(state().is_capturing || state().is_capturing_elsewhere) || capture_mode() == 2,
          "a call invalidates a capture");
  return in_context();
}

void enqueue(void* stream, std::function<void()> action,
             std::vector<std::shared_ptr<Work>> after = {}) {
  std::shared_ptr<Work>& last = in_context().last_work[stream];
  after.push_back(last);
  last = std::make_shared<Work>(Work{std::move(action), std::move(after)});
}

void finish(const std::shared_ptr<Work>& work) {
  if (!work || work->is_done) return;
  std::ranges::shuffle(work->after, state().random);
  for (const auto& earlier : work->after) finish(earlier);
  if (work->action) work->action();
  *work = {.is_done = true};
}

std::function<void()> kernel_action(const NodeParameters& node) {
  require(node.blocks[1] * node.blocks[2] * node.threads[1] * node.threads[2] == 1 && !node.extra,
          "only grids of one dimension are emulated");
  require(node.shared_bytes <= node.function->most_shared_bytes,
          "a kernel takes more shared memory than it has asked for");
  void* library = node.function->library;
  const auto entry = reinterpret_cast<fw::emulator::Entry>(dlsym(library, "emulated_entry"));
  const size_t bytes = *static_cast<size_t*>(dlsym(library, "emulated_parameter_bytes"));
  const auto* start = static_cast<const char*>(node.parameters[0]);
  return [=, parameter = std::vector(start, start + bytes)] {
    fw::emulator::run_grid(entry, parameter.data(), node.blocks[0], node.threads[0],
                           node.shared_bytes);
  };
}

template <typename T>
int destroy(T* object) {
  delete object;
  return 0;
}

}  // namespace

extern "C" {

EmulatedCounts emulated_counts() { return state().counts; }
void emulate_capture(bool is_on) { state().is_capturing = is_on; }
void emulate_capture_elsewhere(bool is_on) { state().is_capturing_elsewhere = is_on; }

int cuInit(unsigned /*flags*/) { return 0; }

// The real NVRTC asks any driver that it finds for a cache.
int cuGetExportTable(const void** /*table*/, const void* /*name*/) { return 801; }  // not supported

int cuGetErrorString(int /*result*/, const char** text) {
  *text = "invalid device ordinal";  // the only error that the runtime meets
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal == 0 ? 0 : 101;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &state();
  return 0;
}

int cuCtxPushCurrent_v2(State* context) {
  context->context.lock();
  ++context->depth;
  return 0;
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode());
  return 0;
}

// The host goes on to use the results, as if its own work came next in its stream.
int cuCtxPopCurrent_v2(void** context) {
  for (const auto& [stream, work] : in_context().last_work) {
    if (!state().own_streams.contains(stream)) finish(work);
  }
  for (const auto& [stream, work] : std::exchange(state().last_work, {}))
    require(!work || work->is_done, "the host's stream does not wait for a side stream");
  *context = &state();
  --state().depth;
  state().context.unlock();
  return 0;
}

int cuModuleLoadData(Function** module, const Elf64_Ehdr* image) {
  ++outside_captures().counts.modules;
  const size_t bytes = image->e_shoff + (image->e_shnum * sizeof(Elf64_Shdr));
  const fw::emulator::TemporaryFile file({reinterpret_cast<const char*>(image), bytes});
  *module = new Function{dlopen(file.path.c_str(), RTLD_NOW)};
  require((*module)->library != nullptr, dlerror());
  return 0;
}

int cuModuleGetFunction(Function** function, Function* module, const char* name) {
  require(dlsym(module->library, name) != nullptr, "a module lacks its kernel");
  *function = module;
  return 0;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
  const bool is_hopper = dlsym(function->library, "emulated_hopper") != nullptr;
  require(attribute == 8 && value <= (is_hopper ? kMostSharedBytesOnHopper : kMostSharedBytes),
          "a kernel asks for too much shared memory");
  function->most_shared_bytes = value;
  return 0;
}

int cuLaunchKernelEx(const LaunchConfiguration* how, Function* function, void** parameters,
                     void** extra) {
  NodeParameters node{function, {}, {}, how->shared_bytes, parameters, extra};
  std::ranges::copy(how->blocks, node.blocks);
  std::ranges::copy(how->threads, node.threads);
  void* stream = how->stream;
  enqueue(stream, kernel_action(node));
  ++state().counts.launches;
  state().counts.side_launches += state().own_streams.contains(stream) ? 1 : 0;
  return 0;
}

int cuMemAllocAsync(void** address, size_t bytes, void* /*stream*/) {
  ++outside_captures().counts.allocations;
  require(bytes > 0, "an allocation is empty");
  *address = std::malloc(bytes);
  state().allocations.insert(*address);
  return 0;
}

int cuMemFreeAsync(void* address, void* stream) {
  ++outside_captures().counts.frees;
  require(state().allocations.erase(address) == 1, "what is freed is no allocation");
  enqueue(stream, [=] { std::free(address); });
  finish(state().last_work[stream]);
  return 0;
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return 0;
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
}

int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream) {
  enqueue(stream, [=] { std::memset(to, value, bytes); });
  return 0;
}

int cuStreamCreate(void** stream, unsigned /*flags*/) {
  *stream = new char;
  in_context().own_streams.insert(*stream);
  return 0;
}

int cuStreamSynchronize(void* stream) {
  finish(outside_captures().last_work[stream]);
  ++state().counts.waits;
  return 0;
}

int cuStreamIsCapturing(void* /*stream*/, int* status) {
  *status = in_context().is_capturing ? 1 : 0;
  return 0;
}

int cuEventCreate(Event** event, unsigned /*flags*/) {
  *event = new Event;
  return 0;
}

int cuEventDestroy_v2(Event* event) { return destroy(event); }

int cuEventRecord(Event* event, void* stream) {
  event->after = in_context().last_work[stream];
  return 0;
}

int cuStreamWaitEvent(void* stream, Event* event, unsigned /*flags*/) {
  enqueue(stream, nullptr, {event->after});
  return 0;
}

int cuGraphCreate(Graph** graph, unsigned /*flags*/) {
  *graph = new Graph;
  return 0;
}

int cuGraphDestroy(Graph* graph) { return destroy(graph); }
int cuGraphExecDestroy(Graph* instance) { return destroy(instance); }

int cuGraphAddKernelNode_v2(size_t* node, Graph* graph, const size_t* after, size_t count,
                            const NodeParameters* parameters) {
  graph->push_back({kernel_action(*parameters), {after, after + count}});
  *node = graph->size();
  return 0;
}

int cuGraphAddDependencies_v2(Graph* graph, const size_t* from, const size_t* to,
                              const void* /*kinds*/, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    std::vector<size_t>& after = graph->at(to[i] - 1).after;
    require(std::ranges::count(after, from[i]) == 0, "a node has a dependency twice");
    after.push_back(from[i]);
  }
  return 0;
}

int cuGraphInstantiateWithFlags(Graph** instance, const Graph* graph,
                                unsigned long long /*flags*/) {
  *instance = new Graph(*graph);
  return 0;
}

int cuGraphExecKernelNodeSetParams_v2(Graph* instance, size_t node,
                                      const NodeParameters* parameters) {
  instance->at(node - 1).action = kernel_action(*parameters);
  ++in_context().counts.node_updates;
  return 0;
}

int cuGraphLaunch(const Graph* instance, void* stream) {
  require(!in_context().is_capturing, "a graph is launched into a capture");
  std::vector<std::shared_ptr<Work>> works = {state().last_work[stream]};
  for (const Node& node : *instance) {
    Work work{node.action, {works[0]}};
    for (const size_t other : node.after) work.after.push_back(works.at(other));
    works.push_back(std::make_shared<Work>(std::move(work)));
  }
  enqueue(stream, nullptr, std::move(works));
  ++state().counts.graph_launches;
  return 0;
}
}
