// The part of CUDA's driver API that is used, as cuda.h of release 12.3 and later declares it. Its
// handles and its addresses are all plain pointers here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "base/shared_library.h"

namespace fw::runtime::cuda {

using Result = int;  // 0 for success
using Object = void*;

// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNode {
  Object function = nullptr;
  unsigned blocks[3] = {};
  unsigned threads[3] = {};
  unsigned shared_bytes = 0;
  void** parameters = nullptr;
  void** extra = nullptr;
  Object kernel = nullptr;
  Object context = nullptr;
};

// CUlaunchAttribute, with an int for its value
struct LaunchAttribute {
  int name = 0;
  alignas(8) int value[16] = {};
};

// CUlaunchConfig
struct LaunchConfiguration {
  unsigned blocks[3] = {};
  unsigned threads[3] = {};
  unsigned shared_bytes = 0;
  Object stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

// CUgraphEdgeData. A programmatic edge lets a kernel start when the one before it says so.
struct Edge {
  uint8_t from_port = 0;
  uint8_t to_port = 0;
  uint8_t type = 0;
  uint8_t reserved[5] = {};
};
inline constexpr Edge kProgrammaticEdge{.from_port = 1, .type = 1};

// CUtensorMap
struct alignas(64) EncodedMap {
  uint64_t words[16] = {};
};

inline constexpr int kStartsEarly = 6;      // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
inline constexpr int kMostSharedBytes = 8;  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
inline constexpr unsigned kNonBlocking = 1;  // CU_STREAM_NON_BLOCKING
inline constexpr unsigned kUntimed = 2;      // CU_EVENT_DISABLE_TIMING
inline constexpr int kRelaxedCapture = 2;    // CU_STREAM_CAPTURE_MODE_RELAXED

struct Driver {
  SharedLibrary library{"libcuda.so.1", "NVIDIA's driver"};

  // clang-format off
  Result (*initialize)(unsigned flags)                    = library["cuInit"];
  Result (*describe)(Result, const char**)                = library["cuGetErrorString"];
  Result (*get_device)(int*, int ordinal)                 = library["cuDeviceGet"];
  Result (*retain_context)(Object*, int device)           = library["cuDevicePrimaryCtxRetain"];
  Result (*push_context)(Object)                          = library["cuCtxPushCurrent_v2"];
  Result (*pop_context)(Object*)                          = library["cuCtxPopCurrent_v2"];
  Result (*swap_capture_mode)(int*)                       = library["cuThreadExchangeStreamCaptureMode"];

  Result (*load_module)(Object*, const void* image)       = library["cuModuleLoadData"];
  Result (*get_function)(Object*, Object, const char*)    = library["cuModuleGetFunction"];
  Result (*set_attribute)(Object, int name, int value)    = library["cuFuncSetAttribute"];
  Result (*launch)(const LaunchConfiguration*, Object function, void** parameters, void** extra)
                                                          = library["cuLaunchKernelEx"];
  Result (*encode_map)(EncodedMap*, int type, unsigned rank, void* start, const int64_t* extents,
                       const int64_t* strides, const unsigned* box, const unsigned* steps,
                       int interleave, int swizzle, int l2_promotion, int fill)
                                                          = library["cuTensorMapEncodeTiled"];

  Result (*allocate)(void**, size_t, Object stream)       = library["cuMemAllocAsync"];
  Result (*free)(void*, Object stream)                    = library["cuMemFreeAsync"];
  Result (*upload)(void*, const void*, size_t, Object)    = library["cuMemcpyHtoDAsync_v2"];
  Result (*download)(void*, const void*, size_t, Object)  = library["cuMemcpyDtoHAsync_v2"];
  Result (*copy)(void*, const void*, size_t, Object)      = library["cuMemcpyDtoDAsync_v2"];
  Result (*fill)(void*, unsigned char, size_t, Object)    = library["cuMemsetD8Async"];

  Result (*create_stream)(Object*, unsigned flags)        = library["cuStreamCreate"];
  Result (*await_stream)(Object)                          = library["cuStreamSynchronize"];
  Result (*is_capturing)(Object, int* status)             = library["cuStreamIsCapturing"];
  Result (*create_event)(Object*, unsigned flags)         = library["cuEventCreate"];
  Result (*destroy_event)(Object)                         = library["cuEventDestroy_v2"];
  Result (*record)(Object event, Object stream)           = library["cuEventRecord"];
  Result (*wait)(Object stream, Object event, unsigned)   = library["cuStreamWaitEvent"];

  Result (*create_graph)(Object*, unsigned flags)         = library["cuGraphCreate"];
  Result (*destroy_graph)(Object)                         = library["cuGraphDestroy"];
  Result (*add_node)(Object*, Object graph, const Object* after, size_t count, const KernelNode*)
                                                          = library["cuGraphAddKernelNode_v2"];
  Result (*add_edges)(Object graph, const Object* from, const Object* to, const Edge*, size_t count)
                                                          = library["cuGraphAddDependencies_v2"];
  Result (*instantiate)(Object*, Object graph, unsigned long long flags)
                                                          = library["cuGraphInstantiateWithFlags"];
  Result (*destroy_instance)(Object)                      = library["cuGraphExecDestroy"];
  Result (*update_node)(Object instance, Object node, const KernelNode*)
                                                          = library["cuGraphExecKernelNodeSetParams_v2"];
  Result (*launch_instance)(Object, Object stream)        = library["cuGraphLaunch"];
  // clang-format on
};

// Throws Unsupported if the machine has none.
const Driver& driver();

// Throws unless it is a success.
void check(Result result, const char* action);

using Owned = std::unique_ptr<void, Result (*)(Object)>;

// Calls one of the driver's functions that return an object through their first parameter.
template <typename Create, typename... Arguments>
Object create(const char* action, Create function, Arguments... arguments) {
  Object object = nullptr;
  check(function(&object, arguments...), action);
  return object;
}

// It is created when it is first asked for.
template <typename Key>
Object event_in(std::map<Key, Owned>& events, Key key) {
  if (!events.contains(key)) {
    events.try_emplace(key, create("create an event", driver().create_event, kUntimed),
                       driver().destroy_event);
  }
  return events.at(key).get();
}

// Makes a context this thread's for a while. If that fails, so does what is done meanwhile.
//
// By default, to allocate or to await a stream would invalidate a capture in any thread. This
// relaxes that rule, since those calls of ours never concern a stream that is being captured.
class InContext {
 public:
  explicit InContext(Object context);
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  const Driver* driver_;
  bool is_pushed_;
  int capture_mode_ = kRelaxedCapture;
};

}  // namespace fw::runtime::cuda
