// CUDA's runtime: launching kernels. Most of them only take time.
#include <unordered_map>

#include "cuda.h"

namespace {

struct LaunchShape {
  dim3 grid, block;
  size_t shared;
  void* stream;
};

auto& kernel_names = *new std::unordered_map<const void*, const char*>;  // mangled
thread_local LaunchShape pushed_shape;

int launch(Lock& lock, const void* function, void** arguments, void* stream) {
  auto found = kernel_names.find(function);
  const char* name = found == kernel_names.end() ? "" : found->second;
  if (strstr(name, "spin_kernel")) {  // torch.cuda._sleep(cycles)
    launch_kernel(lock, stream, *(int64_t*)arguments[0] * 1e-9);
  } else {
    launch_kernel(lock, stream, 0, effect_of_kernel(name, arguments));
  }
  return fail(sticky_error);
}

}  // namespace

// What nvcc's generated code calls when a library loads, and for each kernel<<<...>>>().

API void** __cudaRegisterFatBinary() {
  static void* handle;
  return &handle;
}

SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(__cudaRegisterVar)

API void __cudaRegisterFunction(void**, const void* function, char*, const char* name) {
  Lock lock(engine_mutex);
  kernel_names[function] = name;
}

API int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  pushed_shape = {grid, block, shared, stream};
  return 0;
}

API int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  *grid = pushed_shape.grid;
  *block = pushed_shape.block;
  *shared = pushed_shape.shared;
  *stream = pushed_shape.stream;
  return 0;
}

API int __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return 0;
}

API int __cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t, void* stream) {
  ENTER;
  return launch(lock, kernel, arguments, stream);
}

API int cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t, void* stream) {
  ENTER;
  return launch(lock, kernel, arguments, stream);
}

API int cudaLaunchKernelExC(const cudaLaunchConfig_t* shape, const void* kernel, void** arguments) {
  ENTER;
  return launch(lock, kernel, arguments, shape->stream);
}

SUCCEEDS(cudaFuncSetAttribute)

API int cudaFuncGetAttributes(cudaFuncAttributes* out) {
  *out = {};
  out->maxThreadsPerBlock = 1024;
  out->numRegs = 32;
  out->ptxVersion = out->binaryVersion = 80;
  return 0;
}

API int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) {
  *blocks = 2;
  return 0;
}

API int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks);
}
