// Walks a plan. See crates/flowmill-cuda/src/plan.rs.

#include "table.cuh"

struct Job {
    u32 offset, len, table, entry, next, first_piece;
};

struct Hit {
    u32 job, read, state, beyond;
};

// `hits` also counts those that found no room. `overrun` is the furthest that a thread has gone beyond its piece.
struct Tally {
    u64 hits, overrun;
};

// What both kernels are given. It mirrors `Arguments` in crates/flowmill-cuda/src/device.rs.
struct Walk {
    const u32 *const *tables;
    const Job *jobs;
    const u8 *bytes;
    const u32 *earlier_exits;
    u32 *exits;
    Hit *hits;
    Tally *tally;
    u64 hit_room;

    __device__ u32 entry(const Job &job) const {
        return job.entry & EARLIER ? earlier_exits[job.entry - EARLIER] : job.entry;
    }

    __device__ void add(const Hit &hit) const {
        const u64 place = atomicAdd(&tally->hits, 1ull);
        if (place < hit_room) hits[place] = hit;
    }

    enum : u32 { EARLIER = 1u << 31 };
};

// `BLOCK` is `THREADS_PER_BLOCK` in crates/flowmill-cuda/src/gpu.rs.
enum : u32 { PIECE = 128, BLOCK = 128, HOT_WORDS = 4096 };
// The loads of 16 bytes that hold a piece wherever it starts. The number is odd, so a warp's pieces lie in different banks.
enum : u32 { LOADS = PIECE / 16 + 1 };

// Most of a block's threads walk the table of its first. So they copy its classes and first rows, which are those
// nearest to the start state, into shared memory.
struct HotRows {
    u32 words[HOT_WORDS];

    // A barrier must follow.
    __device__ void fill(const Table &table) {
        for (u32 at = threadIdx.x, count = table.hot_words(HOT_WORDS); at < count; at += BLOCK) words[at] = __ldg(table.words + at);
    }

    // The table with this number, given that of the one which was copied.
    __device__ Table table(const Walk &walk, u32 number, u32 copied) const {
        Table table(walk.tables[number]);
        if (number == copied) table.use_copy(words, table.hot_words(HOT_WORDS));
        return table;
    }
};

// A thread for each chain of jobs, whose first is in `heads`.
extern "C" __global__ void walk_chains(const Walk walk, const u32 *heads, u32 count) {
    __shared__ HotRows hot;
    const u32 copied = walk.jobs[heads[blockIdx.x * BLOCK]].table;
    hot.fill(Table(walk.tables[copied]));
    __syncthreads();
    if (thread_index() >= count) return;
    u32 index = heads[thread_index()], state = walk.entry(walk.jobs[index]);
    const Table table = hot.table(walk, walk.jobs[index].table, copied);
    do {
        const Job job = walk.jobs[index];
        state = table.walk(state, walk.bytes + job.offset, job.len, [&](u32 read, u32 entered) { walk.add(Hit{index, read, entered, 0}); });
        walk.exits[index] = state;
        index = job.next;
    } while (index != 0);
}

// Copies the block's pieces into shared memory. Neighbouring threads load neighbouring bytes, so that a warp's loads
// are coalesced. A barrier must follow.
__device__ static void load_pieces(const Walk &walk, const u32 *job_of_piece, u32 count, uint4 *text) {
    for (u32 load = threadIdx.x; load < BLOCK * LOADS; load += BLOCK) {
        const u32 piece = blockIdx.x * BLOCK + load / LOADS;
        if (piece >= count) return;
        const Job &job = walk.jobs[job_of_piece[piece]];
        const u32 offset = (job.offset + (piece - job.first_piece) * PIECE) / 16 * 16 + load % LOADS * 16;
        if (offset < job.offset + job.len) text[load] = *(const uint4 *)(walk.bytes + offset);
    }
}

// A thread for each piece of a job for strings. It finds the strings that start in its piece, and so it goes on
// beyond that, even into later jobs, for as long as one of those is under way. The exits must be zeros before.
extern "C" __global__ void walk_pieces(const Walk walk, const u32 *job_of_piece, u32 count) {
    __shared__ HotRows hot;
    __shared__ uint4 text[BLOCK * LOADS];
    const u32 copied = walk.jobs[job_of_piece[blockIdx.x * BLOCK]].table;
    hot.fill(Table(walk.tables[copied]));
    load_pieces(walk, job_of_piece, count, text);
    __syncthreads();
    if (thread_index() >= count) return;
    u32 index = job_of_piece[thread_index()];
    Job job = walk.jobs[index];
    const Table table = hot.table(walk, job.table, copied);
    const u32 start = (thread_index() - job.first_piece) * PIECE;
    u32 at = job.len - start < PIECE ? job.len : start + PIECE;
    const u8 *own = (const u8 *)(text + threadIdx.x * LOADS) + job.offset % 16;
    u32 state = table.walk(start == 0 ? walk.entry(job) : 0, own, at - start,
                           [&](u32 read, u32 entered) { walk.add(Hit{index, start + read, entered, 0}); });
    u32 beyond = 0;
    while (table.is_deeper(state, beyond)) {
        if (at < job.len) {
            state = table.step(state, walk.bytes[job.offset + at]);
            at++, beyond++;
            if (state & 1) walk.add(Hit{index, at, state, beyond});
        } else if (job.next != 0) {
            index = job.next, job = walk.jobs[index], at = 0;
        } else {
            // The stream's state is that of the string that began first, and deeper nodes have higher numbers.
            atomicMax(walk.exits + index, state);
            break;
        }
    }
    // Short ones are too many to count without contention.
    if (beyond > PIECE) atomicMax(&walk.tally->overrun, (u64)beyond);
}
