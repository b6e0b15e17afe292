// What the files of the stand-in driver share.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "tests/runtime/driver/fake/driver.h"

struct CUctx_st {
  CUdevice device;
  unsigned long long id;
  bool is_destroyed = false;
};

struct CUgraphNode_st {
  CUDA_KERNEL_NODE_PARAMS kernel;  // without its parameters
};

struct CUgraph_st {
  std::vector<CUgraphNode_st> nodes;
  std::vector<std::function<void()>> work;
  std::vector<std::shared_ptr<void>> objects;
  std::thread::id thread = std::this_thread::get_id();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool invalidated = false;
};

struct CUstream_st {
  unsigned long long context;
  unsigned long long id;
  bool blocking;
  CUgraph capture = nullptr;
};

struct CUfunc_st {
  unsigned long long context;
  std::string name;
  int shared_bytes = 48 << 10;
  bool large_clusters = false;
};

struct CUmod_st {
  unsigned long long context;
  std::string image;
  std::deque<CUfunc_st> functions;
};

namespace fake {

struct State {
  std::recursive_mutex mutex;
  unsigned long long next_id = 1;
  std::map<CUdevice, CUctx_st> contexts;
  std::map<CUdeviceptr, size_t> memory;
  std::map<CUmodule, std::unique_ptr<CUmod_st>> modules;
  std::set<CUstream> capturing;
};
State& state();

// Null if the thread has none.
CUcontext current();

// Tells the observer, if there is one.
void observe(const char* what, CUstream stream, CUstream other = nullptr);

// For a call that works in the current context.
CUresult check_context();
// For one that works on a stream too.
CUresult check_stream(CUstream stream);
// For one that is unsafe during a capture, which it then invalidates.
CUresult check_unsafe();

[[noreturn]] void undefined(const char* what);

template <typename Value>
CUresult give(Value* destination, std::type_identity_t<Value> value) {
  *destination = value;
  return CUDA_SUCCESS;
}

inline void* host(CUdeviceptr pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace fake

// Starts a call: takes the lock, and returns unless `check` passes.
#define FAKE_ENTER(check)                           \
  const std::scoped_lock lock(fake::state().mutex); \
  if (const CUresult result = (check); result != CUDA_SUCCESS) return result
