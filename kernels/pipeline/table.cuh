// The table of connections: how a flow is known, and how it leaves.
#pragma once

#include "../flowmill.cuh"

// The seconds of silence that end a flow, which are the CPU's defaults and one more for the present second.
enum : u32 { LINGER = 6, TRANSIENT = 61, REPLIED = 301, ESTABLISHED = 3601 };
enum : u32 { WAYS = 16 };

// It is the same for both directions.
__device__ static u64 hash_of(const Batch &batch, const Ends &ends) {
    u64 halves[2];
    for (u32 end = 0; end < 2; end++) {
        const u32 *words = ends.addresses[end];
        halves[end] = mix(mix(batch.seed, words[0] | (u64)words[1] << 32), words[2] | (u64)words[3] << 32);
        halves[end] = mix(halves[end], ends.ports[end] | ends.transport << 16 | ends.is_ipv6 << 24);
    }
    return mix(batch.seed, halves[0] + halves[1]) | 1ull << 63;
}

// Whether `ends` are those of the connection, in this direction.
__device__ static bool goes(const Ends &ends, const Ends &own, u32 direction) {
    bool is_same = ends.transport == own.transport && ends.is_ipv6 == own.is_ipv6;
    for (u32 end = 0; end < 2; end++) {
        is_same &= ends.ports[end] == own.ports[end ^ direction];
        for (u32 word = 0; word < 4; word++) is_same &= ends.addresses[end][word] == own.addresses[end ^ direction][word];
    }
    return is_same;
}

__device__ static void exile(const Batch &batch, u64 hash) {
    store_relaxed(batch.exiles + (hash >> 32 & batch.exile_mask), batch.now + ESTABLISHED);
}

__device__ static bool is_exiled(const Batch &batch, u64 hash) { return batch.exiles[hash >> 32 & batch.exile_mask] > batch.now; }

__device__ static void free_buffers(const Batch &batch, Connection &connection) {
    for (; connection.waiting_count > 0; connection.waiting_count--) {
        batch.free_buffers[atomicAdd(&batch.counts->free_buffers, 1u)] = connection.waiting[connection.waiting_count - 1].buffer;
    }
}

// A thread for each slot, in each new second. The host has taken over what an expired connection still waited with.
extern "C" __global__ void expire(const Batch batch) {
    const u32 slot = thread_index();
    if (slot > batch.slot_mask || batch.tags[slot] == 0 || batch.connections[slot].expires > batch.now) return;
    free_buffers(batch, batch.connections[slot]);
    batch.tags[slot] = 0, batch.connections[slot].packets = 0;
}

// A thread for each flow that the host claims: it has found it in a packet that was not decoded, such as inside a
// tunnel, or has found segments that differ where they overlap.
extern "C" __global__ void exile_strays(const Batch batch, const Ends *strays, u32 count) {
    if (thread_index() < count) exile(batch, hash_of(batch, strays[thread_index()]));
}

// A thread for each flow of the batch, before the modules.
extern "C" __global__ void mark_exiled(const Batch batch) {
    if (thread_index() >= batch.counts->flows) return;
    Flow &flow = batch.flows[thread_index()];
    flow.is_for_host |= is_exiled(batch, batch.packets[batch.flow_packets[flow.first_packet]].hash);
}
