// Sorting flows or packets before a module runs over them.
#pragma once

#include "../flowmill.cuh"

enum : u32 { BINS = 1024 };

// Sorting takes three launches. It is by transport, then the modules' key, then length, so that the threads of a
// warp take the same branches and finish together.
__device__ static u32 bin_of(const Batch &batch, u32 index, u32 of_packets) {
    if (of_packets && batch.packets[index].flow == NONE) return BINS - 1;
    const Flow &flow = batch.flows[of_packets ? batch.packets[index].flow : index];
    const u32 len = of_packets ? batch.packets[index].payload_len / 64 : flow.bytes / 256;
    return (flow.connection.ends.transport == UDP) * 512 + flow.connection.key * 32 + (31 - (len < 31 ? len : 31));
}

extern "C" __global__ void sort_count(const Batch batch, u32 of_packets) {
    if (thread_index() >= (of_packets ? batch.packet_count : batch.counts->flows)) return;
    batch.ranks[thread_index()] = atomicAdd(batch.bins + bin_of(batch, thread_index(), of_packets), 1u);
}

// A thread for each bin. The counts are in the first half of `bins`, and the starts go in the second.
extern "C" __global__ void sort_sum(const Batch batch, u32) {
    if (thread_index() >= BINS || batch.bins[thread_index()] == 0) return;
    u32 start = 0;
    for (u32 bin = 0; bin < thread_index(); bin++) start += batch.bins[bin];
    batch.bins[BINS + thread_index()] = start;
}

extern "C" __global__ void sort_place(const Batch batch, u32 of_packets) {
    if (thread_index() < BINS) batch.bins[thread_index()] = 0;
    if (thread_index() >= (of_packets ? batch.packet_count : batch.counts->flows)) return;
    batch.order[batch.bins[BINS + bin_of(batch, thread_index(), of_packets)] + batch.ranks[thread_index()]] = thread_index();
}
