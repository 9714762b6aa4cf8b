#include "engine.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <set>
#include <string>
#include <thread>

std::mutex engine_mutex;
thread_local int current_device = 0;
int sticky_error = 0;

namespace {

using Span = std::pair<double, double>;
constexpr size_t QUEUE_LENGTH = 1024;

auto& spans_by_use = *new std::vector<std::vector<Span>>(NOTHING);
auto& has_work = *new std::condition_variable;
Stream* default_streams[MAX_GPUS];  // by device; a device has one once it has a context
double host_waited = 0;

void account(Use use, double from, double to) {
  if (use == NOTHING || to <= from) return;
  auto& spans = spans_by_use[use];
  if (!spans.empty() && spans.back().second == from) {
    spans.back().second = to;
  } else {
    spans.push_back({from, to});
  }
}

// The seconds between `from` and `to` in which the device was in any of the uses up to `last`.
double seconds_covered(Use last, double from, double to) {
  std::vector<Span> spans;
  for (int use = 0; use <= last; use++) {
    for (const Span& span : spans_by_use[use]) {
      if (span.second > from) spans.push_back(span);
    }
  }
  for (Stream* stream : streams()) {
    if (stream->queue.empty()) continue;
    const Operation& running = stream->queue.front();
    Use use = running.use == TRANSFER && running.opened == NOT_YET ? WAIT_FOR_PEERS : running.use;
    if (use <= last && running.start != NOT_YET) spans.push_back({running.start, to});
  }
  std::sort(spans.begin(), spans.end());
  double sum = 0;
  for (auto [begin, end] : spans) {
    begin = std::max(begin, from);
    end = std::min(end, to);
    if (end > begin) {
      sum += end - begin;
      from = end;
    }
  }
  return sum;
}

bool is_anything_queued() {
  auto is_busy = [](Stream* stream) { return !stream->queue.empty(); };
  return std::any_of(streams().begin(), streams().end(), is_busy);
}

// Keeps the streams moving while the host makes no call. Times do not depend on when it wakes.
void device_thread() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  pthread_setname_np(pthread_self(), "simgpu");
  while (true) {
    {
      Lock lock(engine_mutex);
      has_work.wait(lock, is_anything_queued);
      advance();
    }
    usleep(1000);
  }
}

// Returns whether the stream's first operation had ended by `time`.
bool finish_first(Stream& stream, double time) {
  Operation& first = stream.queue.front();
  if (first.start == NOT_YET) first.start = std::max(stream.free_at, first.queued);
  if (first.opened == NOT_YET) first.opened = first.gate ? first.gate(first.start) : first.start;
  if (first.opened == NOT_YET) return false;
  first.opened = std::max(first.opened, first.start);
  double end = first.opened + first.seconds;
  if (end > time) return false;
  if (first.use == TRANSFER) account(WAIT_FOR_PEERS, first.start, first.opened);
  account(first.use, first.opened, end);
  if (first.finish) first.finish(end);
  stream.free_at = end;
  stream.queue.pop_front();
  return true;
}

// A real process holds the device file of every GPU that it sees, and that of a GPU on which it has
// a context many times over. The files exist only under `driver-files`.
void open_device_file(int gpu, int times) {
  std::string path = "/dev/nvidia" + std::to_string(gpu);
  while (times--) open(path.c_str(), O_RDWR | O_CLOEXEC);
}

// Appends a line of JSON to the file that SIMGPU_CONTEXTS names. With it a test can see which
// GPUs an unchanged script has opened, and on which CPUs it ran at the time.
void log_context(int device) {
  const char* path = getenv("SIMGPU_CONTEXTS");
  if (!path) return;
  char host[256] = "";
  gethostname(host, sizeof host - 1);
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::string cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (CPU_ISSET(cpu, &allowed)) cpus += (cpus.empty() ? "" : ", ") + std::to_string(cpu);
  }
  const char* rank = getenv("RANK");
  int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0644);
  dprintf(file, "{\"host\": \"%s\", \"pid\": %d, \"rank\": %s, \"gpu\": %d, \"cpus\": [%s]}\n",
          host, getpid(), rank ? rank : "null", gpu_of(device), cpus.c_str());
  close(file);
}

}  // namespace

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void note_call(const char* name) {
  static const bool audit = knob("AUDIT", 0);
  if (!audit) return;
  thread_local auto& seen = *new std::set<const char*>;
  if (seen.insert(name).second) {
    fprintf(stderr, "simgpu: pid %d thread %d calls %s\n", getpid(), gettid(), name);
  }
}

std::vector<Stream*>& streams() {
  static auto& all = *new std::vector<Stream*>;
  return all;
}

bool has_context(int device) { return default_streams[device]; }

void need_context(int device) {
  if (has_context(device)) return;
  if (knob("AUDIT", 0)) {
    fprintf(stderr, "simgpu: pid %d thread %d makes a context on device %d\n", getpid(), gettid(),
            device);
  }
  log_context(device);
  if (streams().empty()) {
    std::thread(device_thread).detach();
    for (int gpu : visible_gpus()) open_device_file(gpu, 1);
  }
  open_device_file(gpu_of(device), 4);
  default_streams[device] = new Stream{device};
  streams().push_back(default_streams[device]);
}

Stream* stream_of(void* handle) {
  // 0, 1 and 2 are CUDA's names for the default stream.
  if (uintptr_t(handle) > 2) return static_cast<Stream*>(handle);
  need_context(current_device);
  return default_streams[current_device];
}

void advance() {
  double time = now();
  // One stream's event may release another stream, so repeat until nothing moves.
  for (bool moved = true; moved;) {
    moved = false;
    for (Stream* stream : streams()) {
      while (!stream->queue.empty() && finish_first(*stream, time)) moved = true;
    }
  }
}

void host_wait(Lock& lock, const std::function<bool()>& is_done) {
  static const bool spins = knob("SPIN", 1);
  double began = now();
  for (advance(); !is_done() && !sticky_error; advance()) {
    lock.unlock();
    if (spins) {
      for (double until = now() + 20e-6; now() < until;) continue;
    } else {
      usleep(200);
    }
    lock.lock();
  }
  host_waited += now() - began;
}

void enqueue(Lock& lock, Stream* stream, Operation operation) {
  if (stream->capture) {
    stream->capture->operations.push_back(std::move(operation));
    return;
  }
  auto has_room = [stream] { return stream->queue.size() < QUEUE_LENGTH; };
  if (!has_room()) host_wait(lock, has_room);
  if (operation.prepare) operation.prepare(operation);
  operation.queued = now();
  stream->queue.push_back(std::move(operation));
  if (stream->queue.size() == 1) has_work.notify_one();
}

void launch_kernel(Lock& lock, void* handle, double seconds, Effect effect) {
  static const double shortest = knob("KERNEL_US", 3) * 1e-6;
  static double slowness_by_device[MAX_GPUS];
  Stream* stream = stream_of(handle);
  double& slowness = slowness_by_device[stream->device];
  if (!slowness) slowness = knob("SLOWNESS", 1, gpu_of(stream->device));
  seconds = std::max(seconds, shortest) * slowness;
  enqueue(lock, stream, {seconds, COMPUTE, nullptr, std::move(effect)});
}

double busy_share(double seconds) {
  advance();
  return seconds_covered(TRANSFER, now() - seconds, now()) / seconds;
}

// What really happened between two CLOCK_MONOTONIC times. Fills in four numbers: the seconds for
// which the device computed, only waited for peers, and only transferred; and all the seconds for
// which the host has ever waited for the device.
API void simgpu_truth(double from, double to, double* out) {
  Lock lock(engine_mutex);
  advance();
  out[0] = seconds_covered(COMPUTE, from, to);
  out[1] = seconds_covered(WAIT_FOR_PEERS, from, to) - out[0];
  out[2] = seconds_covered(TRANSFER, from, to) - out[1] - out[0];
  out[3] = host_waited;
}

// Launches a kernel that fails with this cudaError_t. 700 is an illegal address.
API void simgpu_fault(int error) {
  Lock lock(engine_mutex);
  launch_kernel(lock, nullptr, 0, [error](double) { sticky_error = error; });
}
