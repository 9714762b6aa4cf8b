// What the parts of CUDA's runtime share. Its handles are untyped pointers here.
#pragma once
#include <driver_types.h>

#include "engine.h"

// Returns the error, and keeps it for cudaGetLastError.
int fail(int error);
// CUDA's rule for a call that is unsafe while a graph is captured: it fails, and so does the
// capture. Returns whether that has happened.
bool spoils_capture(const char* call);
#define UNSAFE_IN_CAPTURE \
  if (spoils_capture(__func__)) return fail(cudaErrorStreamCaptureUnsupported)

// What a kernel of torch does to memory, or null if that is not emulated.
Effect effect_of_kernel(const char* mangled_name, void** arguments);
// The capture of a blocking stream, which makes the default stream unusable. Null for any other.
Graph* capture_that_blocks(void* stream);
bool is_being_captured(const Graph* graph);
int synchronize_stream(Lock& lock, Stream* stream);
int synchronize_device(Lock& lock);
