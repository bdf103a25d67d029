// A separate module, built with different flags from first.cu.
__global__ void mark_again(int *cell) { *cell = 7; }

void launch_other(int *cell) { mark_again<<<1, 1>>>(cell); }
