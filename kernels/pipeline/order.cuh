// Following each connection through its packets, and putting its TCP segments in order.
#pragma once

#include "connect.cuh"
#include "normalise.cuh"

// These bound the work on one flow's part of a batch.
enum : u32 { MOST_EARLY = 256, MOST_OVERLAPS = 64 };

// Puts one flow's packets in order. Each function that returns false has met something for the host.
struct Orderer {
    const Batch &batch;
    Flow &flow;
    Connection &connection;
    // The segments of this batch that wait, by direction.
    u32 early[2];
    // By direction, the offset after the furthest byte so far.
    u64 furthest[2];
    u32 overlaps;

    // Tells the host where a payload lies.
    __device__ bool add_payload(u32 index) {
        const Packet &packet = batch.packets[index];
        u64 &end = furthest[packet.direction];
        const bool may_overlap = packet.offset < end;
        batch.segments[index] = Segment{packet.offset, flow.slot, packet.frame + packet.payload, packet.payload_len, (u16)packet.direction, may_overlap};
        if (packet.offset + packet.payload_len > end) end = packet.offset + packet.payload_len;
        overlaps += may_overlap;
        return overlaps <= MOST_OVERLAPS;
    }

    __device__ void add_event(u32 index, const u8 *bytes, u32 len, u64 offset) {
        batch.events[flow.first_event + flow.events++] = Event{bytes, offset, index, len, batch.packets[index].direction, connection.packets};
        flow.bytes += len;
    }

    __device__ u32 timeout() const {
        const Connection &own = connection;
        const bool is_answered = own.is_seen[0] && own.is_seen[1];
        if (own.ends.transport == UDP) return is_answered ? REPLIED : TRANSIENT;
        const u32 either = own.flags[0] | own.flags[1], both = own.flags[0] & own.flags[1];
        if (either & RST || (own.is_end_acked[0] && own.is_end_acked[1])) return LINGER;
        return both & FIN || !(both & ACK) ? TRANSIENT : ESTABLISHED;
    }

    __device__ bool has_waiting(u32 direction) const {
        bool has = early[direction] > 0;
        for (u32 at = 0; at < connection.waiting_count; at++) has |= connection.waiting[at].direction == direction;
        return has;
    }

    // Delivers the segments that were waiting for the packet `index`. `successor` is the batch's first at that place.
    __device__ void release(u32 index, u32 successor) {
        const Packet &packet = batch.packets[index];
        for (u64 &next = connection.next[packet.direction];;) {
            u32 kept = 0;
            while (kept < connection.waiting_count && !(connection.waiting[kept].direction == packet.direction && connection.waiting[kept].offset == next)) kept++;
            if (kept < connection.waiting_count) {
                Waiting &waiting = connection.waiting[kept];
                add_event(index, batch.buffers + (u64)waiting.buffer * WAITING_BYTES, waiting.len, next);
                next += waiting.len, waiting.direction = NONE;
                successor = *pair_entry(batch, pair_key(packet, connection.base[packet.direction] + next), false);
            } else if (successor < index && batch.packets[successor].is_waiting) {
                Packet &freed = batch.packets[successor];
                add_event(index, batch.bytes + freed.frame + freed.payload, freed.payload_len, next);
                next += freed.payload_len, freed.is_waiting = 0, early[packet.direction]--, successor = freed.successor;
            } else {
                return;
            }
        }
    }

    __device__ bool add_handshake(const Packet &packet) {
        const u32 own = packet.direction;
        const bool is_repeat = connection.flags[own] & SYN;
        if (packet.payload_len > 0 || (packet.flags & (SYN | ACK | FIN | RST)) != (own == TO_SERVER ? SYN : SYN | ACK)) return false;
        if ((connection.flags[0] | connection.flags[1]) & (FIN | RST) || (is_repeat && connection.base[own] != packet.seq + 1)) return false;
        connection.base[own] = packet.seq + 1;
        if (!is_repeat) connection.acked[own] = packet.seq + 1;
        return own == TO_SERVER || packet.ack == connection.base[TO_SERVER];
    }

    __device__ bool add_segment(u32 index) {
        Packet &packet = batch.packets[index];
        const u32 own = packet.direction, peer = 1 - own, len = packet.payload_len;
        batch.segments[index].slot = flow.slot;
        if (!note_header(connection, packet, batch.bytes + packet.frame)) return false;
        if (packet.flags & SYN) return add_handshake(packet);
        // What follows a reset shows whether its receiver took it, which is for the host to judge.
        if (connection.packets == 1 || (connection.flags[0] | connection.flags[1]) & RST) return false;
        if (packet.flags & ACK) {
            const int beyond = packet.ack - connection.base[peer] - (u32)connection.next[peer];
            if (!(connection.flags[peer] & SYN) || beyond > connection.is_ended[peer] || (long long)connection.next[peer] + beyond < 0) return false;
            if ((int)(packet.ack - connection.acked[peer]) > 0) connection.acked[peer] = packet.ack;
            connection.is_end_acked[peer] |= beyond == 1;
        }
        if (packet.flags & RST) {
            // So is any reset but an exact one (RFC 5961, 3.2), or the refusal of a SYN.
            const u32 beyond = packet.seq - connection.base[own] - (u32)connection.next[own];
            const bool is_exact = connection.flags[own] & SYN ? beyond <= connection.is_ended[own] : packet.flags & ACK;
            return is_exact && len == 0 && !has_waiting(0) && !has_waiting(1);
        }
        if (!(packet.flags & ACK) || !(connection.flags[own] & SYN)) return false;
        if (len == 0 && !(packet.flags & FIN)) return true;
        if (!(connection.flags[peer] & ACK)) return false;

        u64 &next = connection.next[own];
        const long long start = (int)(packet.seq - connection.base[own] - (u32)next), end = start + len;
        if ((long long)next + start < 0 || start >= MAX_WINDOW / 2 || start <= -(long long)MAX_WINDOW / 2) return false;
        packet.offset = next + start;
        if (len > 0 && !(is_within_window(connection, own, start, end) && add_payload(index))) return false;
        if (packet.flags & FIN && end < 0) return false;
        if (end + (packet.flags & FIN) <= connection.is_ended[own]) return len == 0 || end <= 0;
        if (connection.is_ended[own]) return false;
        if (packet.flags & FIN && (start > 0 || has_waiting(own))) return false;
        if (start > 0) {
            packet.is_waiting = 1;
            return ++early[own] <= MOST_EARLY;
        }
        if (end > 0) add_event(index, batch.bytes + packet.frame + packet.payload - start, end, next);
        next += end, connection.is_ended[own] = packet.flags & FIN;
        if (has_waiting(own)) release(index, packet.successor);
        return true;
    }

    // On other VLANs, the same addresses and ports may be those of another TCP connection.
    __device__ bool keeps_to_vlans(const Packet &packet) {
        for (u32 tag = 0; tag < 2; tag++) {
            const u32 at = 14 + 4 * tag;
            const u32 id = at < packet.network ? be16(batch.bytes + packet.frame + at) & 0x0FFF : 0;
            if (connection.packets == 0) connection.vlans[tag] = id;
            if (connection.vlans[tag] != id) return false;
        }
        return true;
    }

    __device__ bool add(u32 index) {
        Packet &packet = batch.packets[index];
        packet.direction = goes(packet.ends, connection.ends, TO_SERVER) ? TO_SERVER : TO_CLIENT;
        if (!goes(packet.ends, connection.ends, packet.direction)) return false;
        if (packet.ends.transport == TCP && !keeps_to_vlans(packet)) return false;
        connection.packets += connection.packets != NONE;
        add_event(index, nullptr, 0, 0);
        if (packet.ends.transport == UDP) {
            if (packet.payload_len > 0) add_event(index, batch.bytes + packet.frame + packet.payload, packet.payload_len, 0);
        } else if (!add_segment(index)) {
            return false;
        }
        connection.flags[packet.direction] |= packet.flags, connection.is_seen[packet.direction] = 1;
        connection.timeout = timeout();
        return true;
    }

    // What still waits must lie ahead, or else segments have overlapped. It must also fit the buffers.
    __device__ bool check_waiting(const u32 *indices) const {
        u32 count = early[0] + early[1];
        for (u32 at = 0; at < connection.waiting_count; at++) {
            const Waiting &waiting = connection.waiting[at];
            if (waiting.direction != NONE && (count++, waiting.offset <= connection.next[waiting.direction])) return false;
        }
        for (u32 at = 0; at < flow.count && early[0] + early[1] > 0; at++) {
            const Packet &packet = batch.packets[indices[at]];
            if (packet.is_waiting && (packet.offset <= connection.next[packet.direction] || packet.payload_len > WAITING_BYTES)) return false;
        }
        return count <= MOST_WAITING;
    }
};

// A thread for each flow. It works on a copy of the connection and of the modules' states.
extern "C" __global__ void order_flows(const Batch batch) {
    if (thread_index() >= batch.counts->flows) return;
    Flow &flow = batch.flows[thread_index()];
    u32 *indices = batch.flow_packets + flow.first_packet, gap = 1;
    while (gap < flow.count / 3) gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3) {
        for (u32 next = gap; next < flow.count; next++) {
            u32 index = indices[next], at = next;
            for (; at >= gap && indices[at - gap] > index; at -= gap) indices[at] = indices[at - gap];
            indices[at] = index;
        }
    }
    const Packet &first = batch.packets[indices[0]];
    Connection &connection = flow.connection;
    connection = batch.connections[flow.slot];
    const bool is_new = connection.packets == 0;
    if (is_new) connection = Connection{}, connection.ends = first.ends, connection.timeout = TRANSIENT;
    for (u32 word = 0; word < batch.state_words; word++) {
        batch.flow_states[(u64)thread_index() * batch.state_words + word] = is_new ? 0 : batch.states[(u64)flow.slot * batch.state_words + word];
    }
    flow.events = flow.bytes = 0, flow.cut = connection.standing == INSPECTED ? NONE : 0;
    bool is_orderly = !is_exiled(batch, first.hash);
    Orderer orderer{batch, flow, connection, {0, 0}, {connection.next[0], connection.next[1]}, 0};
    for (u32 at = 0; at < connection.waiting_count; at++) {
        const Waiting &waiting = connection.waiting[at];
        u64 &furthest = orderer.furthest[waiting.direction];
        if (waiting.offset + waiting.len > furthest) furthest = waiting.offset + waiting.len;
    }
    for (u32 at = 0; at < flow.count && is_orderly; at++) is_orderly = orderer.add(indices[at]);
    flow.is_for_host = !is_orderly || !orderer.check_waiting(indices);
}
