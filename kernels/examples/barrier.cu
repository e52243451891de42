// Shared memory and a barrier, for benches/gpu-bundle/src/check_threads.rs: each block reverses its 128 numbers.

#include "../table.cuh"

extern "C" __global__ void reverse_blocks(u32 *numbers, u32) {
    __shared__ u32 own[128];
    own[threadIdx.x] = numbers[thread_index()];
    __syncthreads();
    numbers[thread_index()] = own[127 - threadIdx.x];
}
