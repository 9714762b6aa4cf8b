// The part of CUDA's driver API that torch, Triton and `rankbind check` call.
// A context's handle is its device plus one.
#include <dlfcn.h>

#include "cuda.h"

API int cudaDriverGetVersion(int* version);
API int cudaGetDeviceCount(int* count);
API int cudaDeviceGetPCIBusId(char* text, int size, int device);
API int cudaDeviceGetAttribute(int* value, int attribute, int device);
API int cudaStreamIsCapturing(void* stream, int* status);

static int not_supported() { return cudaErrorNotSupported; }

API int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                         unsigned long long /*flags*/, int* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = (void*)not_supported;
  if (status) *status = 0;
  return 0;
}

API int cuInit() { return visible_gpus().empty() ? cudaErrorNoDevice : 0; }
API int cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }
API int cuDeviceGetCount(int* count) { return cudaGetDeviceCount(count); }
API int cuStreamIsCapturing(void* stream, int* status) {
  return cudaStreamIsCapturing(stream, status);
}
API int cuPointerGetAttributes() { return not_supported(); }
SUCCEEDS(cuLogsRegisterCallback)
SUCCEEDS(cuLogsUnregisterCallback)

API int cuGetErrorString(int /*error*/, const char** text) {
  *text = "not emulated by simgpu";
  return 0;
}

API int cuDeviceGet(int* handle, int device) {
  *handle = device;
  return is_device(device) ? 0 : cudaErrorInvalidDevice;
}

API int cuDeviceGetPCIBusId(char* text, int size, int device) {
  return cudaDeviceGetPCIBusId(text, size, device);
}

API int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}

API int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  ENTER;
  *flags = 0;
  *is_active = has_context(device);
  return 0;
}

API int cuDevicePrimaryCtxRetain(intptr_t* context, int device) {
  ENTER;
  need_context(device);
  *context = device + 1;
  return 0;
}

API int cuCtxGetCurrent(intptr_t* context) {
  ENTER;
  *context = has_context(current_device) ? current_device + 1 : 0;
  return 0;
}

API int cuCtxSetCurrent(intptr_t context) {
  if (context) current_device = context - 1;
  return 0;
}

API int cuCtxGetDevice(int* device) {
  *device = current_device;
  return 0;
}

// The rest lets Triton and Inductor load and launch their kernels, which only take time.

API int cuModuleLoad(intptr_t* handle) {
  *handle = 1;
  return 0;
}

API int cuModuleLoadData(intptr_t* module) { return cuModuleLoad(module); }
API int cuModuleGetFunction(intptr_t* function) { return cuModuleLoad(function); }
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuCtxSetLimit)

API int cuFuncGetAttribute(int* value, int attribute) {
  enum { MAX_THREADS_PER_BLOCK = 0, REGISTERS = 4 };
  *value = attribute == MAX_THREADS_PER_BLOCK ? 1024 : attribute == REGISTERS ? 32 : 0;
  return 0;
}

API int cuCtxGetLimit(size_t* limit) {
  *limit = 0;
  return 0;
}

API int cuPointerGetAttribute(void** device_pointer, int /*attribute*/, void* pointer) {
  *device_pointer = pointer;
  return 0;
}

API int cuLaunchKernel(void* /*function*/, int, int, int, int, int, int, int, void* stream) {
  ENTER;
  launch_kernel(lock, stream, 0);
  return 0;
}

struct DriverLaunch {
  unsigned sizes[7];
  void* stream;
};

API int cuLaunchKernelEx(const DriverLaunch* launch) {
  ENTER;
  launch_kernel(lock, launch->stream, 0);
  return 0;
}
