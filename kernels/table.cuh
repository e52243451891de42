// Walking the tables that crates/flowmill-match/src/flat.rs lays out.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __CUDACC__
// For a number that other threads of the launch write too. The stand-in driver has its own.
template <typename T> __device__ T load_relaxed(const T *place) { return *(const volatile T *)place; }
template <typename T> __device__ void store_relaxed(T *place, T value) { *(volatile T *)place = value; }
#endif

// The index of this thread in its launch.
__device__ inline u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A state is twice its node's number, and one more if a pattern ends there.
struct Table {
    const u32 *words;
    u32 stride, dense, is_narrow;
    // Where its start is read, which is the header, the classes and the first `near_states` of the rows.
    const u32 *near;
    u32 near_states;

    // The words before the rows.
    enum : u32 { HEADER = 72 };

    __device__ explicit Table(const u32 *words)
        : words(words), stride(words[0]), dense(words[1]), is_narrow(words[2]), near(words), near_states(0) {}

    // How many of its first words are worth a place in a cache with `room` for so many.
    __device__ u32 hot_words(u32 room) const {
        const u32 all = HEADER + (dense * stride >> is_narrow);
        return all < room ? all : room;
    }

    // Has it read its first `count` words from a copy.
    __device__ void use_copy(const u32 *copy, u32 count) { near = copy, near_states = (count - HEADER) << is_narrow; }

    __device__ u32 step(u32 state, u32 byte) const {
        const u32 kind = ((const u8 *)(near + 8))[byte];
        while (state / 2 >= dense) {
            const u32 *node = words + __ldg(words + 3) + 2 * (state / 2 - dense);
            const u16 *labels = (const u16 *)(words + __ldg(words + 4));
            for (u32 child = __ldg(node), end = __ldg(node + 2); child < end; child++) {
                const u32 label = __ldg(labels + child);
                if ((label & 0xFF) == kind) return child * 2 + (label >> 8);
            }
            state = __ldg(node + 1);
        }
        const u32 index = state / 2 * stride + kind;
        if (index < near_states) return is_narrow ? ((const u16 *)(near + HEADER))[index] : near[HEADER + index];
        return is_narrow ? __ldg((const u16 *)(words + HEADER) + index) : __ldg(words + HEADER + index);
    }

    // For a table of strings, whether more than `bytes` lead to a state. They must be at most the longest string's.
    __device__ bool is_deeper(u32 state, u32 bytes) const { return state / 2 >= __ldg(words + __ldg(words + 5) + bytes); }

    // Returns the last state, and calls `hit(bytes read, state)` wherever a pattern ends. From the first
    // boundary of 16 bytes on it reads that many at a time, so the memory must reach the next after the end.
    template <typename Hit> __device__ u32 walk(u32 state, const u8 *text, u32 len, Hit hit) const {
        u32 at = 0;
        for (; at < len && (u64)(text + at) % 16 != 0; at++) {
            state = step(state, text[at]);
            if (state & 1) hit(at + 1, state);
        }
        while (at < len) {
            const uint4 block = *(const uint4 *)(text + at);
            u64 low = block.x | (u64)block.y << 32, high = block.z | (u64)block.w << 32;
            for (const u32 end = len - at < 16 ? len : at + 16; at < end; at++) {
                state = step(state, low & 0xFF);
                if (state & 1) hit(at + 1, state);
                low = low >> 8 | high << 56, high >>= 8;
            }
        }
        return state;
    }
};
