#include "gpus.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>

namespace {

constexpr int NO_GPU = -1;

// One entry of CUDA_VISIBLE_DEVICES: an index, or a prefix that only one GPU's UUID has.
int gpu_named(const std::string& entry) {
  if (entry.rfind("GPU-", 0) == 0) {
    std::vector<int> matches;
    for (int gpu = 0; gpu < gpu_count(); gpu++) {
      if (uuid_of(gpu).rfind(entry, 0) == 0) matches.push_back(gpu);
    }
    return matches.size() == 1 ? matches[0] : NO_GPU;
  }
  char* end;
  long index = strtol(entry.c_str(), &end, 10);
  return end != entry.c_str() && index >= 0 && index < gpu_count() ? index : NO_GPU;
}

// An invalid entry ends the list, and a repeated one hides all GPUs.
std::vector<int> read_mask() {
  std::vector<int> gpus;
  const char* mask = getenv("CUDA_VISIBLE_DEVICES");
  if (!mask) {
    for (int gpu = 0; gpu < gpu_count(); gpu++) gpus.push_back(gpu);
    return gpus;
  }
  std::istringstream entries(mask);
  for (std::string entry; std::getline(entries, entry, ',');) {
    int gpu = gpu_named(entry);
    if (gpu == NO_GPU) break;
    if (std::count(gpus.begin(), gpus.end(), gpu)) return {};
    gpus.push_back(gpu);
  }
  return gpus;
}

}  // namespace

double knob(const char* name, double otherwise, int gpu) {
  const char* text = getenv((std::string("SIMGPU_") + name).c_str());
  if (!text) return otherwise;
  for (; gpu > 0 && strchr(text, ','); gpu--) text = strchr(text, ',') + 1;
  return atof(text);
}

int gpu_count() { return std::min<int>(knob("DEVICES", 2), MAX_GPUS); }

size_t gpu_memory() { return knob("MEMORY_MB", 2048) * (1 << 20); }

std::string uuid_of(int gpu) {
  char text[48];
  snprintf(text, sizeof text, "GPU-%02x000000-0000-0000-0000-000000000000", FIRST_BUS + gpu);
  return text;
}

const std::vector<int>& visible_gpus() {
  static auto& gpus = *new std::vector<int>(read_mask());
  return gpus;
}

bool is_device(int device) { return device >= 0 && device < int(visible_gpus().size()); }

int gpu_of(int device) { return is_device(device) ? visible_gpus()[device] : 0; }
