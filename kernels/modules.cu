// The modules that come with the device pipeline. crates/flowmill-device/src/builtin.rs has their data and twins.

#include "flowmill.cuh"

// An accepted packet opens its flow, unless it is a TCP server's.
// crates/flowmill-modules/src/firewall/flat.rs lays the data out. A rule is whether it accepts, and four lists: each a
// count and then sorted ranges, as the first and last value in five words, of which the first tells the IP versions apart.
struct Firewall : Module {
    __device__ static u32 big_endian(u32 word) { return word << 24 | (word & 0xFF00) << 8 | (word >> 8 & 0xFF00) | word >> 24; }

    __device__ static bool is_at_most(const u32 *left, const u32 *right, u32 words) {
        u32 word = 0;
        while (word < words - 1 && left[word] == right[word]) word++;
        return left[word] <= right[word];
    }

    // How many of the sorted keys, which lie `stride` words apart, are at most `value`.
    __device__ static u32 rank(const u32 *keys, u32 count, u32 stride, const u32 *value, u32 words) {
        u32 low = 0;
        for (u32 high = count; low < high;) {
            const u32 middle = low + (high - low) / 2;
            if (is_at_most(keys + middle * stride, value, words)) low = middle + 1;
            else high = middle;
        }
        return low;
    }

    __device__ static Verdict on_packet(Context &cx, const Packet &packet) {
        u32 &is_open = cx.state()[0];
        is_open = is_open || ((packet.ends.transport == UDP || packet.direction == TO_SERVER) && is_accepted(cx, packet));
        return is_open ? PASS : DROP_PACKET;
    }

    __device__ static bool fits(const u32 *lists, const u32 (&values)[4][5]) {
        for (u32 field = 0; field < 4; field++) {
            const u32 count = *lists++, before = rank(lists, count, 10, values[field], 5);
            if (count > 0 && (before == 0 || !is_at_most(values[field], lists + 10 * before - 5, 5))) return false;
            lists += 10 * count;
        }
        return true;
    }

    // Each rule is filed in one field's tree of prefixes. The first of those that are filed under the packet's and fit decides.
    __device__ static bool is_accepted(const Context &cx, const Packet &packet) {
        const Ends &ends = packet.ends;
        const u32 *data = cx.data();
        u32 values[4][5] = {{ends.is_ipv6}, {ends.is_ipv6}, {0, 0, 0, 0, ends.ports[0]}, {0, 0, 0, 0, ends.ports[1]}};
        for (u32 word = 0; word < 8; word++) values[word / 4][1 + word % 4] = big_endian(ends.addresses[word / 4][word % 4]);
        u32 first = NONE;
        for (u32 field = 0; field < 4; field++) {
            const u32 *tree = data + data[1 + 8 * ends.is_ipv6 + 4 * (ends.transport == UDP) + field], *nodes = tree + 1;
            // The trees of IPv4 know an address by its last word alone.
            const u32 skipped = ends.is_ipv6 ? 0 : 3;
            for (u32 node = rank(nodes + 7 + skipped, tree[0] - 1, 7, values[field] + 1 + skipped, 4 - skipped); node != 0; node = nodes[7 * node + 6]) {
                for (u32 entry = nodes[7 * node + 4]; entry < nodes[7 * node + 5] && data[entry] < first; entry++) {
                    if (fits(data + data[entry] + 1, values)) first = data[entry];
                }
            }
        }
        return data[first == NONE ? 0 : first];
    }
};
FLOWMILL_MODULE(firewall, Firewall)

// L7-filter patterns. The state is 0 before any payload, 1 while undecided and 2 once labelled; then the bytes
// that are left, and a word for each table. The data starts with those for a new flow, and then has for each
// table where its list starts of the first pattern in each state.
struct Protocols : Module {
    __device__ static Verdict on_stream(Context &cx, const Data &data) {
        u32 *state = cx.state(), count = cx.binding.table_count, len = 0, first = 0xFFFF;
        if (cx.packets() > 10 || state[0] == 2) return PASS;
        for (u32 word = 0; word <= count && state[0] == 0; word++) state[1 + word] = cx.data()[word];
        const u32 room = state[1];
        for (state[0] = 1; len < data.len && state[1] > 0; len++) state[1] -= data.bytes[len] != 0;
        for (u32 table = 0; table < count; table++) {
            state[2 + table] = Table(cx.binding.tables[table]).walk(2 * state[2 + table], data.bytes, len, [](u32, u32) {}) / 2;
            const u32 own = cx.data()[cx.data()[1 + count + table] + state[2 + table]];
            first = own < first ? own : first;
        }
        if (first != 0xFFFF && state[1] < room) state[0] = 2, cx.set_key(1 + first % 15), cx.report(first);
        return PASS;
    }
};
FLOWMILL_MODULE(protocols, Protocols)

// The data is the verdict on a match.
struct Signatures : Module {
    __device__ static Verdict on_stream(Context &cx, const Data &data) {
        return cx.match(data) ? (Verdict)cx.data()[0] : PASS;
    }
};
FLOWMILL_MODULE(signatures, Signatures)

// The cipher of docs/wire.md. The data is the key that HKDF extracts from the master key, in big-endian words.
struct Cipher : Module {
    __device__ static u32 right(u32 word, u32 bits) { return word >> bits | word << (32 - bits); }

    // SHA-256's compression (FIPS 180-4, 6.2.2), which overwrites the block.
    __device__ static void compress(u32 *hash, u32 *block) {
        static const u32 ROOTS[64] = {
            0x428A2F98, 0x71374491, 0xB5C0FBCF, 0xE9B5DBA5, 0x3956C25B, 0x59F111F1, 0x923F82A4, 0xAB1C5ED5,
            0xD807AA98, 0x12835B01, 0x243185BE, 0x550C7DC3, 0x72BE5D74, 0x80DEB1FE, 0x9BDC06A7, 0xC19BF174,
            0xE49B69C1, 0xEFBE4786, 0x0FC19DC6, 0x240CA1CC, 0x2DE92C6F, 0x4A7484AA, 0x5CB0A9DC, 0x76F988DA,
            0x983E5152, 0xA831C66D, 0xB00327C8, 0xBF597FC7, 0xC6E00BF3, 0xD5A79147, 0x06CA6351, 0x14292967,
            0x27B70A85, 0x2E1B2138, 0x4D2C6DFC, 0x53380D13, 0x650A7354, 0x766A0ABB, 0x81C2C92E, 0x92722C85,
            0xA2BFE8A1, 0xA81A664B, 0xC24B8B70, 0xC76C51A3, 0xD192E819, 0xD6990624, 0xF40E3585, 0x106AA070,
            0x19A4C116, 0x1E376C08, 0x2748774C, 0x34B0BCB5, 0x391C0CB3, 0x4ED8AA4A, 0x5B9CCA4F, 0x682E6FF3,
            0x748F82EE, 0x78A5636F, 0x84C87814, 0x8CC70208, 0x90BEFFFA, 0xA4506CEB, 0xBEF9A3F7, 0xC67178F2,
        };
        u32 a = hash[0], b = hash[1], c = hash[2], d = hash[3], e = hash[4], f = hash[5], g = hash[6], h = hash[7];
        for (u32 round = 0; round < 64; round++) {
            u32 &word = block[round % 16];
            const u32 near = block[(round + 1) % 16], far = block[(round + 14) % 16];
            if (round >= 16) {
                word += (right(near, 7) ^ right(near, 18) ^ near >> 3) + block[(round + 9) % 16] + (right(far, 17) ^ right(far, 19) ^ far >> 10);
            }
            const u32 first = h + (right(e, 6) ^ right(e, 11) ^ right(e, 25)) + ((e & f) ^ (~e & g)) + ROOTS[round] + word;
            const u32 second = (right(a, 2) ^ right(a, 13) ^ right(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
            h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
        }
        hash[0] += a, hash[1] += b, hash[2] += c, hash[3] += d, hash[4] += e, hash[5] += f, hash[6] += g, hash[7] += h;
    }

    // The hash of the padded key and then of a message of `len` bytes, which is in `block` with its closing bit.
    __device__ static void keyed(u32 *hash, const u32 *key, u32 padding, u32 *block, u32 len) {
        const u32 START[8] = {0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19};
        u32 padded[16];
        for (u32 at = 0; at < 16; at++) padded[at] = (at < 8 ? key[at] : 0) ^ padding;
        for (u32 at = 0; at < 8; at++) hash[at] = START[at];
        compress(hash, padded);
        block[15] = 8 * (64 + len);
        compress(hash, block);
    }

    // Datagrams take a wide-block mode, which only the host has.
    __device__ static Verdict on_packet(Context &cx, const Packet &packet) {
        cx.flow.is_for_host |= packet.ends.transport == UDP;
        return PASS;
    }

    __device__ static void on_forward(Context &cx, Packet &packet) {
        if (packet.payload_len == 0) return;
        const Ends &ends = packet.ends;
        u32 info[11], inner[16] = {}, outer[16] = {}, key[8];
        for (u32 word = 0; word < 8; word++) info[word] = Firewall::big_endian(ends.addresses[word / 4][word % 4]);
        info[8] = (u32)ends.ports[0] << 16 | ends.ports[1];
        info[9] = cx.flow.connection.base[packet.direction];
        // HKDF's counter, and the closing bit. All of it follows the transport's one byte.
        info[10] = 0x01800000;
        for (u32 word = 0; word < 11; word++) inner[word] = (word == 0 ? ends.transport : info[word - 1]) << 24 | info[word] >> 8;
        keyed(outer, cx.data(), 0x36363636, inner, 42);
        outer[8] = 0x80000000;
        keyed(key, cx.data(), 0x5C5C5C5C, outer, 32);

        const u32 counter[4] = {};
        cx.edit_payload(packet, [&](u8 *payload, u32 len) { Aes(key, 256).apply_ctr(counter, packet.offset, payload, len); });
    }
};
FLOWMILL_MODULE(cipher, Cipher)
