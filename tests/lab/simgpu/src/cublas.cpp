// cuBLAS. A product computes nothing, and takes its 2mnk operations at SIMGPU_GFLOPS.
#include "engine.h"

namespace {

struct Blas {
  void* stream = nullptr;
};

struct Layout {
  uint64_t rows, columns;
};

int multiply(void* stream, double m, double n, double k) {
  ENTER;
  static const double flops = knob("GFLOPS", 100) * 1e9;
  launch_kernel(lock, stream, 2 * m * n * k / flops);
  return 0;
}

}  // namespace

API int cublasCreate_v2(Blas** handle) {
  *handle = new Blas;
  return 0;
}

API int cublasSetStream_v2(Blas* handle, void* stream) {
  handle->stream = stream;
  return 0;
}

API int cublasGetMathMode(Blas*, int* mode) {
  *mode = 0;
  return 0;
}

API int cublasGetPointerMode_v2(Blas* handle, int* mode) { return cublasGetMathMode(handle, mode); }
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)

// A batched product takes as long as one of its batch.
#define GEMM(name)                                            \
  API int name(Blas* handle, int, int, int m, int n, int k) { \
    return multiply(handle->stream, m, n, k);                 \
  }
GEMM(cublasSgemm_v2)
GEMM(cublasDgemm_v2)
GEMM(cublasSgemmEx)
GEMM(cublasGemmEx)
GEMM(cublasSgemmStridedBatched)
GEMM(cublasGemmStridedBatchedEx)

API int cublasSgemv_v2(Blas* handle, int, int m, int n) {
  return multiply(handle->stream, m, n, 1);
}
API int cublasSdot_v2(Blas* handle, int n) { return multiply(handle->stream, n, 1, 1); }

// cuBLASLt

API int cublasLtCreate(Blas** handle) { return cublasCreate_v2(handle); }

API int cublasLtMatmulDescCreate(intptr_t* handle) {
  *handle = 1;
  return 0;
}

API int cublasLtMatmulPreferenceCreate(intptr_t* handle) {
  return cublasLtMatmulDescCreate(handle);
}

API int cublasLtMatrixLayoutCreate(Layout** layout, int /*type*/, uint64_t rows, uint64_t columns) {
  *layout = new Layout{rows, columns};
  return 0;
}

API int cublasLtMatrixLayoutDestroy(Layout* layout) {
  delete layout;
  return 0;
}

SUCCEEDS(cublasLtDestroy)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

API int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*,
                                       int* algorithms_found) {
  *algorithms_found = 1;
  return 0;
}

API int cublasLtMatmul(void*, void*, void*, void*, Layout* left, void*, void*, void*, void*, void*,
                       void*, Layout* result, void*, void*, size_t, void* stream) {
  return multiply(stream, left->rows, left->columns, result->columns);
}
