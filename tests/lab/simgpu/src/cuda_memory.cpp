// CUDA's runtime: memory. A device's memory is the host's, so copies and memsets really happen.
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <string>

#include "cuda.h"

namespace {

constexpr int PINNED = -1;  // in place of a device
constexpr double COPY_BYTES_PER_SECOND = 25e9;

struct Block {
  size_t size;
  int device;
};

auto& blocks = *new std::map<char*, Block>;
size_t allocated[MAX_GPUS];  // by device

// Null for pageable memory.
const Block* block_of(const void* pointer) {
  auto found = blocks.upper_bound((char*)pointer);
  if (found == blocks.begin()) return nullptr;
  auto& [start, block] = *--found;
  return pointer < start + block.size ? &block : nullptr;
}

int allocate(void** pointer, size_t size, int device) {
  need_context(current_device);
  *pointer = nullptr;
  if (!size) return 0;
  if (device != PINNED) {
    if (allocated[device] + size > gpu_memory()) return fail(cudaErrorMemoryAllocation);
    allocated[device] += size;
  }
  *pointer = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  blocks[(char*)*pointer] = {size, device};
  return 0;
}

int release(Lock& lock, void* pointer) {
  synchronize_device(lock);
  auto found = blocks.find((char*)pointer);
  if (found == blocks.end()) return 0;
  auto [size, device] = found->second;
  if (device != PINNED) allocated[device] -= size;
  munmap(pointer, size);
  blocks.erase(found);
  return 0;
}

// A copy from pageable memory reads it at once. A copy to pageable memory blocks the host.
int copy_memory(Lock& lock, void* to, const void* from, size_t size, void* stream) {
  std::shared_ptr<std::string> staged;
  if (!block_of(from)) staged = std::make_shared<std::string>((const char*)from, size);
  launch_kernel(lock, stream, size / COPY_BYTES_PER_SECOND,
                [=](double) { memmove(to, staged ? staged->data() : from, size); });
  return block_of(to) ? fail(sticky_error) : synchronize_stream(lock, stream_of(stream));
}

}  // namespace

API int cudaMalloc(void** pointer, size_t size) {
  ENTER;
  UNSAFE_IN_CAPTURE;
  return allocate(pointer, size, current_device);
}

API int cudaHostAlloc(void** pointer, size_t size) {
  ENTER;
  UNSAFE_IN_CAPTURE;
  return allocate(pointer, size, PINNED);
}

API int cudaMallocHost(void** pointer, size_t size) { return cudaHostAlloc(pointer, size); }

API int cudaFree(void* pointer) {
  ENTER;
  need_context(current_device);  // cudaFree(0) is the usual way to make one
  return pointer ? release(lock, pointer) : 0;
}

API int cudaFreeHost(void* pointer) {
  ENTER;
  return release(lock, pointer);
}

API int cudaMemGetInfo(size_t* free, size_t* total) {
  ENTER;
  need_context(current_device);
  *total = gpu_memory();
  *free = *total - allocated[current_device];
  return 0;
}

API int cudaPointerGetAttributes(cudaPointerAttributes* out, void* pointer) {
  ENTER;
  *out = {};
  if (const Block* block = block_of(pointer)) {
    out->type = block->device == PINNED ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    out->device = std::max(block->device, 0);
    out->devicePointer = out->hostPointer = pointer;
  }
  return 0;
}

API int cudaMemcpyAsync(void* to, const void* from, size_t size, int /*kind*/, void* stream) {
  ENTER;
  return copy_memory(lock, to, from, size, stream);
}

API int cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size, void* stream) {
  ENTER;
  return copy_memory(lock, to, from, size, stream);
}

API int cudaMemcpy(void* to, const void* from, size_t size) {
  ENTER;
  copy_memory(lock, to, from, size, nullptr);
  return synchronize_stream(lock, stream_of(nullptr));
}

API int cudaMemsetAsync(void* to, int value, size_t size, void* stream) {
  ENTER;
  launch_kernel(lock, stream, 0, [=](double) { memset(to, value, size); });
  return 0;
}

API int cudaMemset(void* to, int value, size_t size) {
  return cudaMemsetAsync(to, value, size, nullptr);
}
