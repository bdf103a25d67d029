// Launches its kernel, and with -DBOTH that of second.cu. Prints the result and error string.
extern "C" int printf(const char *, ...);
void launch_other(int *cell);

#ifndef NO_KERNEL
__global__ void mark(int *cell) {
#if !defined(HALF) || __CUDA_ARCH__ >= 530
  *cell = 7;
#endif
}
#endif

int main() {
  int *cell, seen = 0;
  cudaMalloc(&cell, sizeof seen);
  cudaMemset(cell, 0, sizeof seen);
  cudaError_t error = cudaGetLastError();
#ifndef NO_KERNEL
  if (!error) mark<<<1, 1>>>(cell), error = cudaGetLastError();
#endif
#ifdef BOTH
  if (!error) launch_other(cell), error = cudaGetLastError();
#endif
  if (!error) error = cudaMemcpy(&seen, cell, sizeof seen, cudaMemcpyDeviceToHost);
  printf("%s\t%s\n", error ? "fails" : seen == 7 ? "runs" : "wrong", cudaGetErrorString(error));
}
