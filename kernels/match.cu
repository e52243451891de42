// Walks a plan, a thread for each chain of jobs. See crates/flowmill-match/src/device/plan.rs.

#include "table.cuh"

struct Job {
    u32 offset, len, table, entry, next, quiet;
};

struct Hit {
    u32 job, read, state;
};

enum : u32 { EARLIER = 1u << 31 };

// `hit_count` also counts the hits that found no room.
extern "C" __global__ void walk_jobs(const u32 *const *__restrict__ tables, const Job *__restrict__ jobs,
                                     const u32 *__restrict__ order, u32 chains, const u8 *__restrict__ bytes,
                                     const u32 *__restrict__ earlier_exits, u32 *exits, Hit *hits, u64 *hit_count,
                                     u32 hit_capacity) {
    if (thread_index() >= chains) return;
    u32 index = order[thread_index()], state = jobs[index].entry;
    if (state & EARLIER) state = earlier_exits[state - EARLIER];
    const Table table(tables[jobs[index].table]);
    do {
        const Job job = jobs[index];
        state = table.walk(state, bytes + job.offset, job.len, [&](u32 read, u32 entered) {
            if (read <= job.quiet) return;
            const u64 place = atomicAdd(hit_count, 1ull);
            if (place < hit_capacity) hits[place] = Hit{index, read, entered};
        });
        exits[index] = state;
        index = job.next;
    } while (index != 0);
}
