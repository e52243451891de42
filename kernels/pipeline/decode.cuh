// Decoding frames, and leaving those to the host that are not plain TCP or UDP with right checksums.
#pragma once

#include "table.cuh"

__device__ static u32 be16(const u8 *at) { return at[0] << 8 | at[1]; }
__device__ static u32 be32(const u8 *at) { return be16(at) << 16 | be16(at + 2); }
__device__ static u32 native(const u8 *at) { return at[0] | at[1] << 8 | at[2] << 16 | (u32)at[3] << 24; }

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

// The host drops a packet whose checksum is wrong, and completes one that was left to a network card.
__device__ static bool has_right_checksums(const u8 *frame, const Packet &packet) {
    const u8 *ip = frame + packet.network, *upper = frame + packet.transport;
    const u32 transport = packet.ends.transport, len = packet.payload + packet.payload_len - packet.transport;
    if (!packet.ends.is_ipv6 && Context::sum(ip, 20, 0) != 0xFFFF) return false;
    const u32 checksum = be16(upper + (transport == TCP ? 16 : 6));
    if (transport == UDP && checksum == 0) return true;
    const u32 pseudo_header = packet.ends.is_ipv6 ? Context::sum(ip + 8, 32, transport + len) : Context::sum(ip + 12, 8, transport + len);
    return checksum != pseudo_header && Context::sum(upper, len, pseudo_header) == 0xFFFF;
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
    const u8 *frame = batch.bytes + place[0];
    packet.fate = decode(frame, place[1], packet) && has_right_checksums(frame, packet) ? PASSES : FOR_HOST;
    packet.hash = hash_of(batch, packet.ends);
    batch.packets[index] = packet, batch.fates[index] = packet.fate;
    batch.segments[index] = Segment{0, NONE, 0, 0, 0, 0};
}
