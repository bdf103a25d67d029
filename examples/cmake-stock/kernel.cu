__global__ void multiply(int *result, int a, int b) { *result = a * b; }

int nvcc_release() { return __CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10; }

cudaError_t multiply_on_gpu(int *result, int a, int b) {
    int *on_gpu;
    if (cudaError_t status = cudaMalloc(&on_gpu, sizeof(int))) return status;
    multiply<<<1, 1>>>(on_gpu, a, b);
    cudaError_t status = cudaGetLastError();
    if (!status) status = cudaMemcpy(result, on_gpu, sizeof(int), cudaMemcpyDeviceToHost);
    cudaFree(on_gpu);
    return status;
}
