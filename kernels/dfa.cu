// Walks the chunks of a batch through flat DFA tables, a thread for each chunk.
//
// Chunks of one stream form a chain, and each needs the state that the one before it leaves. So the
// thread of a chain's head walks all of it, and the threads of the others return at once.
// The structures mirror crates/flowmill-cuda/src/layout.rs.

typedef unsigned char u8;
typedef unsigned int u32;

struct Automaton {
    u32 table;  // Where its rows start among all tables.
    u32 start;
    u32 resume;
    u32 first_match;
    u8 classes[256];
};

enum : u32 { HEAD = 1, FRESH = 2, AFTER_GAP = 4, NO_CHUNK = 0xFFFFFFFF };

struct Chunk {
    u32 automaton;
    u32 stream;
    u32 offset;
    u32 len;
    u32 next;
    u32 flags;
};

// The states before and after a chunk.
struct Span {
    u32 entry;
    u32 exit;
};

// A matching state, entered after `read` bytes of a chunk.
struct Hit {
    u32 chunk;
    u32 read;
    u32 state;
};

// `hit_count` also counts the hits that found no room, and stops soon after `hit_capacity`.
extern "C" __global__ void walk_chunks(const Automaton *__restrict__ automata, const u32 *__restrict__ tables,
                                       const Chunk *__restrict__ chunks, u32 chunk_count,
                                       const u8 *__restrict__ bytes, u32 *states, Span *spans, Hit *hits,
                                       u32 *hit_count, u32 hit_capacity) {
    u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= chunk_count || !(chunks[index].flags & HEAD)) return;

    const Automaton &automaton = automata[chunks[index].automaton];
    const u32 *table = tables + automaton.table;
    const u32 first_match = automaton.first_match;
    const u32 stream = chunks[index].stream;
    u32 state = states[stream];
    bool has_room = true;
    while (index != NO_CHUNK) {
        const Chunk chunk = chunks[index];
        if (chunk.flags & FRESH) state = automaton.start;
        if (chunk.flags & AFTER_GAP) state = automaton.resume;
        spans[index].entry = state;
        const u8 *text = bytes + chunk.offset;
        for (u32 at = 0; at < chunk.len; at++) {
            state = table[state + automaton.classes[text[at]]];
            if (state >= first_match && has_room) {
                const u32 place = atomicAdd(hit_count, 1u);
                has_room = place < hit_capacity;
                if (has_room) hits[place] = Hit{index, at + 1, state};
            }
        }
        spans[index].exit = state;
        index = chunk.next;
    }
    states[stream] = state;
}
