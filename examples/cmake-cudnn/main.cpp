#include <cstdio>

#ifdef USE_CUDNN
#include <cudnn.h>
#endif

int main() {
#ifdef USE_CUDNN
    std::printf("cuDNN %zu, with the headers of %d, for CUDA %zu\n", cudnnGetVersion(), CUDNN_VERSION, cudnnGetCudartVersion());
#else
    std::puts("built without cuDNN");
#endif
}
