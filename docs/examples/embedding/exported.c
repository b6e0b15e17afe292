// Multiplies two matrices of ones with an exported gemm. Link libtlc_launcher and libcuda; no compiler runs.
//
//   tlc compile gemm --emit header -o gemm.h
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include "gemm.h"

enum { M = 200, N = 256, K = 512 };

static void cuda(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  fprintf(stderr, "CUDA error %d\n", result);
  exit(1);
}

static void tlc(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", tlc_last_error());
  exit(1);
}

static void* address(CUdeviceptr memory) { return (void*)memory; }  // NOLINT(performance-no-int-to-ptr)

static void* ones(size_t count) {
  CUdeviceptr memory = 0;
  cuda(cuMemAlloc(&memory, 2 * count));
  cuda(cuMemsetD16(memory, 0x3c00, count));
  return address(memory);
}

int main(void) {
  CUdevice device = 0;
  CUcontext context = NULL;
  cuda(cuInit(0));
  cuda(cuDeviceGet(&device, 0));
  cuda(cuDevicePrimaryCtxRetain(&context, device));
  cuda(cuCtxSetCurrent(context));

  tlc_program* gemm = NULL;
  tlc(gemm_load(&gemm));
  tlc(tlc_prepare(gemm, NULL, 0));

  int64_t bytes = 0;
  CUdeviceptr workspace = 0;
  tlc(gemm_workspace_bytes(gemm, M, N, K, &bytes));
  if (bytes > 0) cuda(cuMemAlloc(&workspace, bytes));

  void* c = ones(M * N);
  tlc(gemm_launch(gemm, ones(M * K), ones(K * N), c, M, N, K, NULL, address(workspace), bytes));
  tlc(tlc_synchronize(gemm, NULL));

  uint16_t last = 0;
  cuda(cuMemcpyDtoH(&last, (CUdeviceptr)c + 2 * (M * N - 1), sizeof last));
  printf("c ends with 0x%04x\n", last);  // 512 is 0x6000
  tlc_free(gemm);
  return 0;
}
