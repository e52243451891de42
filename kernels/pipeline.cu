// The stages of the device pipeline, in the order of their launches. No thread waits for another.
//
// The device takes TCP that it has seen open and that stays orderly, and UDP, over plain Ethernet. For these it
// decides as an inline CPU pipeline does. At anything else it marks the flow `is_for_host`: the host then
// ignores what the device has made of the batch for that flow, and goes on from its own copy of the connection.
// Such flows are remembered in `exiles` by their hashes. That table has no keys, since a collision only sends
// another flow to the host. All packets of a batch are of one second.

#include "pipeline/table.cuh"
#include "pipeline/decode.cuh"
#include "pipeline/connect.cuh"
#include "pipeline/normalise.cuh"
#include "pipeline/order.cuh"
#include "pipeline/sort.cuh"
#include "pipeline/commit.cuh"
