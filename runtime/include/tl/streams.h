// Order between CUDA streams, for a host that has no CUDA library of its own.
#pragma once

#include <tl/executable.h>

namespace tl {

// Both work in the current context. A thread that has none is given the primary context of GPU `ordinal`.

// Whether the stream's work goes into a graph, so that nothing may wait for it outside that graph.
bool is_capturing(Stream stream, int ordinal = 0);
// Holds the later work of `waiter` back until `other` has finished what it has now. The host does not wait.
void wait_for_stream(Stream waiter, Stream other, int ordinal = 0);

}  // namespace tl
