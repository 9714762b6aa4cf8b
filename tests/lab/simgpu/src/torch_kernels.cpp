// The few kernels of torch whose results are computed, on small dense tensors: `fill_`, and the
// sum, addition and comparison of int64, which broadcast_object_list and all_gather_object need.
// They are recognised by their mangled names, and their arguments are laid out as in ATen.
#include <numeric>
#include <string>

#include "cuda.h"

namespace {

constexpr int MOST_ELEMENTS = 4096;

Effect fill(int count, const char* functor, char* out, char type) {
  // `type` is the element's letter in a mangled name.
  size_t width = strchr("ld", type) ? 8 : strchr("if", type) ? 4 : strchr("abh", type) ? 1 : 0;
  return [=, value = std::string(functor, width)](double) {
    for (int i = 0; i < count; i++) memcpy(out + i * width, value.data(), width);
  };
}

// `result` is given the element's index.
template <class T, class Function>
Effect for_each_element(int count, T* out, Function result) {
  return [=](double) {
    for (int i = 0; i < count; i++) out[i] = result(i);
  };
}

// Such a kernel takes the number of elements, a functor, and the tensors with the output first.
Effect elementwise(const char* name, void** arguments) {
  int count = *(int*)arguments[0];
  if (count > MOST_ELEMENTS) return nullptr;
  auto functor = (const int64_t*)arguments[1];
  auto tensors = (int64_t**)arguments[2];
  const char* fill_marker = "11FillFunctorI";
  if (const char* found = strstr(name, fill_marker)) {
    return fill(count, (const char*)functor, (char*)tensors[0], found[strlen(fill_marker)]);
  }
  if (strstr(name, "CUDAFunctorOnSelf_addIlE")) {
    auto add = [a = tensors[1], step = functor[0] * functor[1]](int i) { return a[i] + step; };
    return for_each_element(count, tensors[0], add);
  }
  if (strstr(name, "CUDAFunctor_addIlE")) {
    auto add = [a = tensors[1], b = tensors[2], k = functor[0]](int i) { return a[i] + k * b[i]; };
    return for_each_element(count, tensors[0], add);
  }
  if (strstr(name, "14CompareFunctorIlE") && !strstr(name, "UnaryFunctor")) {
    enum { GE, GT, LE, LT };
    auto compare = [a = tensors[1], b = tensors[2], how = *(const int*)functor](int i) {
      return a[i] == b[i] ? how == GE || how == LE : (a[i] > b[i]) == (how == GE || how == GT);
    };
    return for_each_element(count, (bool*)tensors[0], compare);
  }
  return nullptr;
}

// The start of ATen's ReduceOp for int64.
struct ReduceArguments {
  int64_t functor, identity;
  int element_bytes, inputs, outputs, rest_of_config[13];
  int input_dimensions;
  unsigned input_sizes[25][3], input_strides[25];
  char output_offsets[504];
  const int64_t* input;
  int64_t* output;
};

Effect sum(const ReduceArguments& reduce) {
  bool is_dense =
      reduce.inputs == 1 || (reduce.input_dimensions == 1 && reduce.input_strides[0] == 8);
  if (reduce.outputs != 1 || reduce.inputs > MOST_ELEMENTS || !is_dense) return nullptr;
  return [in = reduce.input, count = reduce.inputs, out = reduce.output](double) {
    *out = std::accumulate(in, in + count, int64_t(0));
  };
}

}  // namespace

Effect effect_of_kernel(const char* name, void** arguments) {
  // The second is for tensors that are not aligned. It is dense unless it also converts types.
  if (strstr(name, "vectorized_elementwise_kernel") ||
      (strstr(name, "unrolled_elementwise_kernel") && strstr(name, "LoadWithoutCast"))) {
    return elementwise(name, arguments);
  }
  if (strstr(name, "reduce_kernel") && strstr(name, "sum_functorIlllE")) {
    return sum(*(ReduceArguments*)arguments[0]);
  }
  return nullptr;
}
