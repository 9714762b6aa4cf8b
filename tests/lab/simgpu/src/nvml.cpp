// NVML, for healthy GPUs that may be throttled. It lists them all, whatever CUDA_VISIBLE_DEVICES
// says. A GPU's handle is its index plus one.
#include <cstdio>

#include "engine.h"

namespace {

enum { NVML_INVALID_ARGUMENT = 2, NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6, NVML_TIMEOUT = 10 };

struct PciInfo {
  char legacy_address[16];
  unsigned domain, bus, device, id, subsystem;
  char address[32];
};

struct FieldValue {
  unsigned field, scope;
  int64_t timestamp, latency;
  int type, status;
  uint64_t value;
};

uint64_t clock_reasons(intptr_t handle) { return knob("CLOCK_REASONS", 0, handle - 1); }

// The reason for lower clocks whose nanoseconds a field counts, or 0.
uint64_t reason_counted_by(unsigned field) {
  switch (field) {
    case 74: return 0x4;    // the power cap
    case 269: return 0x20;  // heat, in software
    case 270: return 0x40;  // heat, in hardware
    case 271: return 0x80;  // the power brake
    default: return 0;
  }
}

}  // namespace

SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlInitWithFlags)
SUCCEEDS(nvmlShutdown)

API int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = DRIVER_CUDA_VERSION;
  return 0;
}

API int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpu_count();
  return 0;
}

API int nvmlDeviceGetHandleByIndex_v2(unsigned gpu, intptr_t* handle) {
  *handle = gpu + 1;
  return gpu < unsigned(gpu_count()) ? 0 : NVML_INVALID_ARGUMENT;
}

API int nvmlDeviceGetHandleByPciBusId_v2(const char* address, intptr_t* handle) {
  unsigned domain, bus;
  if (sscanf(address, "%x:%x", &domain, &bus) != 2) return NVML_INVALID_ARGUMENT;
  return nvmlDeviceGetHandleByIndex_v2(bus - FIRST_BUS, handle) ? NVML_NOT_FOUND : 0;
}

API int nvmlDeviceGetHandleByUUID(const char* uuid, intptr_t* handle) {
  for (int gpu = 0; gpu < gpu_count(); gpu++) {
    if (uuid_of(gpu) == uuid) return nvmlDeviceGetHandleByIndex_v2(gpu, handle);
  }
  return NVML_NOT_FOUND;
}

API int nvmlDeviceGetIndex(intptr_t handle, unsigned* gpu) {
  *gpu = handle - 1;
  return 0;
}

API int nvmlDeviceGetMinorNumber(intptr_t handle, unsigned* minor) {
  return nvmlDeviceGetIndex(handle, minor);
}

API int nvmlDeviceGetName(intptr_t, char* text, unsigned size) {
  snprintf(text, size, "%s", MODEL);
  return 0;
}

API int nvmlDeviceGetUUID(intptr_t handle, char* text, unsigned size) {
  snprintf(text, size, "%s", uuid_of(handle - 1).c_str());
  return 0;
}

API int nvmlDeviceGetPciInfo_v3(intptr_t handle, PciInfo* out) {
  *out = {};
  out->bus = FIRST_BUS + handle - 1;
  snprintf(out->address, sizeof out->address, "00000000:%02X:00.0", out->bus);
  return 0;
}

API int nvmlDeviceGetCurrentClocksEventReasons(intptr_t handle, uint64_t* reasons) {
  *reasons = clock_reasons(handle);
  return 0;
}

// A reason in SIMGPU_CLOCK_REASONS has held since the machine started.
API int nvmlDeviceGetFieldValues(intptr_t handle, int count, FieldValue* values) {
  constexpr int UNSIGNED_LONG_LONG = 3;
  for (FieldValue* value = values; value < values + count; value++) {
    uint64_t reason = reason_counted_by(value->field);
    value->type = UNSIGNED_LONG_LONG;
    value->status = reason ? 0 : NVML_NOT_SUPPORTED;
    value->value = clock_reasons(handle) & reason ? now() * 1e9 : 0;
  }
  return 0;
}

// Covers only the calling process's work. As on a real GPU, a collective that waits counts as busy.
API int nvmlDeviceGetUtilizationRates(intptr_t, unsigned* percentages) {
  ENTER;
  percentages[0] = 100 * busy_share(0.5) + 0.5;
  percentages[1] = 0;  // of the memory
  return 0;
}

API int nvmlDeviceGetComputeRunningProcesses(intptr_t, unsigned* count) {
  *count = 0;
  return 0;
}

// Xids can be registered for, and none ever comes.
API int nvmlEventSetCreate(intptr_t* events) {
  *events = 1;
  return 0;
}

SUCCEEDS(nvmlDeviceRegisterEvents)
API int nvmlEventSetWait_v2() { return NVML_TIMEOUT; }

API int nvmlDeviceGetNvLinkRemoteDeviceType() { return NVML_NOT_SUPPORTED; }
API int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return NVML_NOT_SUPPORTED; }
API int nvmlDeviceGetGpuFabricInfoV() { return NVML_NOT_SUPPORTED; }
