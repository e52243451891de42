// A module for the device pipeline. It adds up the payload of each IPv4 client, and cuts off a flow that has had
// more than its quota, which is the first word of the module's data. Its twin is benches/gpu-bundle/src/quota.rs.

#include "../flowmill.cuh"

struct Quota : Module {
    __device__ static Verdict on_packet(Context &cx, const Packet &packet) {
        u32 &used = cx.state()[0];
        if (packet.payload_len > cx.data()[0] - used) {
            cx.report(used);
            return DROP_FLOW;
        }
        used += packet.payload_len;
        u64 *total = cx.ends().is_ipv6 ? nullptr : cx.shared(1ull << 32 | cx.ends().addresses[0][3]);
        if (total) atomicAdd(total, (u64)packet.payload_len);
        return PASS;
    }
};
FLOWMILL_MODULE(quota, Quota)
