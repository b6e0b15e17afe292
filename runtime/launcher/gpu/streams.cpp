// Order between CUDA streams.
#include <tl/streams.h>

#include "runtime/launcher/gpu/context.h"
#include "runtime/launcher/gpu/event.h"

namespace gpu = tlc::gpu;

bool tl::is_capturing(Stream stream, int ordinal) {
  // The default stream cannot capture, and asking it is an error while a blocking stream does.
  if (stream == nullptr) return false;
  gpu::Context::current(ordinal);
  return gpu::Destination(stream).graph != nullptr;
}

void tl::wait_for_stream(Stream waiter, Stream other, int ordinal) {
  gpu::Context::current(ordinal);
  const gpu::Event finished(CU_EVENT_DISABLE_TIMING);
  finished.record(other);
  finished.hold_back(waiter);
}
