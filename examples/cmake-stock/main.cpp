#include <cuda_runtime_api.h>

#include <cstdio>

int nvcc_release();
cudaError_t multiply_on_gpu(int *result, int a, int b);

int main() {
    int runtime = 0, result = 0;
    cudaRuntimeGetVersion(&runtime);
    std::printf("nvcc %d, headers %d, runtime %d\n", nvcc_release(), CUDART_VERSION, runtime);
    if (cudaError_t status = multiply_on_gpu(&result, 6, 7)) {
        std::printf("no kernel ran: %s\n", cudaGetErrorString(status));
    } else {
        std::printf("the GPU says %d\n", result);
    }
}
