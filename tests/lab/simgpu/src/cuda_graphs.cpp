// CUDA's runtime: graphs. A replay runs what was captured in order, on one stream.
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cuda.h"

namespace {

auto& captures = *new std::vector<Graph*>;  // those in progress
thread_local int thread_capture_mode = cudaStreamCaptureModeGlobal;

// The rule in the documentation of cudaThreadExchangeStreamCaptureMode.
bool forbids_unsafe_calls(const Graph& capture) {
  if (thread_capture_mode == cudaStreamCaptureModeRelaxed) return false;
  if (capture.thread == gettid()) return capture.mode != cudaStreamCaptureModeRelaxed;
  return capture.mode == cudaStreamCaptureModeGlobal &&
         thread_capture_mode == cudaStreamCaptureModeGlobal;
}

int capture_status(const Graph* capture) {
  if (!capture) return cudaStreamCaptureStatusNone;
  return capture->spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
}

}  // namespace

bool spoils_capture(const char* call) {
  for (Graph* capture : captures) {
    if (!forbids_unsafe_calls(*capture)) continue;
    fprintf(stderr, "simgpu: %s in thread %d spoils a graph's capture\n", call, gettid());
    capture->spoilt = true;
    return true;
  }
  return false;
}

Graph* capture_that_blocks(void* stream) {
  if (uintptr_t(stream) > uintptr_t(cudaStreamLegacy)) return nullptr;
  for (Stream* other : streams()) {
    if (other->is_blocking && other->capture && other->device == current_device) {
      return other->capture;
    }
  }
  return nullptr;
}

bool is_being_captured(const Graph* graph) {
  return std::count(captures.begin(), captures.end(), graph);
}

API int cudaThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, thread_capture_mode);
  return 0;
}

API int cudaStreamBeginCapture(void* stream, int mode) {
  ENTER;
  captures.push_back(new Graph{{}, mode, gettid()});
  stream_of(stream)->capture = captures.back();
  return 0;
}

API int cudaStreamEndCapture(void* stream, Graph** out) {
  ENTER;
  Graph* graph = *out = stream_of(stream)->capture;
  if (!graph) return fail(cudaErrorIllegalState);
  for (Stream* joined : streams()) {
    if (joined->capture == graph) joined->capture = nullptr;
  }
  captures.erase(std::find(captures.begin(), captures.end(), graph));
  return graph->spoilt ? fail(cudaErrorStreamCaptureInvalidated) : 0;
}

API int cudaStreamIsCapturing(void* stream, int* status) {
  ENTER;
  if (capture_that_blocks(stream)) return fail(cudaErrorStreamCaptureImplicit);
  *status = capture_status(stream_of(stream)->capture);
  return 0;
}

API int cudaStreamGetCaptureInfo(void* stream, int* status, uintptr_t* id, Graph** graph,
                                 void** nodes, void** edges, size_t* count) {
  ENTER;
  Graph* capture = stream_of(stream)->capture;
  *status = capture_status(capture);
  if (id) *id = uintptr_t(capture);
  if (graph) *graph = capture;
  if (nodes) *nodes = nullptr;
  if (edges) *edges = nullptr;
  if (count) *count = 0;
  return 0;
}

API int cudaGraphGetNodes(Graph* graph, void* /*nodes*/, size_t* count) {
  *count = graph->operations.size();
  return 0;
}

API int cudaGraphInstantiate(Graph** executable, Graph* graph) {
  *executable = graph;
  return 0;
}

API int cudaGraphInstantiateWithFlags(Graph** executable, Graph* graph) {
  return cudaGraphInstantiate(executable, graph);
}

API int cudaGraphLaunch(Graph* graph, void* stream) {
  ENTER;
  for (const Operation& operation : graph->operations) enqueue(lock, stream_of(stream), operation);
  return fail(sticky_error);
}

API int cudaUserObjectCreate(void** handle, void* object) {
  *handle = object;
  return 0;
}

SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
SUCCEEDS(cudaGraphRetainUserObject)
SUCCEEDS(cudaUserObjectRelease)
