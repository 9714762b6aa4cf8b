// NCCL: collectives, sends and receives. Each is a kernel that waits for the other ranks' kernels.
#include <algorithm>

#include "nccl.h"

namespace {

enum Type { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64 };
constexpr int TYPE_BYTES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};  // by ncclDataType_t
enum Reduction { SUM, PRODUCT, MAX, MIN, AVERAGE };

// Whether a sender may finish before its peer has come. Real NCCL has buffers that allow it.
bool is_buffered(size_t bytes) {
  static const double limit = knob("BUFFERED_BYTES", 0);
  return limit && bytes <= limit;
}

// A communicator runs one call at a time, in the order of their launches, whatever their streams.
// `Call` has `meet`, which is the operation's gate, and `deliver`. Each launch gets its own copy.
template <class Call>
void launch_call(Lock& lock, Comm* comm, void* stream, size_t bytes, Call prototype) {
  static const double latency = knob("LATENCY_US", 20) * 1e-6, rate = knob("GBYTES", 20) * 1e9;
  Operation operation{latency + bytes / rate, TRANSFER};
  operation.prepare = [comm, prototype](Operation& launched) {
    auto call = std::make_shared<Call>(prototype);
    uint64_t earlier = comm->launched++;
    launched.gate = [=](double start) {
      if (comm->aborted_at != NOT_YET) return comm->aborted_at;
      if (comm->finished < earlier) return NOT_YET;
      comm->awaited = NOBODY;
      return call->meet(std::max(start, comm->free_at));
    };
    launched.finish = [=](double end) {
      if (comm->aborted_at == NOT_YET) call->deliver();
      comm->finished++;
      comm->free_at = end;
    };
  };
  enqueue(lock, stream_of(stream), operation);
}

template <class T>
void reduce_as(char* total, const char* part, size_t bytes, int reduction, int divisor) {
  for (size_t i = 0; i < bytes / sizeof(T); i++) {
    T& into = ((T*)total)[i];
    T value = ((const T*)part)[i];
    switch (reduction) {
      case PRODUCT: into *= value; break;
      case MAX: into = std::max(into, value); break;
      case MIN: into = std::min(into, value); break;
      case AVERAGE: into = (into + value) / divisor; break;
      default: into += value;
    }
  }
}

struct Collective {
  Comm* comm;
  Kind kind;
  const void* input;
  void* output;
  size_t count;
  int type;
  int reduction = SUM;
  int root = 0;
  uint64_t number = 0;  // among the communicator's collectives; 0 until the device has reached it
  bool has_result = true;

  size_t bytes() const { return count * TYPE_BYTES[type]; }
  bool is_scattered() const { return kind == REDUCE_SCATTER || kind == ALL_TO_ALL; }
  size_t input_bytes() const { return bytes() * (is_scattered() ? comm->size : 1); }
  bool is_source() const { return kind == BROADCAST && comm->rank == root; }
  Slot& slot_of(int rank) const { return comm->members[rank].slots[number % SLOTS]; }

  // Shows this call to the peers. Fails while one of them still needs the slot that it would take.
  bool post(double start) {
    uint64_t next = comm->me().reached + 1;
    for (int peer = 0; peer < comm->size; peer++) {
      if (comm->members[peer].reached + SLOTS <= next) {
        comm->awaited = peer;
        return false;
      }
    }
    number = next;
    Slot& slot = slot_of(comm->rank);
    slot.reached_at = start;
    slot.kind = kind;
    slot.root = root;
    slot.bytes = bytes();
    if (input_bytes() <= MAX_PAYLOAD && (kind != BROADCAST || is_source())) {
      memcpy(slot.data, input, input_bytes());
    }
    comm->me().reached = number;
    return true;
  }

  // Calls that differ in kind, size or root are undefined in NCCL. They hang, or give garbage.
  double meet(double start) {
    static const bool mismatch_passes = knob("MISMATCH_PASSES", 0);
    if (!number && !post(start)) return NOT_YET;
    if (is_source() && is_buffered(bytes())) return start;
    for (int peer = 0; peer < comm->size; peer++) {
      const Slot& slot = slot_of(peer);
      bool has_reached = comm->members[peer].reached >= number;
      bool is_same = slot.kind == kind && slot.bytes == bytes() && slot.root == root;
      if (!has_reached || !(is_same || mismatch_passes)) {
        comm->awaited = peer;
        return NOT_YET;
      }
      has_result &= is_same;
      start = std::max(start, slot.reached_at);
    }
    return start;
  }

  void deliver() const {
    if (!has_result || input_bytes() > MAX_PAYLOAD) return;
    if (kind == REDUCE && comm->rank != root) return;
    if (kind == BROADCAST) {
      memcpy(output, slot_of(root).data, bytes());
      return;
    }
    for (int peer = 0; peer < comm->size; peer++) {
      const char* part = slot_of(peer).data + (is_scattered() ? comm->rank * bytes() : 0);
      if (kind == ALL_GATHER || kind == ALL_TO_ALL || peer == 0) {
        memcpy((char*)output + peer * bytes(), part, bytes());
      } else {
        reduce(part, peer == comm->size - 1 ? comm->size : 1);
      }
    }
  }

  // Floats of 16 bits or fewer are not reduced: the result is rank 0's part.
  void reduce(const char* part, int divisor) const {
    char* total = (char*)output;
    switch (type) {
      case INT8:
      case UINT8: return reduce_as<uint8_t>(total, part, bytes(), reduction, divisor);
      case INT32:
      case UINT32: return reduce_as<int32_t>(total, part, bytes(), reduction, divisor);
      case INT64:
      case UINT64: return reduce_as<int64_t>(total, part, bytes(), reduction, divisor);
      case FLOAT32: return reduce_as<float>(total, part, bytes(), reduction, divisor);
      case FLOAT64: return reduce_as<double>(total, part, bytes(), reduction, divisor);
    }
  }
};

int launch_collective(Collective call, void* stream) {
  ENTER;
  launch_call(lock, call.comm, stream, call.input_bytes(), call);
  return 0;
}

struct Message {
  bool is_send;
  char* data;
  size_t bytes;
  int peer;
  uint64_t number = 0;  // in its mailbox; 0 until it has been put in or taken out

  // Returns whether it is complete.
  bool try_send(Mailbox& box) {
    if (!number && box.sent - box.received < SLOTS) {
      if (bytes <= MAX_PAYLOAD) memcpy(box.slots[(box.sent + 1) % SLOTS].data, data, bytes);
      number = ++box.sent;
    }
    return number && (is_buffered(bytes) || box.received >= number);
  }

  bool try_receive(Mailbox& box) {
    if (!number && box.sent > box.received) {
      if (bytes <= MAX_PAYLOAD) memcpy(data, box.slots[(box.received + 1) % SLOTS].data, bytes);
      number = ++box.received;
    }
    return number;
  }
};

// The sends and receives between ncclGroupStart and ncclGroupEnd, which progress together.
struct Exchange {
  Comm* comm = nullptr;
  void* stream = nullptr;
  std::vector<Message> messages;

  double meet(double /*start*/) {
    // Two messages through one mailbox must keep their order, so one that is held up blocks it.
    std::vector<Mailbox*> blocked[2];  // for receives, and for sends
    for (Message& message : messages) {
      Mailbox& box = message.is_send ? comm->members[message.peer].from[comm->rank]
                                     : comm->me().from[message.peer];
      auto& own = blocked[message.is_send];
      if (std::count(own.begin(), own.end(), &box)) continue;
      if (message.is_send ? message.try_send(box) : message.try_receive(box)) continue;
      comm->awaited = message.peer;
      if (!message.number) own.push_back(&box);
    }
    return comm->awaited == NOBODY ? now() : NOT_YET;
  }

  void deliver() const {}  // `meet` has moved the bytes
};

thread_local int group_depth;
thread_local Exchange grouped;

int launch_grouped() {
  if (group_depth || grouped.messages.empty()) return 0;
  ENTER;
  launch_call(lock, grouped.comm, grouped.stream, grouped.messages[0].bytes, grouped);
  grouped = {};
  return 0;
}

int add_message(Message message, Comm* comm, void* stream) {
  grouped.comm = comm;
  grouped.stream = stream;
  grouped.messages.push_back(message);
  return launch_grouped();
}

}  // namespace

API int ncclGroupStart() {
  group_depth++;
  return 0;
}

API int ncclGroupEnd() {
  group_depth--;
  return launch_grouped();
}

API int ncclSend(char* data, size_t count, int type, int peer, Comm* comm, void* stream) {
  return add_message({true, data, count * TYPE_BYTES[type], peer}, comm, stream);
}

API int ncclRecv(char* data, size_t count, int type, int peer, Comm* comm, void* stream) {
  return add_message({false, data, count * TYPE_BYTES[type], peer}, comm, stream);
}

API int ncclAllReduce(void* in, void* out, size_t count, int type, int op, Comm* comm,
                      void* stream) {
  return launch_collective({comm, ALL_REDUCE, in, out, count, type, op}, stream);
}

API int ncclReduce(void* in, void* out, size_t count, int type, int op, int root, Comm* comm,
                   void* stream) {
  return launch_collective({comm, REDUCE, in, out, count, type, op, root}, stream);
}

API int ncclBroadcast(void* in, void* out, size_t count, int type, int root, Comm* comm,
                      void* stream) {
  return launch_collective({comm, BROADCAST, in, out, count, type, SUM, root}, stream);
}

API int ncclBcast(void* data, size_t count, int type, int root, Comm* comm, void* stream) {
  return ncclBroadcast(data, data, count, type, root, comm, stream);
}

API int ncclAllGather(void* in, void* out, size_t count, int type, Comm* comm, void* stream) {
  return launch_collective({comm, ALL_GATHER, in, out, count, type}, stream);
}

API int ncclReduceScatter(void* in, void* out, size_t count, int type, int op, Comm* comm,
                          void* stream) {
  return launch_collective({comm, REDUCE_SCATTER, in, out, count, type, op}, stream);
}

API int ncclAlltoAll(void* in, void* out, size_t count, int type, Comm* comm, void* stream) {
  return launch_collective({comm, ALL_TO_ALL, in, out, count, type}, stream);
}

// The factor is ignored, so this is a plain sum.
API int ncclRedOpCreatePreMulSum(int* reduction) {
  *reduction = SUM;
  return 0;
}

SUCCEEDS(ncclRedOpDestroy)

// Newer releases of NCCL also have each collective with one more argument, which is ignored.
#define WITH_CONFIG(name) API decltype(name) name##Config __attribute__((alias(#name)))
WITH_CONFIG(ncclAllReduce);
WITH_CONFIG(ncclReduce);
WITH_CONFIG(ncclBroadcast);
WITH_CONFIG(ncclAllGather);
WITH_CONFIG(ncclReduceScatter);
WITH_CONFIG(ncclAlltoAll);
