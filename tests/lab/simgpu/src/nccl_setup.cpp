// NCCL: making, splitting and ending communicators, and their errors.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "nccl.h"

namespace {

enum { NCCL_SYSTEM_ERROR = 2, NCCL_INVALID_USAGE = 5, NCCL_REMOTE_ERROR = 6 };
constexpr int SETUP_POLL_US = 5000;

struct UniqueId {
  char name[128];
};

char last_nccl_error[256];

// NCCL_HOSTID lets ranks share a GPU, by making NCCL take them for different hosts.
std::string host_id() {
  if (const char* chosen = getenv("NCCL_HOSTID")) return chosen;
  char name[256] = "";
  gethostname(name, sizeof name - 1);
  return name;
}

struct flock lock_of(int rank) { return {F_WRLCK, SEEK_SET, rank, 1}; }

bool has_gone(Comm* comm, int peer) {
  struct flock held = lock_of(peer);
  fcntl(comm->file, F_GETLK, &held);
  return held.l_type == F_UNLCK || comm->members[peer].has_aborted;
}

bool has_duplicate_gpu(Member* members, int size) {
  for (int rank = 0; rank < size; rank++) {
    for (int earlier = 0; earlier < rank; earlier++) {
      if (strcmp(members[earlier].gpu, members[rank].gpu)) continue;
      snprintf(last_nccl_error, sizeof last_nccl_error,
               "Duplicate GPU detected : rank %d and rank %d both on one CUDA device", earlier,
               rank);
      return true;
    }
  }
  return false;
}

// Blocks until all ranks have joined. The file is in /tmp, which the test cluster's hosts share.
int join(Comm** out, const std::string& name, int size, int rank) {
  std::string path = "/tmp/" + name;
  size_t bytes = size * sizeof(Member);
  int file = open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
  if (size > MAX_RANKS || file < 0 || ftruncate(file, bytes)) return NCCL_SYSTEM_ERROR;
  auto members = (Member*)mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  madvise(members, bytes, MADV_RANDOM);  // most of it is never touched, so read nothing ahead
  struct flock alive = lock_of(rank);
  fcntl(file, F_SETLK, &alive);
  snprintf(members[rank].gpu, sizeof members[rank].gpu, "%s %s", host_id().c_str(),
           uuid_of(gpu_of(current_device)).c_str());
  members[rank].has_joined = true;
  for (int peer = 0; peer < size; peer++) {
    while (!members[peer].has_joined) usleep(SETUP_POLL_US);
  }
  unlink(path.c_str());
  if (has_duplicate_gpu(members, size)) return NCCL_INVALID_USAGE;
  *out = new Comm{name, file, rank, size, members};
  return 0;
}

void wait_for_calls(Lock& lock, Comm* comm) {
  host_wait(lock, [comm] { return !comm || comm->finished == comm->launched; });
}

}  // namespace

API int ncclGetUniqueId(UniqueId* id) {
  *id = {};
  snprintf(id->name, sizeof id->name, "simgpu-%d-%.9f", getpid(), now());
  return 0;
}

API int ncclCommInitRank(Comm** comm, int size, UniqueId id, int rank) {
  return join(comm, id.name, size, rank);
}

API int ncclCommInitRankConfig(Comm** comm, int size, UniqueId id, int rank) {
  return join(comm, id.name, size, rank);
}

API int ncclCommInitRankScalable(Comm** comm, int size, int rank, int /*count*/, UniqueId* ids) {
  return join(comm, ids->name, size, rank);
}

API int ncclCommSplit(Comm* parent, int colour, int key, Comm** comm) {
  uint64_t number = parent->me().splits + 1;
  parent->me().split[number % 2] = {colour, key};
  parent->me().splits = number;
  int size = 0, rank = 0;
  for (int peer = 0; peer < parent->size; peer++) {
    while (parent->members[peer].splits < number) usleep(SETUP_POLL_US);
    auto theirs = parent->members[peer].split[number % 2];
    if (theirs.colour != colour) continue;
    size++;
    if (std::pair(theirs.key, peer) < std::pair(key, parent->rank)) rank++;
  }
  *comm = nullptr;
  if (colour < 0) return 0;  // NCCL_SPLIT_NOCOLOR
  std::string name = parent->name + "." + std::to_string(number) + "." + std::to_string(colour);
  return join(comm, name, size, rank);
}

API int ncclCommCount(Comm* comm, int* size) {
  *size = comm->size;
  return 0;
}

API int ncclCommUserRank(Comm* comm, int* rank) {
  *rank = comm->rank;
  return 0;
}

API int ncclCommFinalize(Comm* comm) {
  ENTER;
  wait_for_calls(lock, comm);
  return 0;
}

API int ncclCommDestroy(Comm* comm) { return ncclCommFinalize(comm); }

// Releases the communicator's queued calls, but waits for a stuck kernel in front of them.
API int ncclCommAbort(Comm* comm) {
  if (!comm) return 0;
  {
    ENTER;
    comm->aborted_at = now();
    wait_for_calls(lock, comm);
    comm->me().has_aborted = true;
  }
  usleep(knob("ABORT_MS", 0) * 1000);  // the real one still has to free its resources
  return 0;
}

API int ncclCommRevoke(Comm* comm) { return ncclCommAbort(comm); }

// Over NVLink a dead peer goes unnoticed. Over a network, a call that needs it gets an error.
API int ncclCommGetAsyncError(Comm* comm, int* error) {
  static const bool notices = knob("PEER_ERROR", 0);
  *error = 0;
  if (!notices) return 0;
  Lock lock(engine_mutex);
  int peer = comm->awaited;
  if (peer == NOBODY || !has_gone(comm, peer)) return 0;
  advance();  // the peer may have made its call just before it went
  if (comm->awaited != peer) return 0;
  snprintf(last_nccl_error, sizeof last_nccl_error,
           "socketProgress: Connection closed by remote peer");
  *error = NCCL_REMOTE_ERROR;
  return 0;
}

API const char* ncclGetLastError() { return last_nccl_error; }

API int ncclCommRegister(Comm*, void* buffer, size_t, void** handle) {
  *handle = buffer;
  return 0;
}

SUCCEEDS(ncclCommDeregister)
