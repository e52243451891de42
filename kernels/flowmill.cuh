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
enum : u32 { FIN = 1, SYN = 2, RST = 4, ACK = 16 };
enum : u32 { NONE = 0xFFFFFFFF, MOST_WAITING = 4, WAITING_BYTES = 2048 };
// What becomes of a packet.
enum Fate : u32 { PASSES, DROPPED, CHANGED, FOR_HOST };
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
    // Its connection's seconds of silence before and after it.
    u32 timeouts[2];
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

static_assert(sizeof(Packet) == 128 && sizeof(Event) == 32 && sizeof(Flow) == 240 && sizeof(Finding) == 40 && sizeof(Batch) == 232, "see layout.rs");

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

    __device__ static u32 sum(const u8 *bytes, u32 len, u32 total) {
        for (u32 at = 0; at < len; at++) total += at % 2 ? bytes[at] : bytes[at] << 8;
        while (total > 0xFFFF) total = (total & 0xFFFF) + (total >> 16);
        return total;
    }
};

// AES-256 (FIPS 197), in counter mode. Its timing depends on the key, as any table's does.
struct Aes {
    u32 rounds[60];

    __device__ static u32 substitute(u32 word) {
        static const u8 BOX[256] = {
            0x63, 0x7C, 0x77, 0x7B, 0xF2, 0x6B, 0x6F, 0xC5, 0x30, 0x01, 0x67, 0x2B, 0xFE, 0xD7, 0xAB, 0x76,
            0xCA, 0x82, 0xC9, 0x7D, 0xFA, 0x59, 0x47, 0xF0, 0xAD, 0xD4, 0xA2, 0xAF, 0x9C, 0xA4, 0x72, 0xC0,
            0xB7, 0xFD, 0x93, 0x26, 0x36, 0x3F, 0xF7, 0xCC, 0x34, 0xA5, 0xE5, 0xF1, 0x71, 0xD8, 0x31, 0x15,
            0x04, 0xC7, 0x23, 0xC3, 0x18, 0x96, 0x05, 0x9A, 0x07, 0x12, 0x80, 0xE2, 0xEB, 0x27, 0xB2, 0x75,
            0x09, 0x83, 0x2C, 0x1A, 0x1B, 0x6E, 0x5A, 0xA0, 0x52, 0x3B, 0xD6, 0xB3, 0x29, 0xE3, 0x2F, 0x84,
            0x53, 0xD1, 0x00, 0xED, 0x20, 0xFC, 0xB1, 0x5B, 0x6A, 0xCB, 0xBE, 0x39, 0x4A, 0x4C, 0x58, 0xCF,
            0xD0, 0xEF, 0xAA, 0xFB, 0x43, 0x4D, 0x33, 0x85, 0x45, 0xF9, 0x02, 0x7F, 0x50, 0x3C, 0x9F, 0xA8,
            0x51, 0xA3, 0x40, 0x8F, 0x92, 0x9D, 0x38, 0xF5, 0xBC, 0xB6, 0xDA, 0x21, 0x10, 0xFF, 0xF3, 0xD2,
            0xCD, 0x0C, 0x13, 0xEC, 0x5F, 0x97, 0x44, 0x17, 0xC4, 0xA7, 0x7E, 0x3D, 0x64, 0x5D, 0x19, 0x73,
            0x60, 0x81, 0x4F, 0xDC, 0x22, 0x2A, 0x90, 0x88, 0x46, 0xEE, 0xB8, 0x14, 0xDE, 0x5E, 0x0B, 0xDB,
            0xE0, 0x32, 0x3A, 0x0A, 0x49, 0x06, 0x24, 0x5C, 0xC2, 0xD3, 0xAC, 0x62, 0x91, 0x95, 0xE4, 0x79,
            0xE7, 0xC8, 0x37, 0x6D, 0x8D, 0xD5, 0x4E, 0xA9, 0x6C, 0x56, 0xF4, 0xEA, 0x65, 0x7A, 0xAE, 0x08,
            0xBA, 0x78, 0x25, 0x2E, 0x1C, 0xA6, 0xB4, 0xC6, 0xE8, 0xDD, 0x74, 0x1F, 0x4B, 0xBD, 0x8B, 0x8A,
            0x70, 0x3E, 0xB5, 0x66, 0x48, 0x03, 0xF6, 0x0E, 0x61, 0x35, 0x57, 0xB9, 0x86, 0xC1, 0x1D, 0x9E,
            0xE1, 0xF8, 0x98, 0x11, 0x69, 0xD9, 0x8E, 0x94, 0x9B, 0x1E, 0x87, 0xE9, 0xCE, 0x55, 0x28, 0xDF,
            0x8C, 0xA1, 0x89, 0x0D, 0xBF, 0xE6, 0x42, 0x68, 0x41, 0x99, 0x2D, 0x0F, 0xB0, 0x54, 0xBB, 0x16,
        };
        return BOX[word & 0xFF] | BOX[word >> 8 & 0xFF] << 8 | BOX[word >> 16 & 0xFF] << 16 | (u32)BOX[word >> 24] << 24;
    }

    __device__ static u32 rotate(u32 word, u32 bits) { return word << bits | word >> (32 - bits); }

    // The key is eight big-endian words.
    __device__ explicit Aes(const u32 *key) {
        for (u32 at = 0; at < 8; at++) rounds[at] = key[at];
        for (u32 at = 8; at < 60; at++) {
            u32 word = rounds[at - 1];
            if (at % 8 == 0) word = substitute(rotate(word, 8)) ^ 1u << (23 + at / 8);
            if (at % 8 == 4) word = substitute(word);
            rounds[at] = rounds[at - 8] ^ word;
        }
    }

    __device__ void encrypt(u32 *block) const {
        for (u32 at = 0; at < 4; at++) block[at] ^= rounds[at];
        for (u32 round = 1; round <= 14; round++) {
            u32 shifted[4];
            for (u32 at = 0; at < 4; at++) {
                shifted[at] = substitute((block[at] & 0xFF000000) | (block[(at + 1) % 4] & 0xFF0000) |
                                         (block[(at + 2) % 4] & 0xFF00) | (block[(at + 3) % 4] & 0xFF));
            }
            for (u32 at = 0; at < 4; at++) {
                const u32 column = shifted[at], pairs = column ^ rotate(column, 8);
                const u32 doubled = (pairs & 0x7F7F7F7F) << 1 ^ (pairs >> 7 & 0x01010101) * 0x1B;
                block[at] = (round < 14 ? doubled ^ rotate(column, 8) ^ rotate(pairs, 16) : column) ^ rounds[4 * round + at];
            }
        }
    }

    // Adds the key stream from `offset` on. A counter block is `nonce` and then the block's number.
    __device__ void apply(u64 nonce, u64 offset, u8 *bytes, u32 len) const {
        for (u32 at = 0; at < len;) {
            const u64 number = (offset + at) / 16;
            u32 block[4] = {(u32)(nonce >> 32), (u32)nonce, (u32)(number >> 32), (u32)number};
            encrypt(block);
            for (u32 byte = (offset + at) % 16; byte < 16 && at < len; byte++) {
                bytes[at++] ^= block[byte / 4] >> (24 - 8 * (byte % 4));
            }
        }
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
    if (packet.fate == DROPPED || packet.fate == FOR_HOST) return;
    Context cx{batch, binding, batch.flows[packet.flow], packet.flow, NONE};
    M::on_forward(cx, packet);
}

#define FLOWMILL_MODULE(name, M)                                                                                       \
    extern "C" __global__ void name##_packets(const Batch batch, const Binding binding) { inspect<M, false>(batch, binding); } \
    extern "C" __global__ void name##_streams(const Batch batch, const Binding binding) { inspect<M, true>(batch, binding); }  \
    extern "C" __global__ void name##_forward(const Batch batch, const Binding binding) { forward<M>(batch, binding); }
