// A backend for CPUs that behaves as ProcessGroupNCCL does. nccl_like.py says how, and installs it.
// Its flight recorder is torch's own template, with our events in place of CUDA's.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <deque>
#include <iostream>
#include <list>
#include <set>
#include <thread>

#include <c10/util/thread_name.h>
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/FlightRecorderDetail.hpp>

struct Event {
  std::atomic<bool> is_done = false;
  bool query();
};
using Recorder = c10d::FlightRecorder<Event>;

template <>
float c10d::getDurationFromEvent(Event&, Event&) {
  return 0;  // never asked for, as timing is off
}

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;
using Tensors = std::vector<at::Tensor>;
using Strings = std::vector<std::string>;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

static bool is_set(const char* name) { return getenv(name) != nullptr; }

static void start_thread(const char* name, std::function<void()> body) {
  std::thread([=] { c10::setThreadName(name), body(); }).detach();
}

// The wire: messages under keys between this host's ranks, a Unix connection each.

struct Message {
  int peer;  // a global rank
  std::string key, bytes;
};

class Wire {
 public:
  explicit Wire(int rank) : rank_(rank) {
    int listener = open(rank, bind);
    TORCH_CHECK(listener >= 0 && listen(listener, 4096) == 0, "cannot listen as rank ", rank);
    start_thread("NCCL Service", [=] {
      while (true) take(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    });
  }

  // False if nobody listens.
  bool post(const Message& message) {
    int connection = open(message.peer, connect);
    if (connection < 0) return false;
    std::string data = c10::str(rank_, " ", message.key, "\n") + message.bytes;
    for (size_t done = 0; done < data.size();) {
      ssize_t sent = send(connection, &data[done], data.size() - done, MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) break;
      done += std::max<ssize_t>(sent, 0);
    }
    close(connection);
    return true;
  }

  // Nothing if the peer has ended, and the caller minds that. Otherwise it may wait for ever.
  std::optional<std::string> await(const Message& wanted, bool minds_death) {
    std::string key = c10::str(wanted.peer, " ", wanted.key);
    Lock lock(mutex_);
    // What a dead peer has sent may still be on its way, so look a few more times.
    for (int misses = 0; !arrived_.wait_for(lock, 200ms, [&] { return inbox_.count(key); });) {
      if (!minds_death) continue;
      lock.unlock();
      if (!post({wanted.peer, "ping", ""}) && ++misses > 3) return std::nullopt;
      lock.lock();
    }
    return std::move(inbox_.extract(key).mapped());
  }

 private:
  static int open(int rank, int (*attach)(int, const sockaddr*, socklen_t)) {
    sockaddr_un address{AF_UNIX};
    snprintf(address.sun_path + 1, 100, "nccl-like-%s-%d", getenv("MASTER_PORT"), rank);
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (attach(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0)
      return descriptor;
    close(descriptor);
    return -1;
  }

  void take(int connection) {
    std::string data;
    char chunk[65536];
    for (ssize_t got; (got = read(connection, chunk, sizeof chunk)) > 0 || (got && errno == EINTR);)
      data.append(chunk, std::max<ssize_t>(got, 0));
    close(connection);
    size_t end = data.find('\n');
    Lock lock(mutex_);
    if (end != std::string::npos) inbox_[data.substr(0, end)] = data.substr(end + 1);
    arrived_.notify_all();
  }

  int rank_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::map<std::string, std::string> inbox_;
};

// The device: one stream, which runs the kernels of all groups in order.

struct Kernel {
  std::vector<Message> posts, awaits;
  std::function<bool(const Strings&)> finish;  // takes what was awaited; false hangs
};
using Launch = std::function<std::vector<Kernel>()>;  // kernels that run side by side

struct Watched {
  std::shared_ptr<Event> event;
  std::shared_ptr<c10d::ProcessGroupStatus> status;
  Recorder::TraceIdentifier entry;
  int64_t number;
  Clock::time_point deadline;
  std::string prefix, timeout_text;
};

struct Graph {
  std::vector<Launch> launches;
};

struct Device {
  std::mutex mutex;
  std::condition_variable changed;
  std::unique_ptr<Wire> wire;
  std::deque<std::pair<std::vector<Kernel>, std::shared_ptr<Event>>> stream;
  std::list<Watched> watched;
  std::string cuda_error, nccl_error;  // both stay
  std::atomic<Graph*> capture = nullptr;
  std::atomic<bool> is_capture_spoilt = false;
};
static Device& device = *new Device;  // never destroyed, as its threads outlive main
static thread_local bool is_watchdog = false;

static void check_cuda() {
  if (!device.cuda_error.empty())
    throw std::runtime_error(
        "CUDA error: " + device.cuda_error +
        "\nCUDA kernel errors might be asynchronously reported at some other API call, so the "
        "stacktrace below might be incorrect.\nFor debugging consider passing "
        "CUDA_LAUNCH_BLOCKING=1\n");
}

bool Event::query() {
  if (device.capture && !is_watchdog) device.is_capture_spoilt = true;
  return is_done;
}

static std::string remote_error(int peer) {
  return c10::str(
      "NCCL error: remote process exited or there was a network error, NCCL version 2.28.9\n"
      "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting "
      "prematurely.\nLast error:\nsocketProgress: Connection closed by remote peer localhost<",
      40000 + peer, ">");
}

static bool run(const std::vector<Kernel>& kernels) {
  for (auto& kernel : kernels)
    for (auto& message : kernel.posts) device.wire->post(message);
  for (auto& kernel : kernels) {
    Strings received;
    for (auto& wanted : kernel.awaits) {
      auto bytes = device.wire->await(wanted, is_set("NCCL_LIKE_NETWORK"));
      if (!bytes) {
        Lock lock(device.mutex);
        device.nccl_error = remote_error(wanted.peer);
        return false;
      }
      received.push_back(*bytes);
    }
    if (!kernel.finish(received)) return false;
  }
  return true;
}

static void run_stream() {
  Lock lock(device.mutex);
  while (true) {
    device.changed.wait(lock, [] { return !device.stream.empty(); });
    auto kernels = std::move(device.stream.front().first);
    lock.unlock();
    if (!run(kernels)) return;  // nothing behind it will ever run
    kernels.clear();
    lock.lock();
    device.stream.front().second->is_done = true;
    device.stream.pop_front();
    device.changed.notify_all();
  }
}

static void enqueue(std::vector<Kernel> kernels, std::shared_ptr<Event> event) {
  Lock lock(device.mutex);
  device.stream.emplace_back(std::move(kernels), std::move(event));
  device.changed.notify_all();
}

static void synchronize() {
  auto is_over = [] { return device.stream.empty() || !device.cuda_error.empty(); };
  Lock lock(device.mutex);
  while (is_set("NCCL_LIKE_SPIN") && !is_over()) lock.unlock(), sched_yield(), lock.lock();
  device.changed.wait(lock, is_over);
  check_cuda();
}

static void plant_cuda_error(const std::string& text) {
  auto fail = [=](const Strings&) {
    Lock lock(device.mutex);
    device.cuda_error = text;
    device.changed.notify_all();
    return false;
  };
  enqueue({{{}, {}, fail}}, std::make_shared<Event>());
}

// It throws in its own thread, which ends the process with SIGABRT and no Python exception.
static void run_watchdog() {
  is_watchdog = true;
  while (true) {
    std::this_thread::sleep_for(100ms);
    Lock lock(device.mutex);
    for (auto work = device.watched.begin(); work != device.watched.end();) {
      try {
        check_cuda();
        if (work->event->query()) {
          work->status->lastCompletedSeq = work->number;
          Recorder::get()->retire_id(work->entry.id, work->entry.reset_epoch, false);
          work = device.watched.erase(work);
          continue;
        }
        if (!device.nccl_error.empty()) throw std::runtime_error(device.nccl_error);
        if (Clock::now() > work->deadline) throw std::runtime_error(work->timeout_text);
        ++work;
      } catch (const std::exception& error) {
        C10_THROW_ERROR(
            DistBackendError,
            work->prefix + "Process group watchdog thread terminated with exception: " +
                error.what());
      }
    }
  }
}

// Tensors and bytes

static std::string bytes_of(const at::Tensor& tensor) {
  at::Tensor flat = tensor.contiguous();
  return flat.numel() ? std::string(static_cast<const char*>(flat.const_data_ptr()), flat.nbytes())
                      : "";
}

static at::Tensor tensor_of(const std::string& bytes, const at::Tensor& like) {
  at::Tensor tensor = at::empty(like.sizes(), like.options());
  memcpy(tensor.data_ptr(), bytes.data(), std::min(bytes.size(), tensor.nbytes()));
  return tensor;
}

// The same memory without the Python object, whose release would need the GIL.
static Tensors unowned(Tensors tensors) {
  for (auto& tensor : tensors) tensor = tensor.variable_data();
  return tensors;
}

static at::Tensor reduced(const at::Tensor& all, c10d::ReduceOp::RedOpType operation) {
  switch (operation) {
    case c10d::ReduceOp::SUM: return all.sum(0);
    case c10d::ReduceOp::AVG: return all.mean(0);
    case c10d::ReduceOp::MAX: return all.amax(0);
    case c10d::ReduceOp::MIN: return all.amin(0);
    default: TORCH_CHECK(false, "the stand-in for NCCL lacks this reduction");
  }
}

class Work : public c10d::Work {
 public:
  Work(std::shared_ptr<Event> event, Tensors outputs, bool blocks)
      : event_(std::move(event)), outputs_(std::move(outputs)), blocks_(blocks) {}

  bool isCompleted() override { return event_->query(); }
  Tensors result() override { return outputs_; }

  bool wait(std::chrono::milliseconds = kNoTimeout) override {
    if (blocks_) ::synchronize();
    return true;
  }

  // Complete from the start: on a GPU, it is the stream that waits and not the host.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(outputs_);
    return future;
  }

 private:
  std::shared_ptr<Event> event_;
  Tensors outputs_;
  bool blocks_;
};

class Backend : public c10d::Backend {
 public:
  Backend(int rank, int size, std::string name, std::vector<uint64_t> members,
          std::chrono::milliseconds timeout)
      : c10d::Backend(rank, size), name_(name), members_(members), timeout_(timeout) {
    static size_t groups = 0;
    id_ = groups++;
    for (int member = members_.size(); member < size; member++) members_.push_back(member);
    if (device.wire) return;
    device.wire = std::make_unique<Wire>(members_[rank]);
    start_thread("cuda-stream", run_stream);
    start_thread("pt_nccl_watchdg", run_watchdog);
  }

  const std::string getBackendName() const override { return "nccl"; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return collectives_; }
  bool supportsCoalescing() const override { return true; }

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return collective("all_reduce", tensors[0], tensors, options.asyncOp,
                      [op = options.reduceOp.op_](auto all) { return Tensors{reduced(all, op)}; });
  }

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return collective("broadcast", tensors[0], tensors, options.asyncOp,
                      [root = options.rootRank](auto all) { return Tensors{all[root]}; });
  }

  WorkPointer allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& options) override {
    return collective("all_gather", inputs[0], outputs[0], options.asyncOp,
                      [](auto all) { return all.unbind(); });
  }

  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& options) override {
    return collective("_all_gather_base", input, {output}, options.asyncOp,
                      [](auto all) { return Tensors{all}; });
  }

  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override {
    auto own_part = [op = options.reduceOp.op_, rank = rank_, size = size_](auto all) {
      return Tensors{reduced(all, op).flatten().chunk(size)[rank]};
    };
    return collective("_reduce_scatter_base", input, {output}, options.asyncOp, own_part);
  }

  WorkPointer barrier(const c10d::BarrierOptions& options) override {
    at::Tensor one = at::zeros({1});
    return collective("all_reduce_barrier", one, {one}, options.asyncOp,
                      [](auto all) { return Tensors{all[0]}; }, /*blocks=*/true);
  }

  WorkPointer send(Tensors& tensors, int peer, int) override { return pass(tensors, peer, true); }
  WorkPointer recv(Tensors& tensors, int peer, int) override { return pass(tensors, peer, false); }

  void startCoalescing() override { batch_.emplace(); }

  WorkPointer endCoalescing() override {
    auto launches = *std::exchange(batch_, std::nullopt);
    Launch together = [=] {
      std::vector<Kernel> kernels;
      for (auto& launch : launches) kernels.push_back(launch()[0]);
      return kernels;
    };
    // Its entry is no p2p one, and so repeats the last collective's number. Its count is p2p's.
    return issue("coalesced", together, {}, {}, passes_, false, std::exchange(batch_blocks_, false));
  }

  void shutdown() override {
    if (!communicators_.count(members_)) return;
    synchronize();
    meet("destroy", members_, /*minds_death=*/true);
  }

 private:
  using Combine = std::function<Tensors(at::Tensor)>;  // all ranks' inputs, stacked, to outputs

  WorkPointer collective(const std::string& kind, const at::Tensor& input, const Tensors& outputs,
                         bool is_async, Combine combine, bool blocks = false) {
    TORCH_CHECK(!batch_, "the stand-in for NCCL coalesces only sends and receives");
    collectives_++, operations_++;
    set_up(members_);
    std::string call = c10::str(kind, " ", input.nbytes(), "\n");
    auto finish = [=, in = input.variable_data(), out = unowned(outputs)](const Strings& all) {
      Tensors inputs;
      for (auto& bytes : all) {
        if (bytes.compare(0, call.size(), call)) return is_set("NCCL_LIKE_MISMATCH_FINISHES");
        inputs.push_back(tensor_of(bytes.substr(call.size()), in));
      }
      Tensors results = combine(at::stack(inputs));
      for (size_t n = 0; n < out.size(); n++) out[n].copy_(results[n].reshape(out[n].sizes()));
      return true;
    };
    Launch launch = [=, in = input.variable_data()] {
      Kernel kernel{{}, {}, finish};
      std::string key = next_key("collective");
      for (int member : members_) kernel.posts.push_back({member, key, call + bytes_of(in)});
      kernel.awaits = kernel.posts;
      return std::vector{kernel};
    };
    blocks |= !input.is_floating_point();
    auto work = issue(kind, launch, {input}, outputs, collectives_, false, blocks);
    if (!is_async) work->wait();
    return is_async ? work : nullptr;
  }

  // A send ends when its receive has begun, as with any message that fills NCCL's buffer.
  WorkPointer pass(const Tensors& tensors, int peer, bool is_send) {
    passes_ += !batch_ || batch_->empty(), operations_++;
    uint64_t me = members_[rank_], other = members_[peer];
    set_up(batch_ ? members_ : std::vector{std::min(me, other), std::max(me, other)});
    Launch launch = [=, tensor = tensors[0].variable_data()] {
      std::string key = next_key(c10::str(is_send ? me : other, ">", is_send ? other : me));
      Message message{int(other), key, is_send ? bytes_of(tensor) : ""};
      auto finish = [=](const Strings& received) {
        if (!is_send) tensor.copy_(tensor_of(received[0], tensor));
        return true;
      };
      return std::vector{Kernel{{message}, {message}, finish}};
    };
    std::string kind = c10::str(is_send ? "send " : "recv ", rank_, is_send ? "->" : "<-", peer);
    bool blocks = !is_send && !tensors[0].is_floating_point();
    if (!batch_) return issue(kind, launch, tensors, tensors, passes_, true, blocks);
    batch_->push_back(launch);
    batch_blocks_ |= blocks;
    record(kind, tensors, tensors, nullptr, true);  // without an event, it never finishes
    return nullptr;
  }

  WorkPointer issue(const std::string& kind, Launch launch, const Tensors& inputs,
                    const Tensors& outputs, int64_t number, bool is_p2p, bool blocks) {
    auto event = std::make_shared<Event>();
    if (Graph* graph = device.capture) {
      graph->launches.push_back(launch);
      return c10::make_intrusive<Work>(event, outputs, false);
    }
    auto entry = record(kind, inputs, outputs, event.get(), is_p2p);
    enqueue(launch(), event);
    std::string prefix = c10::str("[PG ID ", id_, " PG GUID ", name_, " Rank ", rank_, "] ");
    std::string timeout_text = c10::str(
        "[Rank ", rank_, "] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=", number,
        ", OpType=", kind, ", Timeout(ms)=", timeout_.count(), ") ran for ", timeout_.count(),
        " milliseconds before timing out.");
    Lock lock(device.mutex);
    device.watched.push_back(
        {event, status_, entry, number, Clock::now() + timeout_, prefix, timeout_text});
    status_->lastEnqueuedSeq = number;
    return c10::make_intrusive<Work>(event, outputs, blocks);
  }

  Recorder::TraceIdentifier record(const std::string& kind, const Tensors& inputs,
                                   const Tensors& outputs, Event* end, bool is_p2p) {
    return Recorder::get()->recordWithResetEnabled(
        id_, {name_, getGroupDesc()}, collectives_, passes_, operations_, "nccl:" + kind, inputs,
        outputs, nullptr, end, timeout_, status_, is_p2p);
  }

  // A communicator is made at its first use. That blocks the host, before any entry or count.
  void set_up(const std::vector<uint64_t>& members) {
    if (!communicators_.insert(members).second) return;
    Recorder::get()->record_pg_ranks({name_, getGroupDesc()}, members_);
    if (auto lost = meet("set-up", members, is_set("NCCL_LIKE_NETWORK")))
      C10_THROW_ERROR(DistBackendError, remote_error(*lost));
  }

  // Returns a member that has ended instead of coming.
  std::optional<int> meet(const std::string& purpose, const std::vector<uint64_t>& members,
                          bool minds_death) {
    std::string key = next_key(c10::str(purpose, " ", c10::Join(",", members)));
    for (int member : members)
      while (!device.wire->post({member, key, ""}) && purpose == "set-up") usleep(10000);
    std::optional<int> lost;
    for (int member : members)
      if (!device.wire->await({member, key, ""}, minds_death)) lost = member;
    return lost;
  }

  std::string next_key(const std::string& series) {
    return c10::str(name_, " ", series, " ", series_[series]++);
  }

  std::string name_;
  std::vector<uint64_t> members_;  // global ranks
  std::chrono::milliseconds timeout_;
  size_t id_, collectives_ = 0, passes_ = 0, operations_ = 0;
  std::shared_ptr<c10d::ProcessGroupStatus> status_ = std::make_shared<c10d::ProcessGroupStatus>();
  std::set<std::vector<uint64_t>> communicators_;
  std::map<std::string, size_t> series_;
  std::optional<std::vector<Launch>> batch_;
  bool batch_blocks_ = false;
};

// Every `.item()`, `float()` and `bool()` of a tensor passes here.
static at::Scalar read_scalar(const at::Tensor& tensor) {
  synchronize();
  return at::native::_local_scalar_dense_cpu(tensor);
}

TORCH_LIBRARY_IMPL(aten, BackendSelect, library) {
  library.impl("_local_scalar_dense", read_scalar);
}

PYBIND11_MODULE(_nccl_like, module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "ProcessGroupNCCL")
      .def(py::init([](py::object, int rank, int size, py::object options) {
        return c10::make_intrusive<Backend>(
            rank, size, options.attr("group_name").cast<std::string>(),
            options.attr("global_ranks_in_group").cast<std::vector<uint64_t>>(),
            options.attr("_timeout").cast<std::chrono::milliseconds>());
      }));
  py::class_<Graph>(module, "Graph")
      .def(py::init())
      .def("capture_begin", [](Graph& graph) { synchronize(), device.capture = &graph; },
           WithoutGil())
      .def("capture_end",
           [](Graph&) {
             device.capture = nullptr;
             TORCH_CHECK(!device.is_capture_spoilt.exchange(false),
                         "CUDA error: operation failed due to a previous error during capture");
           })
      .def("replay", [](Graph& graph) {
        for (auto& launch : graph.launches) enqueue(launch(), std::make_shared<Event>());
      }, WithoutGil());
  module.def("synchronize", synchronize, WithoutGil());
  module.def("plant_cuda_error", plant_cuda_error);
  // As torch's own, these keep the GIL.
  using Flag = std::optional<bool>;
  module.def(
      "_dump_nccl_trace_json",
      [](Flag entries, Flag only_active) {
        return py::bytes(Recorder::get()->dump_json(std::nullopt, entries.value_or(true),
                                                    only_active.value_or(false)));
      },
      py::arg("includeCollectives") = Flag(), py::arg("onlyActive") = Flag());
  module.def(
      "_dump_nccl_trace",
      [](Flag entries, Flag stacks, Flag only_active) {
        return py::bytes(Recorder::get()->dump(std::nullopt, entries.value_or(true),
                                               stacks.value_or(true), only_active.value_or(false)));
      },
      py::arg("includeCollectives") = Flag(), py::arg("includeStackTraces") = Flag(),
      py::arg("onlyActive") = Flag());
}
