// Ending a batch: keeping early segments, storing the connections, and giving the packets their fates.
#pragma once

#include "table.cuh"

// A thread for each flow, after the modules. It gives back the buffers that are no longer needed.
extern "C" __global__ void free_flows(const Batch batch) {
    if (thread_index() >= batch.counts->flows) return;
    Flow &flow = batch.flows[thread_index()];
    Connection &connection = flow.connection;
    u32 kept = 0;
    for (u32 at = 0; at < connection.waiting_count; at++) {
        const Waiting waiting = connection.waiting[at];
        if (waiting.direction != NONE) connection.waiting[kept++] = waiting;
        else batch.free_buffers[atomicAdd(&batch.counts->free_buffers, 1u)] = waiting.buffer;
    }
    connection.waiting_count = kept;
    if (flow.is_for_host || connection.standing == CUT_OFF) free_buffers(batch, connection);
}

// A thread for each flow. It copies the segments that must wait into buffers.
extern "C" __global__ void keep_segments(const Batch batch) {
    if (thread_index() >= batch.counts->flows) return;
    Flow &flow = batch.flows[thread_index()];
    for (u32 at = 0; at < flow.count && !flow.is_for_host && flow.connection.standing != CUT_OFF; at++) {
        const u32 index = batch.flow_packets[flow.first_packet + at];
        const Packet &packet = batch.packets[index];
        if (!packet.is_waiting) continue;
        // Nothing is freed during this launch, so once the count has gone below zero, there is nothing to take.
        const int left = (int)atomicAdd(&batch.counts->free_buffers, ~0u) - 1;
        if (left < 0) {
            atomicAdd(&batch.counts->free_buffers, 1u);
            flow.is_for_host = 1;
            return;
        }
        const u32 buffer = batch.free_buffers[left];
        flow.connection.waiting[flow.connection.waiting_count++] = Waiting{packet.offset, packet.payload_len, packet.direction, buffer, packet.frame + packet.payload + 1};
        for (u32 byte = 0; byte < packet.payload_len; byte++) {
            batch.buffers[(u64)buffer * WAITING_BYTES + byte] = batch.bytes[packet.frame + packet.payload + byte];
        }
    }
}

// A thread for each flow. It gives the packets their fates, and the table the connection.
extern "C" __global__ void commit_flows(const Batch batch) {
    if (thread_index() >= batch.counts->flows) return;
    Flow &flow = batch.flows[thread_index()];
    Connection &connection = flow.connection;
    const u32 *indices = batch.flow_packets + flow.first_packet;
    Connection &stored = batch.connections[flow.slot];
    if (flow.is_for_host) {
        for (u32 at = 0; at < flow.count; at++) batch.packets[indices[at]].fate = FOR_HOST;
    } else if (connection.standing == CUT_OFF) {
        const Event &cause = batch.events[flow.cut > flow.first_event ? flow.cut : flow.first_event];
        for (u32 at = 0; at < flow.count; at++) {
            if (indices[at] >= cause.packet) batch.packets[indices[at]].fate = DROPPED;
        }
        batch.packets[cause.packet].fate = cause.len > 0 ? CUT_AS_STREAM : CUT_AS_PACKET;
    }
    // A connection that is dropped leaves too, since the host sends its resets.
    if (flow.is_for_host || (connection.standing == CUT_OFF && connection.ends.transport == TCP)) {
        free_buffers(batch, connection);
        exile(batch, batch.packets[indices[0]].hash);
        batch.tags[flow.slot] = 0, stored.packets = stored.waiting_count = 0;
        return;
    }
    connection.expires = batch.now + connection.timeout;
    stored = connection;
    for (u32 at = 0; at < stored.waiting_count; at++) stored.waiting[at].fresh_at = 0;
    for (u32 word = 0; word < batch.state_words; word++) {
        batch.states[(u64)flow.slot * batch.state_words + word] = batch.flow_states[(u64)thread_index() * batch.state_words + word];
    }
}

// A thread for each packet, after the modules have changed them.
extern "C" __global__ void collect_fates(const Batch batch) {
    if (thread_index() >= batch.packet_count) return;
    batch.fates[thread_index()] = batch.packets[thread_index()].fate;
}
