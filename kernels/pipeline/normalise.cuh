// What the device knows of TCP normalisation, which crates/flowmill-flow/src/tcp/normaliser.rs does on the host.
//
// The device changes no segment. It lets only those pass that the normaliser would leave alone, and sends the flow of
// any other to the host. Where segments overlap, the host compares their bytes before the modules run.
#pragma once

#include "decode.cuh"

enum : u32 { MAX_WINDOW = 1u << 30, MAX_SCALE = 14 };
// The most bytes of a stream that await their acknowledgement.
enum : u32 { MOST_UNACKED = 4u << 20 };

// The shift that a SYN's options offer (RFC 7323, 2.2).
__device__ static u32 offered_scale(const u8 *header, u32 len) {
    u32 scale = 0;
    for (u32 at = 20; at < len && header[at] != 0;) {
        const bool is_padding = header[at] == 1;
        if (!is_padding && (at + 1 == len || header[at + 1] < 2 || at + header[at + 1] > len)) break;
        if (header[at] == 3 && header[at + 1] == 3 && header[at + 2] > scale) scale = header[at + 2];
        at += is_padding ? 1 : header[at + 1];
    }
    return scale < MAX_SCALE ? scale : MAX_SCALE;
}

// How many bytes of a stream have been put in order and not acknowledged.
__device__ static u32 unacked(const Connection &connection, u32 direction) {
    const int count = connection.base[direction] + (u32)connection.next[direction] - connection.acked[direction];
    return count > 0 ? count : 0;
}

// Notes a segment's window and time to live, and returns whether its header is one for the device.
__device__ static bool note_header(Connection &connection, const Packet &packet, const u8 *frame) {
    const u8 *header = frame + packet.transport;
    const u32 own = packet.direction, len = packet.payload - packet.transport;
    const u32 ttl = frame[packet.network + (packet.ends.is_ipv6 ? 7 : 8)];
    const bool has_had_syn = connection.flags[own] & SYN;
    if (packet.flags & URG) return false;
    // A reset that may not reach its receiver, or may be ignored there, must not shorten the connection's life.
    if (packet.flags & RST && has_had_syn && (packet.seq != connection.acked[own] || ttl < connection.ttls[own] || len > 20)) return false;
    const u32 scale = packet.flags & SYN ? offered_scale(header, len) : has_had_syn ? connection.scales[own] : MAX_SCALE;
    if (has_had_syn && scale != connection.scales[own]) return false;
    const u32 window = be16(header + 14) << (packet.flags & SYN ? 0 : scale);
    connection.scales[own] = scale;
    if (window > connection.windows[own]) connection.windows[own] = window;
    if (ttl > connection.ttls[own]) connection.ttls[own] = ttl;
    return (packet.flags & (RST | FIN)) != (RST | FIN);
}

// Whether a payload may pass as it is, if it agrees with what it overlaps. It lies from `start` to `end`, counted
// from the next byte of its stream.
__device__ static bool is_within_window(const Connection &connection, u32 direction, long long start, long long end) {
    const long long kept = unacked(connection, direction), window = connection.windows[1 - direction];
    return start >= -kept && kept + end <= MOST_UNACKED && (start <= 0 || window == 0 || end <= window);
}
