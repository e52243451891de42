// Finding each packet's connection, and the segment that follows it.
#pragma once

#include "table.cuh"

__device__ static u64 pair_key(const Packet &packet, u32 seq) {
    const Ends &ends = packet.ends;
    const u32 *from = ends.addresses[0], *to = ends.addresses[1];
    u32 word = 0;
    while (word < 3 && from[word] == to[word]) word++;
    const bool is_high = from[word] != to[word] ? from[word] > to[word] : ends.ports[0] > ends.ports[1];
    return (u64)(2 * packet.slot + is_high + 1) << 32 | seq;
}

// The entry that has `key`, or else is free. With `claims`, it then takes that.
__device__ static u32 *pair_entry(const Batch &batch, u64 key, bool claims) {
    for (u32 at = mix(batch.seed, key);; at++) {
        u64 *own = batch.pair_keys + (at & batch.pair_mask);
        const u64 found = claims ? atomicCAS(own, 0ull, key) : *own;
        if (found == 0 || found == key) return batch.pair_packets + (at & batch.pair_mask);
    }
}

// A thread for each packet. It finds or claims its connection's slot, and files its payload's sequence number.
extern "C" __global__ void connect_packets(const Batch batch) {
    if (thread_index() >= batch.packet_count) return;
    Packet &packet = batch.packets[thread_index()];
    if (packet.fate == FOR_HOST) return;
    const u32 first = packet.hash & batch.slot_mask & ~(WAYS - 1);
    for (u32 slot = first; slot < first + WAYS; slot++) {
        if (load_relaxed(batch.tags + slot) == packet.hash) packet.slot = slot;
    }
    for (u32 slot = first; slot < first + WAYS && packet.slot == NONE; slot++) {
        const u64 found = atomicCAS(batch.tags + slot, 0ull, packet.hash);
        if (found == 0 || found == packet.hash) packet.slot = slot;
    }
    if (packet.slot == NONE) {
        packet.fate = FOR_HOST;
        return exile(batch, packet.hash);
    }
    packet.rank = atomicAdd(batch.slot_counts + packet.slot, 1u);
    if (packet.ends.transport == TCP && packet.payload_len > 0) {
        atomicMin(pair_entry(batch, pair_key(packet, packet.seq), true), thread_index());
    }
}

// A thread for each packet. It finds the segment that follows it, and one of each flow's makes room for the flow.
extern "C" __global__ void pair_packets(const Batch batch) {
    if (thread_index() >= batch.packet_count) return;
    Packet &packet = batch.packets[thread_index()];
    if (packet.fate == FOR_HOST) return;
    if (packet.ends.transport == TCP && packet.payload_len > 0) {
        packet.successor = *pair_entry(batch, pair_key(packet, packet.seq + packet.payload_len), false);
    }
    if (packet.rank != 0) return;
    const u32 index = atomicAdd(&batch.counts->flows, 1u), count = batch.slot_counts[packet.slot];
    Flow &flow = batch.flows[index];
    flow.slot = packet.slot, flow.count = count, flow.first_packet = atomicAdd(&batch.counts->packets, count);
    flow.first_event = atomicAdd(&batch.counts->events, 2 * count + MOST_WAITING);
    batch.slot_flows[packet.slot] = index, batch.slot_counts[packet.slot] = 0;
}

// A thread for each packet.
extern "C" __global__ void gather_packets(const Batch batch) {
    if (thread_index() >= batch.packet_count) return;
    Packet &packet = batch.packets[thread_index()];
    if (packet.fate == FOR_HOST) return;
    packet.flow = batch.slot_flows[packet.slot];
    batch.flow_packets[batch.flows[packet.flow].first_packet + packet.rank] = thread_index();
}
