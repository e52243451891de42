// What a module of the device pipeline is written against. It is experimental, and may change.
//
//     struct Quota : Module {
//         __device__ static Verdict on_packet(Context &cx, const Packet &packet) { ... }
//     };
//     FLOWMILL_MODULE(quota, Quota)
//
// Compile it with `nvcc -ptx`, and load that with `DeviceModule::from_ptx`. One thread calls `on_packet` or
// `on_stream` for all of a flow's part of a batch, in order. All modules' packet hooks run before the first
// stream hook. The structures mirror crates/flowmill-device/src/layout.rs.
#pragma once

#include "aes.cuh"
#include "rsa.cuh"
#include "table.cuh"

enum Verdict : u32 {
    PASS,
    // For TCP, from `on_stream` this drops the flow. From `on_packet`, it sends a flow that has had more than
    // the client's SYN to the host, since the segment has been put in order already. There the twin decides.
    DROP_PACKET,
    DROP_FLOW,
    // Hides the rest of the packet from later modules.
    SKIP_REST,
    // Passes the flow without inspection.
    BYPASS,
};

enum : u32 { TO_SERVER, TO_CLIENT };
enum : u32 { TCP = 6, UDP = 17 };
enum : u32 { FIN = 1, SYN = 2, RST = 4, ACK = 16, URG = 32 };
enum : u32 { NONE = 0xFFFFFFFF, MOST_WAITING = 4, WAITING_BYTES = 2048 };
// What becomes of a packet. With the last two it is dropped, and has had its flow dropped in one hook or the other.
enum Fate : u32 { PASSES, DROPPED, CHANGED, FOR_HOST, CUT_AS_PACKET, CUT_AS_STREAM };
// What has become of a flow.
enum Standing : u32 { INSPECTED, CUT_OFF, BYPASSED };

struct Ends {
    // In network order. An IPv4 address is mapped into IPv6, so it is the last word.
    u32 addresses[2][4];
    u16 ports[2];
    u8 transport, is_ipv6, spare[2];
};

struct Packet {
    // The source first.
    Ends ends;
    u64 hash;
    // Where its payload lies in its stream.
    u64 offset;
    // Where its frame starts in the batch, and where its parts do in that.
    u32 frame, network, transport, payload, payload_len;
    u32 seq, ack, flags, direction;
    u32 slot, rank, flow;
    // The packet whose payload follows this one's.
    u32 successor;
    u32 fate, last_module, is_waiting;
    u32 spare[2];
};

// Where a TCP segment lies in its stream, for the host, which keeps the bytes that are not acknowledged.
struct Segment {
    u64 offset;
    // Its connection's slot, or `NONE` if the device has not followed it, and where its payload lies in the batch.
    u32 slot, payload, len;
    // Whether it may overlap earlier segments. The host then compares their bytes.
    u16 direction, may_overlap;
};

// A segment that came too early, and is kept from batch to batch.
struct Waiting {
    u64 offset;
    u32 len, direction, buffer;
    // One more than where its bytes lie in the batch in which it came, for the host's copy.
    u32 fresh_at;
};

struct Connection {
    // The client first.
    Ends ends;
    // For each direction, the offset of the next byte, the first sequence number, the furthest one that its
    // receiver has acknowledged, and the TCP flags so far.
    u64 next[2];
    u32 base[2], acked[2];
    u8 flags[2], is_seen[2], is_ended[2], is_end_acked[2];
    // For each direction, the largest window that its sender has offered, the shift of those, and its highest time to live.
    u32 windows[2];
    u8 scales[2], ttls[2], spare[4];
    // The VLAN ids of its packets, the outer one first. Zero stands for no tag.
    u32 vlans[2];
    u32 packets, expires, timeout, standing, key, waiting_count;
    Waiting waiting[MOST_WAITING];
};

// A packet, or a piece of payload that it has set free.
struct Event {
    const u8 *bytes;
    u64 offset;
    u32 packet, len, direction;
    // The packets of the flow up to this one.
    u32 packets;
};

// A connection's part of a batch.
struct Flow {
    Connection connection;
    u32 slot, first_packet, count, first_event, events, bytes;
    // The event at which it was dropped or bypassed.
    u32 cut;
    u32 is_for_host;
};

struct Finding {
    u64 end;
    u32 flow, event, packet, module, direction, code, detail, spare;
};

struct Counts {
    u32 flows, packets, events, findings, free_buffers;
};

struct Batch {
    u8 *bytes;
    // For each packet, its frame's offset and length.
    const u32 *places;
    Packet *packets;
    u32 *fates;
    Segment *segments;
    Flow *flows;
    u32 *flow_states, *flow_packets, *order, *ranks, *bins;
    Event *events;
    Finding *findings;
    Counts *counts;
    u64 *pair_keys;
    u32 *pair_packets;
    // What lasts from batch to batch.
    u64 *tags;
    u32 *slot_counts, *slot_flows;
    Connection *connections;
    u32 *states, *exiles;
    u8 *buffers;
    u32 *free_buffers;
    u64 *shared;
    u64 seed;
    u32 packet_count, finding_room, pair_mask, slot_mask, exile_mask, shared_mask, state_words, now;
};

static_assert(sizeof(Packet) == 128 && sizeof(Event) == 32 && sizeof(Segment) == 24 && sizeof(Flow) == 256 && sizeof(Finding) == 40 && sizeof(Batch) == 240, "see layout.rs");

// What one module is given.
struct Binding {
    const u32 *data;
    const u32 *const *tables;
    u32 module, first_word, table_count, match_word;
};

// The next bytes of a TCP stream, or the payload of a UDP datagram.
struct Data {
    const u8 *bytes;
    u32 len, direction;
    u64 offset;
};

__device__ inline u64 mix(u64 hash, u64 value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15ull;
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93ull;
    return hash ^ hash >> 32;
}

struct Context {
    const Batch &batch;
    const Binding &binding;
    Flow &flow;
    u32 index, event;

    // The client and the server.
    __device__ const Ends &ends() const { return flow.connection.ends; }
    // The flow's packets so far, with the present one. It is not for `on_forward`.
    __device__ u32 packets() const { return batch.events[event].packets; }
    // The words that the module keeps for this flow, which start as zeros.
    __device__ u32 *state() const { return batch.flow_states + (u64)index * batch.state_words + binding.first_word; }
    // The words that the module was loaded with.
    __device__ const u32 *data() const { return binding.data; }
    __device__ u8 *frame(const Packet &packet) const { return batch.bytes + packet.frame; }

    // Flows with the same key, of 16, are given to neighbouring threads from the next stage on.
    __device__ void set_key(u32 key) const { flow.connection.key = key % 16; }

    // Sends the host a finding. It is not for `on_forward`.
    __device__ void report(u32 code, u64 end = 0) const { add_finding(code, end, 0); }

    // `detail` is one more than the table whose state `code` is, or else 0.
    __device__ void add_finding(u32 code, u64 end, u32 detail) const {
        const u32 place = flow.is_for_host ? NONE : atomicAdd(&batch.counts->findings, 1u);
        const Event &cause = batch.events[event];
        if (place < batch.finding_room) {
            batch.findings[place] = Finding{end, index, event, cause.packet, binding.module, cause.direction, code, detail, 0};
        } else {
            flow.is_for_host = 1;
        }
    }

    // Reports the matches of the module's patterns, and returns whether there were any.
    __device__ bool match(const Data &data) const {
        bool is_found = false;
        for (u32 table = 0; table < binding.table_count; table++) {
            // The tables' first states lie before the module's data.
            u32 &state = this->state()[binding.match_word + 2 * table + data.direction];
            state = Table(binding.tables[table]).walk(data.offset == 0 ? binding.data[-1 - (int)table] : state, data.bytes, data.len, [&](u32 read, u32 entered) {
                add_finding(entered, data.offset + read, 1 + table);
                is_found = true;
            });
        }
        return is_found;
    }

    // The number under `key` in the table that all modules and flows share, which starts as zero. Use it with
    // atomic functions. There is none if the table is full. `key` must not be 0. Changes are never undone, even
    // for a packet that an earlier one's verdict drops, or that the host inspects again.
    __device__ u64 *shared(u64 key) const {
        for (u32 probe = 0; probe < 64; probe++) {
            u64 *entry = batch.shared + 2 * ((mix(batch.seed, key) + probe) & batch.shared_mask);
            const u64 found = atomicCAS(entry, 0ull, key);
            if (found == 0 || found == key) return entry + 1;
        }
        return nullptr;
    }

    // In `on_forward`, calls `edit(payload, length)` and keeps the checksum right.
    template <typename Edit> __device__ void edit_payload(Packet &packet, Edit edit) const {
        u8 *payload = frame(packet) + packet.payload;
        u8 *field = frame(packet) + packet.transport + (packet.ends.transport == TCP ? 16 : 6);
        const u32 before = sum(payload, packet.payload_len, 0), old = field[0] << 8 | field[1];
        edit(payload, packet.payload_len);
        packet.fate = CHANGED;
        const u32 after = sum(payload, packet.payload_len, 0);
        if (before == after || (packet.ends.transport == UDP && old == 0)) return;
        u32 checksum = 0xFFFF ^ sum(payload, 0, (0xFFFF ^ old) + (0xFFFF ^ before) + after);
        if (packet.ends.transport == UDP && checksum == 0) checksum = 0xFFFF;
        field[0] = checksum >> 8, field[1] = checksum;
    }

    // The ones' complement sum of `bytes` as big-endian words, and of `initial` (RFC 1071).
    __device__ static u32 sum(const u8 *bytes, u32 len, u32 initial) {
        // Memory is added up in its own words, and the byte order is put right at the end.
        u64 total = 0;
        u32 at = 0;
        for (; at < len && (u64)(bytes + at) % 16 != 0; at++) total += bytes[at] << (u64)(bytes + at) % 2 * 8;
        for (; at + 16 <= len; at += 16) {
            const uint4 block = *(const uint4 *)(bytes + at);
            total += (u64)block.x + block.y + block.z + block.w;
        }
        for (; at < len; at++) total += bytes[at] << (u64)(bytes + at) % 2 * 8;
        total = ((u64)bytes % 2 == 0 ? total << 8 : total) + initial;
        while (total > 0xFFFF) total = (total & 0xFFFF) + (total >> 16);
        return total;
    }
};

// The hooks that a module need not have.
struct Module {
    __device__ static Verdict on_packet(Context &, const Packet &) { return PASS; }
    __device__ static Verdict on_stream(Context &, const Data &) { return PASS; }
    // A packet that has passed all modules. Each has a thread, so the flow's state is only to be read.
    __device__ static void on_forward(Context &, Packet &) {}
};

template <typename M, bool IS_STREAM> __device__ void inspect(const Batch &batch, const Binding &binding) {
    if (thread_index() >= batch.counts->flows) return;
    const u32 index = batch.order[thread_index()];
    Flow &flow = batch.flows[index];
    for (u32 at = flow.first_event; at < flow.first_event + flow.events && at < flow.cut && !flow.is_for_host; at++) {
        const Event event = batch.events[at];
        Packet &packet = batch.packets[event.packet];
        if ((event.len > 0) != IS_STREAM || packet.fate == DROPPED || binding.module > packet.last_module) continue;
        Context cx{batch, binding, flow, index, at};
        const Verdict verdict =
            IS_STREAM ? M::on_stream(cx, Data{event.bytes, event.len, event.direction, event.offset}) : M::on_packet(cx, packet);
        if (verdict == SKIP_REST) {
            packet.last_module = binding.module;
        } else if (verdict == DROP_PACKET && (packet.ends.transport == UDP || !IS_STREAM)) {
            packet.fate = DROPPED;
            flow.is_for_host |= packet.ends.transport == TCP && (flow.connection.flags[TO_SERVER] & (ACK | RST) || flow.connection.is_seen[TO_CLIENT]);
        } else if (verdict != PASS) {
            flow.cut = at, flow.connection.standing = verdict == BYPASS ? BYPASSED : CUT_OFF;
        }
    }
}

template <typename M> __device__ void forward(const Batch &batch, const Binding &binding) {
    if (thread_index() >= batch.packet_count) return;
    Packet &packet = batch.packets[batch.order[thread_index()]];
    if (packet.fate != PASSES && packet.fate != CHANGED) return;
    Context cx{batch, binding, batch.flows[packet.flow], packet.flow, NONE};
    M::on_forward(cx, packet);
}

#define FLOWMILL_MODULE(name, M)                                                                                       \
    extern "C" __global__ void name##_packets(const Batch batch, const Binding binding) { inspect<M, false>(batch, binding); } \
    extern "C" __global__ void name##_streams(const Batch batch, const Binding binding) { inspect<M, true>(batch, binding); }  \
    extern "C" __global__ void name##_forward(const Batch batch, const Binding binding) { forward<M>(batch, binding); }
