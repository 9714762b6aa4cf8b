// CUDA's runtime: errors, and the devices with their properties.
#include <algorithm>
#include <cstdio>

#include "cuda.h"

static thread_local int last_error;

int fail(int error) {
  if (error) last_error = error;
  return error;
}

API int cudaPeekAtLastError() { return sticky_error ? sticky_error : last_error; }

API int cudaGetLastError() {
  int error = cudaPeekAtLastError();
  last_error = 0;
  return error;
}

API int cudaDriverGetVersion(int* version) {
  *version = DRIVER_CUDA_VERSION;
  return 0;
}

API int cudaRuntimeGetVersion(int* version) {
  *version = 13000;
  return 0;
}

API int cudaGetDeviceCount(int* count) {
  ENTER;
  *count = visible_gpus().size();
  return *count ? 0 : fail(cudaErrorNoDevice);
}

API int cudaGetDevice(int* device) {
  note_call(__func__);
  *device = current_device;
  return 0;
}

// Since CUDA 12, choosing a device makes its context.
API int cudaSetDevice(int device) {
  ENTER;
  if (!is_device(device)) return fail(cudaErrorInvalidDevice);
  current_device = device;
  need_context(device);
  return 0;
}

int synchronize_device(Lock& lock) {
  need_context(current_device);
  auto is_busy = [](Stream* s) { return s->device == current_device && !s->queue.empty(); };
  host_wait(lock, [&] { return std::none_of(streams().begin(), streams().end(), is_busy); });
  return fail(sticky_error);
}

API int cudaDeviceSynchronize() {
  ENTER;
  UNSAFE_IN_CAPTURE;
  return synchronize_device(lock);
}

API int cudaDeviceCanAccessPeer(int* can) {
  *can = 0;
  return 0;
}

API int cudaDeviceGetPCIBusId(char* text, int size, int device) {
  if (!is_device(device)) return fail(cudaErrorInvalidDevice);
  snprintf(text, size, "0000:%02X:00.0", FIRST_BUS + gpu_of(device));
  return 0;
}

API int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return 0;
}

API int cudaGetDeviceProperties(cudaDeviceProp* out, int device) {
  if (!is_device(device)) return fail(cudaErrorInvalidDevice);
  *out = {};
  strcpy(out->name, MODEL);
  out->pciBusID = FIRST_BUS + gpu_of(device);
  out->uuid.bytes[0] = out->pciBusID;
  out->totalGlobalMem = gpu_memory();
  out->major = 8;
  out->multiProcessorCount = 108;
  out->warpSize = 32;
  out->unifiedAddressing = 1;
  out->l2CacheSize = 40 << 20;
  out->maxThreadsPerBlock = out->maxThreadsDim[0] = out->maxThreadsDim[1] = 1024;
  out->maxThreadsDim[2] = 64;
  out->maxGridSize[0] = INT32_MAX;
  out->maxGridSize[1] = out->maxGridSize[2] = 65535;
  out->maxThreadsPerMultiProcessor = 2048;
  out->maxBlocksPerMultiProcessor = 32;
  out->regsPerBlock = out->regsPerMultiprocessor = 65536;
  out->sharedMemPerBlock = 48 << 10;
  out->sharedMemPerBlockOptin = 163 << 10;
  out->sharedMemPerMultiprocessor = 164 << 10;
  return 0;
}

static int attribute_of(const cudaDeviceProp& device, int attribute) {
  switch (attribute) {
    case cudaDevAttrMaxThreadsPerBlock: return device.maxThreadsPerBlock;
    case cudaDevAttrMaxGridDimX: return device.maxGridSize[0];
    case cudaDevAttrWarpSize: return device.warpSize;
    case cudaDevAttrMultiProcessorCount: return device.multiProcessorCount;
    case cudaDevAttrComputeCapabilityMajor: return device.major;
    case cudaDevAttrMaxSharedMemoryPerBlock: return device.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return device.sharedMemPerBlockOptin;
    case cudaDevAttrPciBusId: return device.pciBusID;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1000000;  // in kHz, so a cycle is 1 ns
    default: return 0;
  }
}

API int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  cudaDeviceProp properties;
  if (int error = cudaGetDeviceProperties(&properties, device)) return error;
  *value = attribute_of(properties, attribute);
  return 0;
}
