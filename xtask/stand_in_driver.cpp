// A libcuda.so.1 for machines without a GPU. It compiles the kernels' own source for the host and runs one
// launch at a time.
//
// Stream work is put off until something waits for it, and fresh device memory holds junk, so a missing
// synchronise or upload gives wrong results. A copy outside an allocation, from memory that is not pinned or
// on another device's stream, and a call on a thread without a context, are refused. From the environment:
//
//   STAND_IN_DEVICES     the number of devices, by default 1
//   STAND_IN_SHUFFLE     a seed for the order of each launch's threads, which otherwise run backwards
//   STAND_IN_LANES       the host's threads that share a launch without barriers, by default 1. With more, each
//                        thread of a block with barriers is always one of the host's
//   STAND_IN_FAIL_AFTER  about how many launches a stream survives; some fail at once, and some when waited for
//   STAND_IN_REFUSE      1 to refuse the registration of read-only memory, as some drivers do, and 2 of any memory
//   STAND_IN_MEMORY      the MiB that a device has, by default without limit
//
// A copy from memory that has been refused works, as it does on a real driver. Memory must not be freed while it is
// registered, which AddressSanitizer sees when the registration ends.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "stand_in_threads.h"

// `cuda-test` plants a race in this way, to see that ThreadSanitizer finds it.
#ifdef PLANTED_RACE
#define atomicAdd(place, amount) std::exchange(*(place), *(place) + (amount))
#endif

#include "../kernels/examples/barrier.cu"
#include "../kernels/examples/ciphers.cu"
#include "../kernels/examples/quota.cu"
#include "../kernels/match.cu"
#include "../kernels/modules.cu"
#include "../kernels/pipeline.cu"

namespace {

enum Result { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500, REGISTERED = 712,
              LAUNCH_FAILED = 719, NOT_SUPPORTED = 801 };

unsigned setting(const char *name, unsigned otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
const unsigned DEVICES = setting("STAND_IN_DEVICES", 1), SHUFFLE = setting("STAND_IN_SHUFFLE", 0);
const unsigned FAIL_AFTER = setting("STAND_IN_FAIL_AFTER", 0), REFUSE = setting("STAND_IN_REFUSE", 0);
const size_t MEMORY = size_t{setting("STAND_IN_MEMORY", ~0u)} << 20;

const unsigned LANES = setting("STAND_IN_LANES", 1);

// Every use of a stream holds it. ThreadSanitizer cannot see how Rust hands one from thread to thread.
std::recursive_mutex &streams = *new std::recursive_mutex;

struct Memory;
thread_local Memory *current;
thread_local unsigned unfinished_launches;

struct Queue {
    std::deque<Work> waiting;
    uint64_t done = 0;
    bool has_failed = false;

    int run_until(uint64_t count) {
        std::lock_guard guard(streams);
        while (done < count && !waiting.empty()) {
            const Work work = std::move(waiting.front());
            waiting.pop_front(), done++;
            if (!has_failed) work();
        }
        return has_failed ? LAUNCH_FAILED : SUCCESS;
    }
};

struct Stream {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    Memory *context = current;
    unsigned number, launches = 0;
};

struct Mark {
    std::shared_ptr<Queue> queue;
    uint64_t position = 0;
};

// Copies a launch's arguments, and gives what one thread does with them.
using Kernel = Work(void **arguments);

struct Function {
    Kernel *kernel;
    bool has_barriers;
    // Whether `run_in_two_passes` will do.
    bool only_fills_first;
};

template <typename... Types, size_t... Places>
Work prepare(void (*kernel)(Types...), void **arguments, std::index_sequence<Places...>) {
    std::tuple<Types...> values{*static_cast<Types *>(arguments[Places])...};
    return [=] { std::apply(kernel, values); };
}

template <typename... Types> Work prepare(void (*kernel)(Types...), void **arguments) {
    return prepare(kernel, arguments, std::index_sequence_for<Types...>{});
}

#define KERNEL(name) {#name, [](void **arguments) { return prepare(name, arguments); }}
#define MODULE(name) KERNEL(name##_packets), KERNEL(name##_streams), KERNEL(name##_forward)
const std::map<std::string, Kernel *> KERNELS = {
    KERNEL(walk_chains),    KERNEL(walk_pieces), KERNEL(apply_ciphers),  KERNEL(reverse_blocks),
    KERNEL(expire),         KERNEL(decode_packets), KERNEL(exile_strays), KERNEL(mark_exiled),  KERNEL(connect_packets),
    KERNEL(pair_packets),   KERNEL(order_flows), KERNEL(gather_packets), KERNEL(sort_count),    KERNEL(sort_sum),
    KERNEL(sort_place),     KERNEL(free_flows),  KERNEL(keep_segments),  KERNEL(commit_flows),  KERNEL(collect_fates),
    MODULE(firewall),       MODULE(protocols),   MODULE(signatures),     MODULE(cipher),        MODULE(quota),
};

struct Memory {
    std::mutex lock;
    std::map<char *, size_t> sizes;

    int add(char *start, size_t size) {
        std::lock_guard guard(lock);
        auto after = sizes.lower_bound(start + size);
        if (after != sizes.begin() && std::prev(after)->first + std::prev(after)->second > start) return REGISTERED;
        return sizes[start] = size, SUCCESS;
    }

    int remove(char *start) {
        std::lock_guard guard(lock);
        return sizes.erase(start) ? SUCCESS : INVALID_VALUE;
    }

    int allocate(char **out, size_t size) { return add(*out = static_cast<char *>(memset(malloc(size), 0xA5, size)), size); }
    int release(char *start) { return remove(start) == SUCCESS ? (free(start), SUCCESS) : INVALID_VALUE; }

    size_t used() {
        std::lock_guard guard(lock);
        return std::accumulate(sizes.begin(), sizes.end(), size_t{0}, [](size_t sum, auto part) { return sum + part.second; });
    }

    bool holds(char *start, size_t size) {
        std::lock_guard guard(lock);
        auto after = sizes.upper_bound(start);
        return after != sizes.begin() && start + size <= std::prev(after)->first + std::prev(after)->second;
    }
};

// They are never destroyed, since threads may outlive `main`.
Memory *const devices = new Memory[DEVICES], &pinned = *new Memory;

int copy(char *to, char *from, size_t size, char *on_device) {
    if (!current) return INVALID_CONTEXT;
    if (!current->holds(on_device, size)) return INVALID_VALUE;
    memcpy(to, from, size);
    return SUCCESS;
}

int enqueue(Stream *stream, Work work) {
    std::lock_guard guard(streams);
    if (!current || stream->context != current) return INVALID_CONTEXT;
    if (stream->queue->has_failed) return LAUNCH_FAILED;
    return stream->queue->waiting.push_back(work), SUCCESS;
}

bool is_read_only(const char *place) {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; getline(maps, line);) {
        uintptr_t start, end;
        char rights[5];
        if (sscanf(line.c_str(), "%lx-%lx %4s", &start, &end, rights) == 3 && (uintptr_t)place - start < end - start) return rights[1] != 'w';
    }
    return false;
}

bool is_refused(const char *place) { return REFUSE > 1 || (REFUSE == 1 && is_read_only(place)); }

int copy_later(char *to, char *from, size_t size, char *on_device, Stream *stream) {
    char *const on_host = to == on_device ? from : to;
    if (current && !current->holds(on_device, size)) return INVALID_VALUE;
    if (current && !pinned.holds(on_host, size)) {
        if (to != on_device || !is_refused(from)) return INVALID_VALUE;
        return enqueue(stream, [=, staged = std::string(from, size)] { memcpy(to, staged.data(), size); });
    }
    // The registration must last until the copy is done.
    return enqueue(stream, [=] { pinned.holds(on_host, size) ? void(memcpy(to, from, size)) : abort(); });
}

template <typename T> int give(T *out, T value) {
    *out = value;
    return SUCCESS;
}

}  // namespace

extern "C" {

// It is no function of a real driver. This one is as slow as can be: a launch is in flight until it is waited for.
unsigned stand_in_unfinished_launches() { return unfinished_launches; }

int cuInit(unsigned) { return SUCCESS; }
int cuGetErrorString(int, const char **text) { return give(text, "refused by the stand-in driver"); }
int cuDeviceGetCount(unsigned *out) { return give(out, DEVICES); }
int cuDeviceGet(unsigned *out, unsigned ordinal) { return ordinal < DEVICES ? give(out, ordinal) : INVALID_VALUE; }
int cuDeviceGetName(char *out, int len, int ordinal) { return snprintf(out, len, "stand-in %d", ordinal), SUCCESS; }
int cuDevicePrimaryCtxRetain(Memory **out, int ordinal) { return give(out, devices + ordinal); }
int cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
int cuCtxSetCurrent(Memory *chosen) { return give(&current, chosen); }

int cuMemAlloc_v2(char **out, size_t size) {
    if (!current) return INVALID_CONTEXT;
    return current->used() + size > MEMORY ? OUT_OF_MEMORY : current->allocate(out, size);
}

int cuMemFree_v2(char *start) { return current ? current->release(start) : INVALID_CONTEXT; }
int cuMemAllocHost_v2(char **out, size_t size) { return current ? pinned.allocate(out, size) : INVALID_CONTEXT; }
int cuMemFreeHost(char *start) { return pinned.release(start); }

int cuMemHostRegister_v2(char *start, size_t size, unsigned) {
    if (!current) return INVALID_CONTEXT;
    return is_refused(start) ? NOT_SUPPORTED : pinned.add(start, size);
}

int cuMemHostUnregister(char *start) {
    [[maybe_unused]] const volatile char first = *start;
    return pinned.remove(start);
}

int cuMemcpyHtoD_v2(char *to, char *from, size_t size) { return copy(to, from, size, to); }
int cuMemcpyDtoH_v2(char *to, char *from, size_t size) { return copy(to, from, size, from); }

int cuMemcpyHtoDAsync_v2(char *to, char *from, size_t size, Stream *stream) { return copy_later(to, from, size, to, stream); }
int cuMemcpyDtoHAsync_v2(char *to, char *from, size_t size, Stream *stream) { return copy_later(to, from, size, from, stream); }

int cuStreamCreateWithPriority(Stream **out, unsigned, int) {
    std::lock_guard guard(streams);
    static unsigned made;
    *out = new Stream, (*out)->number = made++;
    return SUCCESS;
}

int cuStreamSynchronize(Stream *stream) {
    std::lock_guard guard(streams);
    return stream->queue->run_until(UINT64_MAX);
}

int cuStreamDestroy_v2(Stream *stream) { return cuStreamSynchronize(stream), delete stream, SUCCESS; }

int cuStreamWaitEvent(Stream *stream, Mark *event, unsigned) {
    return enqueue(stream, [own = stream->queue.get(), mark = *event] { own->has_failed = mark.queue->run_until(mark.position); });
}

int cuEventCreate(Mark **out, unsigned) { return give(out, new Mark); }
int cuEventDestroy_v2(Mark *event) { return delete event, SUCCESS; }

int cuEventRecord(Mark *event, Stream *stream) {
    std::lock_guard guard(streams);
    return give(event, Mark{stream->queue, stream->queue->done + stream->queue->waiting.size()});
}

// The module is its PTX text, in which a kernel must at least be named.
int cuModuleLoadDataEx(char **out, const char *ptx, unsigned, int *, void **) { return give(out, strdup(ptx)); }
int cuModuleUnload(char *module) { return free(module), SUCCESS; }

int cuModuleGetFunction(Function **out, char *module, const char *name) {
    std::lock_guard guard(streams);
    static auto &functions = *new std::map<std::string, Function>;
    const char *entry = strstr(module, (".entry " + std::string(name) + "(").c_str());
    if (!KERNELS.count(name) || !entry) return NOT_FOUND;
    if (!functions.count(name)) {
        const char *barrier = strstr(entry, "bar.sync"), *next = strstr(entry + 1, ".entry ");
        functions[name] = Function{KERNELS.at(name), barrier && (!next || barrier < next), name == strstr(name, "walk_")};
    }
    return give(out, &functions[name]);
}

int cuLaunchKernel(Function *function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned, Stream *stream, void **arguments, void **) {
    std::lock_guard guard(streams);
    if (blocks == 0 || threads == 0 || threads > 1024) return INVALID_VALUE;
    const bool fails = FAIL_AFTER > 0 && stream->launches++ == stream->number * 7 % (2 * FAIL_AFTER);
    if (fails && stream->number / 2 % 2 == 0) return LAUNCH_FAILED;
    unfinished_launches++;
    return enqueue(stream, [=, queue = stream->queue.get(), thread = function->kernel(arguments)] {
        unfinished_launches--;
        // A launch that fails has done half of its work.
        const unsigned share = fails ? 2 : 1;
        queue->has_failed = fails;
        if (function->only_fills_first && LANES == 1) return run_in_two_passes(thread, blocks / share, threads);
        if (function->has_barriers) return run_in_blocks(thread, blocks / share, threads);
        static thread_local std::mt19937 random(SHUFFLE);
        std::vector<unsigned> order(blocks * threads);
        std::iota(order.rbegin(), order.rend(), 0);
        if (SHUFFLE) std::shuffle(order.begin(), order.end(), random);
        order.resize(order.size() / share);
        run_in_lanes(thread, order, threads, LANES);
    });
}
}
