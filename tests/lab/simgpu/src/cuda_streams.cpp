// CUDA's runtime: streams and events. No stream waits for the default one, as none of torch's does.
#include "cuda.h"

namespace {

struct Event {
  int device;
  bool has_timing;
  // When the stream reached its latest record, or NOT_YET. Null if it was never recorded.
  std::shared_ptr<double> reached_at;
  Graph* capture = nullptr;  // set if its latest record went into a graph

  bool is_pending() const { return reached_at && *reached_at == NOT_YET; }
};

std::shared_ptr<double> enqueue_marker(Lock& lock, Stream* stream) {
  auto reached_at = std::make_shared<double>(NOT_YET);
  enqueue(lock, stream, {0, NOTHING, nullptr, [reached_at](double end) { *reached_at = end; }});
  return reached_at;
}

int wait_for_marker(Lock& lock, std::shared_ptr<double> reached_at) {
  host_wait(lock, [&] { return *reached_at != NOT_YET; });
  return fail(sticky_error);
}

}  // namespace

int synchronize_stream(Lock& lock, Stream* stream) {
  if (stream->capture) {
    stream->capture->spoilt = true;
    return fail(cudaErrorStreamCaptureUnsupported);
  }
  return wait_for_marker(lock, enqueue_marker(lock, stream));
}

API int cudaStreamCreateWithPriority(void** stream, unsigned flags, int priority) {
  ENTER;
  need_context(current_device);
  streams().push_back(new Stream{current_device, priority, !(flags & cudaStreamNonBlocking)});
  *stream = streams().back();
  return 0;
}

API int cudaStreamCreate(void** stream) { return cudaStreamCreateWithPriority(stream, 0, 0); }
API int cudaStreamCreateWithFlags(void** stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
SUCCEEDS(cudaStreamDestroy)

API int cudaStreamGetPriority(void* stream, int* priority) {
  ENTER;
  *priority = stream_of(stream)->priority;
  return 0;
}

API int cudaStreamSynchronize(void* stream) {
  ENTER;
  UNSAFE_IN_CAPTURE;
  return synchronize_stream(lock, stream_of(stream));
}

API int cudaStreamQuery(void* stream) {
  ENTER;
  UNSAFE_IN_CAPTURE;
  if (Graph* capture = capture_that_blocks(stream)) {
    capture->spoilt = true;
    return fail(cudaErrorStreamCaptureImplicit);
  }
  advance();
  if (sticky_error) return fail(sticky_error);
  return stream_of(stream)->queue.empty() ? 0 : cudaErrorNotReady;
}

API int cudaStreamWaitEvent(void* handle, Event* event) {
  ENTER;
  Stream* stream = stream_of(handle);
  if (event->capture) {
    // Waiting for a captured event is how a second stream joins a capture.
    if (is_being_captured(event->capture)) stream->capture = event->capture;
  } else if (event->reached_at && !stream->capture) {
    enqueue(lock, stream, {0, NOTHING, [at = event->reached_at](double) { return *at; }});
  }
  return fail(sticky_error);
}

API int cudaEventCreateWithFlags(Event** event, unsigned flags) {
  ENTER;
  need_context(current_device);
  *event = new Event{current_device, !(flags & cudaEventDisableTiming)};
  return 0;
}

API int cudaEventCreate(Event** event) { return cudaEventCreateWithFlags(event, 0); }

API int cudaEventDestroy(Event* event) {
  ENTER;
  delete event;
  return 0;
}

API int cudaEventRecord(Event* event, void* handle) {
  ENTER;
  Stream* stream = stream_of(handle);
  if (stream->device != event->device) return fail(cudaErrorInvalidResourceHandle);
  event->capture = stream->capture;
  if (event->capture) return 0;
  event->reached_at = enqueue_marker(lock, stream);
  return fail(sticky_error);
}

API int cudaEventRecordWithFlags(Event* event, void* stream) {
  return cudaEventRecord(event, stream);
}

API int cudaEventQuery(Event* event) {
  ENTER;
  UNSAFE_IN_CAPTURE;
  if (event->capture) return fail(cudaErrorCapturedEvent);
  advance();
  if (sticky_error) return fail(sticky_error);
  return event->is_pending() ? cudaErrorNotReady : 0;
}

API int cudaEventSynchronize(Event* event) {
  ENTER;
  UNSAFE_IN_CAPTURE;
  return event->reached_at ? wait_for_marker(lock, event->reached_at) : fail(sticky_error);
}

API int cudaEventElapsedTime(float* milliseconds, Event* first, Event* second) {
  ENTER;
  advance();
  for (Event* event : {first, second}) {
    if (!event->reached_at || !event->has_timing) return fail(cudaErrorInvalidResourceHandle);
  }
  if (first->is_pending() || second->is_pending()) return cudaErrorNotReady;
  *milliseconds = (*second->reached_at - *first->reached_at) * 1e3;
  return 0;
}
