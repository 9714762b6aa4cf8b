// The host's GPUs, which of them a process sees, and the SIMGPU_* variables.
//
// A "GPU" is numbered as nvidia-smi and NVML number it. A "device" is CUDA's index, which counts
// only the GPUs in CUDA_VISIBLE_DEVICES.
#pragma once
#include <cstddef>
#include <string>
#include <vector>

// A function of CUDA, NCCL, cuBLAS or NVML. Trailing arguments that it ignores are left out.
#define API extern "C" __attribute__((visibility("default")))
#define SUCCEEDS(name) \
  API int name() { return 0; }

constexpr int MAX_GPUS = 16;
constexpr int FIRST_BUS = 0xA0;  // `driver-files` uses the same addresses, UUIDs and model
constexpr const char* MODEL = "Emulated A100";
constexpr int DRIVER_CUDA_VERSION = 13020;

// The number in SIMGPU_<name>. In a list such as "1,1.3", the last value serves all later GPUs.
double knob(const char* name, double otherwise, int gpu = 0);

int gpu_count();
size_t gpu_memory();
std::string uuid_of(int gpu);

// The GPU behind each device. As in CUDA, the mask is read once, at the first call that needs it.
const std::vector<int>& visible_gpus();
bool is_device(int device);
int gpu_of(int device);
