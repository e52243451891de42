// CUDA's threads on the host, for the stand-in driver: their indices, atomics, barriers and shared memory.
#pragma once

#include <pthread.h>
#include <setjmp.h>

#include <functional>
#include <thread>
#include <vector>

struct Dim {
    unsigned x;
};
static thread_local Dim blockIdx, blockDim, threadIdx;

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

// CUDA's atomics order nothing but themselves, so these must not hide other races from ThreadSanitizer.
template <typename T, typename Change> static T change_atomically(T *place, Change change) {
    T old = __atomic_load_n(place, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(place, &old, change(old), true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    return old;
}

template <typename T> static T __ldg(const T *place) { return *place; }
template <typename T> static T load_relaxed(const T *place) { return __atomic_load_n(place, __ATOMIC_RELAXED); }
template <typename T> static void store_relaxed(T *place, T value) { __atomic_store_n(place, value, __ATOMIC_RELAXED); }
template <typename T> static T atomicAdd(T *place, T amount) { return __atomic_fetch_add(place, amount, __ATOMIC_RELAXED); }
template <typename T> static T atomicMin(T *place, T value) { return change_atomically(place, [=](T old) { return std::min(old, value); }); }
template <typename T> static T atomicMax(T *place, T value) { return change_atomically(place, [=](T old) { return std::max(old, value); }); }
template <typename T> static T atomicCAS(T *place, T expected, T value) {
    return change_atomically(place, [=](T old) { return old == expected ? value : old; });
}

// One block runs at a time, so shared memory is one variable. Every thread of a block must reach each barrier.
static pthread_barrier_t block_barrier;
// How a thread passes a barrier. See `run_in_two_passes` for the last two.
static thread_local enum { WAITS, STOPS, GOES_ON } at_barrier = WAITS;
static thread_local jmp_buf before_thread;

static void __syncthreads() {
    if (at_barrier == WAITS) pthread_barrier_wait(&block_barrier);
    if (at_barrier == STOPS) _longjmp(before_thread, 1);
}

#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __noinline__
#define __shared__ static

using Work = std::function<void()>;

static void on_host_threads(unsigned count, const std::function<void(unsigned)> &work) {
    std::vector<std::thread> threads;
    for (unsigned index = 0; index < count; index++) threads.emplace_back(work, index);
    for (std::thread &thread : threads) thread.join();
}

// Runs a kernel that has barriers, with a host's thread for each of a block's.
static void run_in_blocks(const Work &kernel, unsigned blocks, unsigned width) {
    pthread_barrier_init(&block_barrier, nullptr, width);
    on_host_threads(width, [&](unsigned own) {
        blockDim.x = width, threadIdx.x = own;
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) kernel(), __syncthreads();
    });
    pthread_barrier_destroy(&block_barrier);
}

__attribute__((noinline)) static void run_to_barrier(const Work &kernel) {
    if (_setjmp(before_thread) == 0) kernel();
}

// A quick way for a kernel that only fills shared memory before its one barrier, and only reads it afterwards. All of
// a block's threads run up to the barrier, and then each runs again from its start, through it.
static void run_in_two_passes(const Work &kernel, unsigned blocks, unsigned width) {
    blockDim.x = width;
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
        at_barrier = STOPS;
        for (threadIdx.x = width; threadIdx.x-- > 0;) run_to_barrier(kernel);
        at_barrier = GOES_ON;
        for (threadIdx.x = width; threadIdx.x-- > 0;) kernel();
    }
}

// Runs the threads in `order` of a kernel without barriers. They are dealt out to `lanes` of the host's threads, which
// nothing orders, so that a race shows whether it is within a block or between two.
static void run_in_lanes(const Work &kernel, const std::vector<unsigned> &order, unsigned width, unsigned lanes) {
    const auto run = [&](unsigned lane) {
        blockDim.x = width;
        for (size_t at = lane; at < order.size(); at += lanes) {
            blockIdx.x = order[at] / width, threadIdx.x = order[at] % width;
            kernel();
        }
    };
    lanes == 1 ? run(0) : on_host_threads(lanes, run);
}
