// The C interface of the client's native library: the embedded engine and the lanes. It ships
// inside the Python package, which is its only caller, and is loaded beside frameworks: it
// contains no gRPC or protobuf and exports nothing else.
//
// Functions that return an int return 0, a gRPC status code, or OUTBOARD_NOT_YET.
#pragma once

#include <cstdint>

extern "C" {

// Nothing is wrong, but the caller has something to do first.
inline constexpr int OUTBOARD_NOT_YET = -1;

// Of this thread's latest status code.
const char* outboard_error_message();
const char* outboard_error_field();

// The operator at `index`, or null past the last.
const char* outboard_operator(int index, int* version);

// Fails if there is no driver, or it is too old for the kernels.
int outboard_check_driver();

// A call on either engine. Any number of threads may run it.
struct OutboardCall;

// `words` holds the call, the CUDA stream, a bit for each staged tensor, the address of each input
// and output, and that of the workspace. On a GPU it only enqueues. A served call returns
// OUTBOARD_NOT_YET if the stream needs a lane or is being captured, or if memory is not shared.
int outboard_run(const uint64_t* words);
// For Python itself. A long call on the CPU runs the signal handlers. If one raises an exception,
// the call ends with CANCELLED, and the interpreter raises that exception next.
int outboard_run_interruptibly(const uint64_t* words);
// For the functions of dispatch.h, to call first. Their caller may have run the signal handlers.
// If one has raised an exception, the interpreter raises that next.
void outboard_raise_interruption();
void outboard_call_free(OutboardCall* call);

// The embedded engine. A signature is built up piece by piece.

struct OutboardSignature;
enum OutboardAttribute : uint8_t { kBool, kInt, kFloat, kString, kInts, kOneOfStrings, kFloats };

void outboard_signature_new(const char* op, OutboardSignature** signature);
void outboard_signature_free(OutboardSignature* signature);
// `data` holds int64s for kBool, kInt and kInts, doubles, or text. kOneOfStrings appends.
void outboard_signature_attribute(OutboardSignature* signature, const char* name,
                                  OutboardAttribute kind, const char* data, uint64_t bytes);
// A spec is its type, its rank, its shape and its strides. An output's may be null.
void outboard_signature_tensor(OutboardSignature* signature, const char* name, bool is_output,
                               const int64_t* spec);
// `gpu` is -1 for the CPU. `layout` receives the workspace's bytes, then each output's spec.
int outboard_prepare(const OutboardSignature* signature, int gpu, bool in_place,
                     OutboardCall** call, int64_t* layout);
// For a call that was prepared here: as PlanResponse.slow_kernel.
const char* outboard_slow_kernel(const OutboardCall* call);

// Users' operators. These give texts that each end with a zero byte, and last until the thread's
// next such call.
struct OutboardTexts {
  const char* data;
  uint64_t bytes;
};
// Reads the folder, or reads it again, and lets calls name its operators. Gives seven texts for
// each: its name, what is wrong with it, its fingerprint, its gradient, and its inputs, outputs and
// attributes as lists with commas.
int outboard_user_ops_load(const char* folder, OutboardTexts* texts);
// Only compiles it. Gives a report of what works, and one of what does not.
int outboard_user_ops_check(const char* folder, int architecture, OutboardTexts* texts);

// Lanes, which Windows lacks. The caller opens each with a server, and keeps its socket open while
// the lane lives.

struct OutboardHostLane;
struct OutboardLink;

// The version of the rings made here, to be stated when a lane is opened.
int outboard_ring_version();
// Makes a sealed memfd that holds a new ring.
int outboard_ring_file(int* file);

int outboard_host_lane_new(int socket, int file, OutboardHostLane** lane);
// Publishes a call, unless `words` is null, and waits for a short while. `words` holds the prepared
// call's id, a bit for each staged tensor, the number of places, and each one's region and offset.
// OUTBOARD_NOT_YET means to call again with null. For one thread at a time.
int outboard_host_lane_run(OutboardHostLane* lane, const uint64_t* words);
void outboard_host_lane_free(OutboardHostLane* lane);

// All that one attachment has on lanes. The host lane given here is the link's own.
int outboard_link_new(int socket, int file, OutboardLink** link);
// The prepared call `id`, whose tensors span `extents` bytes, the workspace's last.
OutboardCall* outboard_link_call(OutboardLink* link, uint64_t id, const uint64_t* extents,
                                 uint32_t count);
// The same for dense host tensors, which it copies through a staging lane. `places` holds each
// one's offset in the lane's block, in rising order, and its bytes. Running it returns
// OUTBOARD_NOT_YET if no such lane is idle, and runs the signal handlers while it waits.
OutboardCall* outboard_link_staged_call(OutboardLink* link, uint64_t id, const uint64_t* places,
                                        uint32_t inputs, uint32_t count, double timeout_seconds);
// A host lane, and a block of shared memory for it alone, which the server knows as `region`.
int outboard_link_add_staging_lane(OutboardLink* link, int socket, int file, uint64_t region,
                                   void* block, uint64_t bytes);
// Drops a staging lane that is of no use to a call of that many bytes. Returns its socket, or -1.
int outboard_link_drop_staging_lane(OutboardLink* link, uint64_t bytes);
// Whether the stream lacks a lane and the link can take another.
int outboard_link_wants_lane(OutboardLink* link, int gpu, void* stream, bool* wanted);
int outboard_link_add_gpu_lane(OutboardLink* link, int gpu, int socket, int file);
// Gives the region and offset of GPU memory, or else OUTBOARD_NOT_YET and a piece to register: its
// identity, base, size, range's base and size, and whether it has a legacy IPC handle.
int outboard_link_locate(OutboardLink* link, uint64_t address, uint64_t bytes, uint64_t* found);
void outboard_link_remember(OutboardLink* link, uint64_t identity, uint64_t base, uint64_t region);
// Returns when the server has unmapped all GPU memory that this process has freed.
int outboard_link_sweep(OutboardLink* link);
// As DriverReportsFailures and WatchPyTorchsAllocator in lane/memory_pressure.h.
bool outboard_driver_reports_failures();
bool outboard_watch_pytorchs_allocator(bool expandable_segments);
bool outboard_link_lost(OutboardLink* link);
// Waits for the calls that were published, and refuses further ones.
void outboard_link_close(OutboardLink* link);
void outboard_link_free(OutboardLink* link);
}
