// A libcuda.so.1 for machines without a GPU. It compiles the kernels' own source for the host and runs a
// launch's threads one after another.
//
// Stream work is put off until something waits for it, and fresh device memory holds junk, so a missing
// synchronise or upload gives wrong results. A copy outside an allocation, or a call on a thread
// without a context, is refused as the real driver would.

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

struct Dim {
    unsigned x;
};
static thread_local Dim blockIdx, blockDim, threadIdx;

static unsigned atomicAdd(unsigned *counter, unsigned amount) {
    return std::exchange(*counter, *counter + amount);
}

#define __global__ __attribute__((visibility("hidden")))
#include "../kernels/dfa.cu"

namespace {

enum Result { SUCCESS = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

using Work = std::function<void()>;

struct Stream {
    std::deque<Work> waiting;
    uint64_t done = 0;

    void run_until(uint64_t count) {
        for (; done < count && !waiting.empty(); done++) {
            waiting.front()();
            waiting.pop_front();
        }
    }
};

struct Event {
    Stream *stream = nullptr;
    uint64_t position = 0;
};

// Copies a launch's arguments, and gives what one thread does with them.
using Kernel = Work(void **arguments);

template <typename... Types, size_t... Places>
Work prepare(void (*kernel)(Types...), void **arguments, std::index_sequence<Places...>) {
    std::tuple<Types...> values{*static_cast<Types *>(arguments[Places])...};
    return [=] { std::apply(kernel, values); };
}

template <typename... Types> Work prepare(void (*kernel)(Types...), void **arguments) {
    return prepare(kernel, arguments, std::index_sequence_for<Types...>{});
}

struct Memory {
    std::mutex lock;
    std::map<char *, size_t> sizes;

    int allocate(char **out, size_t size) {
        std::lock_guard guard(lock);
        *out = static_cast<char *>(memset(malloc(size), 0xA5, size));
        sizes[*out] = size;
        return SUCCESS;
    }

    int release(char *start) {
        std::lock_guard guard(lock);
        if (!sizes.erase(start)) return INVALID_VALUE;
        free(start);
        return SUCCESS;
    }

    bool holds(char *start, size_t size) {
        std::lock_guard guard(lock);
        auto after = sizes.upper_bound(start);
        return after != sizes.begin() && start + size <= std::prev(after)->first + std::prev(after)->second;
    }
} device, pinned;

int context;
thread_local void *current;

int copy(char *to, char *from, size_t size, char *on_device) {
    if (!current) return INVALID_CONTEXT;
    if (!device.holds(on_device, size)) return INVALID_VALUE;
    memcpy(to, from, size);
    return SUCCESS;
}

int copy_later(char *to, char *from, size_t size, char *on_device, Stream *stream) {
    if (!current) return INVALID_CONTEXT;
    if (!device.holds(on_device, size) || !pinned.holds(to == on_device ? from : to, size)) return INVALID_VALUE;
    stream->waiting.push_back([=] { memcpy(to, from, size); });
    return SUCCESS;
}

template <typename T> int give(T *out, T value) {
    *out = value;
    return SUCCESS;
}

}  // namespace

extern "C" {

int cuInit(unsigned) { return SUCCESS; }
int cuGetErrorString(int, const char **text) { return give(text, "refused by the stand-in driver"); }
int cuDeviceGet(int *out, int ordinal) { return ordinal == 0 ? give(out, 0) : INVALID_VALUE; }
int cuDevicePrimaryCtxRetain(int **out, int) { return give(out, &context); }
int cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
int cuCtxSetCurrent(void *chosen) { return give(&current, chosen); }

int cuMemAlloc_v2(char **out, size_t size) { return current ? device.allocate(out, size) : INVALID_CONTEXT; }
int cuMemFree_v2(char *start) { return device.release(start); }
int cuMemAllocHost_v2(char **out, size_t size) { return current ? pinned.allocate(out, size) : INVALID_CONTEXT; }
int cuMemFreeHost(char *start) { return pinned.release(start); }
int cuMemcpyHtoD_v2(char *to, char *from, size_t size) { return copy(to, from, size, to); }
int cuMemcpyDtoH_v2(char *to, char *from, size_t size) { return copy(to, from, size, from); }

int cuMemcpyHtoDAsync_v2(char *to, char *from, size_t size, Stream *stream) {
    return copy_later(to, from, size, to, stream);
}

int cuMemcpyDtoHAsync_v2(char *to, char *from, size_t size, Stream *stream) {
    return copy_later(to, from, size, from, stream);
}

int cuStreamCreateWithPriority(Stream **out, unsigned, int) { return give(out, new Stream); }
int cuStreamSynchronize(Stream *stream) { return stream->run_until(UINT64_MAX), SUCCESS; }
int cuStreamDestroy_v2(Stream *stream) { return cuStreamSynchronize(stream), delete stream, SUCCESS; }

int cuEventCreate(Event **out, unsigned) { return give(out, new Event); }
int cuEventDestroy_v2(Event *event) { return delete event, SUCCESS; }

int cuEventRecord(Event *event, Stream *stream) {
    return give(event, Event{stream, stream->done + stream->waiting.size()});
}

int cuEventSynchronize(Event *event) {
    if (event->stream) event->stream->run_until(event->position);
    return SUCCESS;
}

// The module is its PTX text, in which a kernel must at least be named.
int cuModuleLoadDataEx(char **out, const char *ptx, unsigned, int *, void **) { return give(out, strdup(ptx)); }
int cuModuleUnload(char *module) { return free(module), SUCCESS; }

int cuModuleGetFunction(Kernel **out, char *module, const char *name) {
    if (!strstr(module, name) || strcmp(name, "walk_chunks")) return NOT_FOUND;
    return give<Kernel *>(out, [](void **arguments) { return prepare(walk_chunks, arguments); });
}

int cuLaunchKernel(Kernel *kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned, Stream *stream, void **arguments, void **) {
    if (!current) return INVALID_CONTEXT;
    if (blocks == 0 || threads == 0 || threads > 1024) return INVALID_VALUE;
    stream->waiting.push_back([=, thread = kernel(arguments)] {
        blockDim.x = threads;
        // Backwards, since a kernel must not depend on the order.
        for (unsigned index = blocks * threads; index-- > 0;) {
            blockIdx.x = index / threads, threadIdx.x = index % threads;
            thread();
        }
    });
    return SUCCESS;
}
}
