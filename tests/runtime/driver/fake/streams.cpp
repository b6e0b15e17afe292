// The stand-in driver's streams, events and graphs, and the rules of capture.
#include <utility>

#include "tests/runtime/driver/fake/state.h"

struct CUgraphExec_st : CUgraph_st {};

struct CUuserObject_st {
  std::shared_ptr<void> owner;
};

struct CUevent_st {
  CUstream stream = nullptr;
  CUgraph capture = nullptr;
};

namespace fake {
namespace {

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
void (*current_observer)(const char*, CUstream, CUstream) = nullptr;

template <typename Predicate>
CUresult invalidate_captures(CUresult error, Predicate is_hit) {
  CUresult result = check_context();
  for (CUstream stream : state().capturing) {
    if (!is_hit(*stream)) continue;
    stream->capture->invalidated = true;
    result = error;
  }
  return result;
}

bool is_capturing(CUstream stream) { return stream != nullptr && stream->capture != nullptr; }

}  // namespace

void observe(const char* what, CUstream stream, CUstream other) {
  if (current_observer != nullptr) current_observer(what, stream, other);
}

CUresult check_stream(CUstream stream) {
  if (const CUresult result = check_context(); result != CUDA_SUCCESS) return result;
  if (stream != nullptr) return stream->context == current()->id ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  return invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [](CUstream_st& other) {
    return other.blocking && other.context == current()->id;
  });
}

CUresult check_unsafe() {
  return invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](CUstream_st& stream) {
    if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    if (stream.capture->thread == std::this_thread::get_id())
      return stream.capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           stream.capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void enqueue(CUstream stream, std::function<void()> work) {
  if (is_capturing(stream)) {
    stream->capture->work.push_back(std::move(work));
  } else {
    work();
  }
}

}  // namespace fake

using namespace fake;

void fake_set_observer(void (*observer)(const char*, CUstream, CUstream)) { current_observer = observer; }

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  FAKE_ENTER(check_context());
  return give(stream,
              new CUstream_st{current()->id, state().next_id++, (flags & CU_STREAM_NON_BLOCKING) == 0});
}
CUresult cuStreamDestroy(CUstream stream) {
  FAKE_ENTER(CUDA_SUCCESS);
  state().capturing.erase(stream);
  delete stream;
  return CUDA_SUCCESS;
}
// cuda.h does not say that a capture allows this.
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  if (is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return give(id, stream == nullptr ? 0 : stream->id);
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  FAKE_ENTER(CUDA_SUCCESS);
  for (auto& [device, candidate] : state().contexts)
    if (candidate.id == stream->context) return give(context, &candidate);
  return CUDA_ERROR_INVALID_HANDLE;
}
CUresult cuStreamSynchronize(CUstream stream) {
  FAKE_ENTER(check_stream(stream));
  observe("synchronize", stream);
  ++gpu().synchronized;
  if (stream == nullptr) ++gpu().synchronized_default_stream;
  if (!is_capturing(stream)) return check_unsafe();
  return invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                             [&](CUstream_st& other) { return &other == stream; });
}
CUresult cuCtxSynchronize() {
  FAKE_ENTER(cuStreamSynchronize(nullptr));
  return invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                             [](CUstream_st& stream) { return stream.context == current()->id; });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph* graph,
                                const CUgraphNode**, const CUgraphEdgeData**, size_t*) {
  if (graph != nullptr && is_capturing(stream)) *graph = stream->capture;
  return cuStreamIsCapturing(stream, status);
}
CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  if (count != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) return CUDA_ERROR_INVALID_VALUE;
  return give(object, new CUuserObject_st{{pointer, destroy}});
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
  if (count != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE) undefined("it can only move an object into a graph");
  graph->objects.push_back(std::unique_ptr<CUuserObject_st>(object)->owner);
  return CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  FAKE_ENTER(check_stream(stream));
  if (stream == nullptr || is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  stream->capture = new CUgraph_st{.mode = mode};
  state().capturing.insert(stream);
  return CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  FAKE_ENTER(check_stream(stream));
  if (state().capturing.erase(stream) == 0) return CUDA_ERROR_ILLEGAL_STATE;
  std::unique_ptr<CUgraph_st> captured(std::exchange(stream->capture, nullptr));
  return captured->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : give(graph, captured.release());
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  *count = std::min(*count, graph->nodes.size());
  for (size_t index = 0; index < *count; ++index) nodes[index] = &graph->nodes[index];
  return CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* kernel) {
  return give(kernel, node->kernel);
}
CUresult cuGraphInstantiate(CUgraphExec* instance, CUgraph graph, unsigned long long) {
  return give(instance, new CUgraphExec_st{*graph});
}
CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  FAKE_ENTER(check_stream(stream));
  for (const auto& work : instance->work) enqueue(stream, work);
  return CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) {
  FAKE_ENTER(CUDA_SUCCESS);
  delete graph;
  return CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec instance) {
  FAKE_ENTER(CUDA_SUCCESS);
  delete instance;
  return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext, CUevent) { return CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent) {
  FAKE_ENTER(check_unsafe());
  return gpu().is_busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, new CUevent_st); }
CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
  FAKE_ENTER(check_stream(stream));
  return give(event, {stream, is_capturing(stream) ? stream->capture : nullptr});
}
// The real driver also lets a stream join a capture by waiting for an event in it.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  FAKE_ENTER(check_stream(stream));
  observe("wait", stream, event->stream);
  if (event->capture == (is_capturing(stream) ? stream->capture : nullptr)) return CUDA_SUCCESS;
  return invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                             [&](CUstream_st& other) { return &other == stream || &other == event->stream; });
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return give(milliseconds, 1); }
