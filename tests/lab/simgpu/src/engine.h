// The emulated device: streams that run their operations in order, on a virtual clock.
//
// No thread executes an operation. `advance` works out from the clock which ones must have ended
// by now, so a device's times are exact even on a loaded machine.
//
// Global containers are allocated with `new` and never destroyed, because torch calls CUDA from
// its own static destructors.
#pragma once
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "gpus.h"

// The first statement of an emulated call. It declares `lock`, which guards all state.
#define ENTER          \
  note_call(__func__); \
  Lock lock(engine_mutex)

using Lock = std::unique_lock<std::mutex>;
using Effect = std::function<void(double end)>;

constexpr double NOT_YET = -1;  // in place of a time

// What a stretch of a device's time goes into.
enum Use { COMPUTE, WAIT_FOR_PEERS, TRANSFER, NOTHING };

// An entry of a stream: a kernel, a copy, a collective, an event, or a wait for an event.
struct Operation {
  double seconds = 0;  // how long it takes once its gate has opened
  Use use = NOTHING;
  // Given the time at which the stream reached it, returns when it may go on, or NOT_YET.
  std::function<double(double start)> gate;
  Effect finish;
  // Runs at each launch, and so again at each replay of a graph.
  std::function<void(Operation&)> prepare;
  double queued = 0, start = NOT_YET, opened = NOT_YET;
};

struct Graph {
  std::vector<Operation> operations;
  int mode = 0;    // a cudaStreamCaptureMode
  int thread = 0;  // the one that began the capture
  bool spoilt = false;
};

struct Stream {
  int device = 0;
  int priority = 0;
  bool is_blocking = false;  // made without cudaStreamNonBlocking, as none of torch's is
  std::deque<Operation> queue;
  double free_at = 0;        // when its last operation ended
  Graph* capture = nullptr;  // where its launches go instead, during a capture
};

extern std::mutex engine_mutex;
extern thread_local int current_device;
extern int sticky_error;  // a fault on the device, which every later call returns

double now();
void note_call(const char* name);

// These need the lock.
std::vector<Stream*>& streams();
bool has_context(int device);
void need_context(int device);
Stream* stream_of(void* handle);
// Finishes every operation that is due.
void advance();
// Blocks the calling thread, which spins as it does under CUDA's default.
void host_wait(Lock& lock, const std::function<bool()>& is_done);
// Blocks while the stream's queue is full.
void enqueue(Lock& lock, Stream* stream, Operation operation);
void launch_kernel(Lock& lock, void* stream, double seconds, Effect effect = nullptr);
// The share of the last `seconds` in which this process had anything running on a device.
double busy_share(double seconds);
