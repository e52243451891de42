// The stages of the device pipeline, in the order of their launches. No thread waits for another.
//
// The device takes TCP that it has seen open and that stays orderly, and UDP, over plain Ethernet. For these it
// decides as an inline CPU pipeline does. At anything else it marks the flow `is_for_host`: the host then
// ignores what the device has made of the batch for that flow, and goes on from its own copy of the connection.
// Such flows are remembered in `exiles` by their hashes. That table has no keys, since a collision only sends
// another flow to the host. All packets of a batch are of one second.

#include "flowmill.cuh"

// The seconds of silence that end a flow, which are the CPU's defaults and one more for the present second.
enum : u32 { LINGER = 6, TRANSIENT = 61, REPLIED = 301, ESTABLISHED = 3601 };
enum : u32 { WAYS = 16, BINS = 1024, MAX_WINDOW = 1u << 30, MOST_EARLY = 256 };

__device__ static u32 be16(const u8 *at) { return at[0] << 8 | at[1]; }
__device__ static u32 be32(const u8 *at) { return be16(at) << 16 | be16(at + 2); }
__device__ static u32 native(const u8 *at) { return at[0] | at[1] << 8 | at[2] << 16 | (u32)at[3] << 24; }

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
    batch.exiles[hash >> 32 & batch.exile_mask] = batch.now + ESTABLISHED;
}

__device__ static bool is_exiled(const Batch &batch, u64 hash) { return batch.exiles[hash >> 32 & batch.exile_mask] > batch.now; }

// The ports on which the host looks for tunnels, and the packets that it takes for Teredo on any.
__device__ static bool may_be_tunnel(const Ends &ends, const u8 *payload, u32 len) {
    const u32 source = ends.ports[0], port = ends.ports[1];
    return port == 4789 || port == 4790 || port == 8472 || port == 6081 || port == 4754 || port == 6635 || port == 2152 ||
           port == 3544 || port == 1701 || port == 5247 || port == 37008 || source == 2152 || source == 3544 || source == 1701 ||
           source == 5247 || (len >= 40 && payload[0] >> 4 == 6 && be16(payload + 4) + 40 == len);
}

__device__ static bool decode(const u8 *frame, u32 len, Packet &packet) {
    u32 at = 12, end;
    while (at + 6 <= len && at < 20 && (be16(frame + at) == 0x8100 || be16(frame + at) == 0x88A8)) at += 4;
    const u8 *ip = frame + at + 2;
    Ends &ends = packet.ends;
    packet.network = at + 2;
    if (at + 22 <= len && be16(frame + at) == 0x0800 && ip[0] == 0x45 && (be16(ip + 6) & 0x3FFF) == 0) {
        ends.transport = ip[9], packet.transport = at + 22, end = at + 2 + be16(ip + 2);
        for (u32 side = 0; side < 2; side++) ends.addresses[side][2] = 0xFFFF0000, ends.addresses[side][3] = native(ip + 12 + 4 * side);
    } else if (at + 42 <= len && be16(frame + at) == 0x86DD && ip[0] >> 4 == 6) {
        ends.transport = ip[6], ends.is_ipv6 = 1, packet.transport = at + 42, end = at + 42 + be16(ip + 4);
        for (u32 word = 0; word < 8; word++) ends.addresses[word / 4][word % 4] = native(ip + 8 + 4 * word);
    } else {
        return false;
    }
    const u8 *upper = frame + packet.transport;
    const bool is_tcp = ends.transport == TCP;
    if (end > len || packet.transport + (is_tcp ? 20 : 8) > end || (!is_tcp && ends.transport != UDP)) return false;
    ends.ports[0] = be16(upper), ends.ports[1] = be16(upper + 2);
    packet.payload = packet.transport + (is_tcp ? upper[12] / 16 * 4 : 8);
    packet.payload_len = end - packet.payload;
    if (!is_tcp) return be16(upper + 4) == end - packet.transport && !may_be_tunnel(ends, upper + 8, packet.payload_len);
    packet.seq = be32(upper + 4), packet.ack = be32(upper + 8), packet.flags = upper[13];
    return upper[12] >= 0x50 && packet.payload <= end;
}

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

// A thread for each packet, and at least one for each entry of the table of pairs.
extern "C" __global__ void decode_packets(const Batch batch) {
    const u32 index = thread_index();
    if (index <= batch.pair_mask) batch.pair_keys[index] = 0, batch.pair_packets[index] = NONE;
    if (index >= batch.packet_count) return;
    const u32 *place = batch.places + 2 * index;
    Packet packet = {};
    packet.frame = place[0];
    packet.slot = packet.flow = packet.successor = packet.last_module = NONE;
    packet.fate = decode(batch.bytes + place[0], place[1], packet) ? PASSES : FOR_HOST;
    packet.hash = hash_of(batch, packet.ends);
    batch.packets[index] = packet, batch.fates[index] = packet.fate;
}

// A thread for each flow that the host has found in the packets that were not decoded, such as inside a tunnel.
extern "C" __global__ void exile_strays(const Batch batch, const Ends *strays, u32 count) {
    if (thread_index() < count) exile(batch, hash_of(batch, strays[thread_index()]));
}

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
        if (*(volatile u64 *)(batch.tags + slot) == packet.hash) packet.slot = slot;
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

// Puts one flow's packets in order. Each function that returns false has met something for the host.
struct Orderer {
    const Batch &batch;
    Flow &flow;
    Connection &connection;
    // The segments of this batch that wait, by direction.
    u32 early[2];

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
        packet.timeouts[0] = packet.timeouts[1] = connection.timeout;
        add_event(index, nullptr, 0, 0);
        if (packet.ends.transport == UDP) {
            if (packet.payload_len > 0) add_event(index, batch.bytes + packet.frame + packet.payload, packet.payload_len, 0);
        } else if (connection.standing == CUT_OFF) {
            return true;
        } else if (!add_segment(index)) {
            return false;
        }
        connection.flags[packet.direction] |= packet.flags, connection.is_seen[packet.direction] = 1;
        packet.timeouts[1] = connection.timeout = timeout();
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
    Orderer orderer{batch, flow, connection, {0, 0}};
    for (u32 at = 0; at < flow.count && is_orderly; at++) is_orderly = orderer.add(indices[at]);
    flow.is_for_host = !is_orderly || !orderer.check_waiting(indices);
}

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
        free_buffers(batch, connection);
        exile(batch, batch.packets[indices[0]].hash);
        batch.tags[flow.slot] = 0, stored.packets = stored.waiting_count = 0;
        return;
    }
    if (connection.standing == CUT_OFF) {
        const Event &cause = batch.events[flow.cut > flow.first_event ? flow.cut : flow.first_event];
        for (u32 at = 0; at < flow.count; at++) {
            if (indices[at] >= cause.packet) batch.packets[indices[at]].fate = DROPPED;
        }
        // Its ends hear nothing more, so it stays as it was then.
        if (connection.ends.transport == TCP) connection.timeout = batch.packets[cause.packet].timeouts[cause.len > 0];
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
