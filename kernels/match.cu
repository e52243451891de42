// Walks a plan. See crates/flowmill-match/src/device/plan.rs.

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

// What both kernels are given. It mirrors `Arguments` in crates/flowmill-cuda/src/matching.rs.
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

enum : u32 { PIECE = 128 };

// A thread for each chain of jobs, whose first is in `heads`.
extern "C" __global__ void walk_chains(const Walk walk, const u32 *heads, u32 count) {
    if (thread_index() >= count) return;
    u32 index = heads[thread_index()], state = walk.entry(walk.jobs[index]);
    const Table table(walk.tables[walk.jobs[index].table]);
    do {
        const Job job = walk.jobs[index];
        state = table.walk(state, walk.bytes + job.offset, job.len, [&](u32 read, u32 entered) { walk.add(Hit{index, read, entered, 0}); });
        walk.exits[index] = state;
        index = job.next;
    } while (index != 0);
}

// A thread for each piece of a job for strings. It finds the strings that start in its piece, and so it goes on
// beyond that, even into later jobs, for as long as one of those is under way. The exits must be zeros before.
extern "C" __global__ void walk_pieces(const Walk walk, const u32 *job_of_piece, u32 count) {
    if (thread_index() >= count) return;
    u32 index = job_of_piece[thread_index()];
    Job job = walk.jobs[index];
    const Table table(walk.tables[job.table]);
    const u32 start = (thread_index() - job.first_piece) * PIECE;
    u32 at = job.len - start < PIECE ? job.len : start + PIECE;
    u32 state = table.walk(start == 0 ? walk.entry(job) : 0, walk.bytes + job.offset + start, at - start,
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
