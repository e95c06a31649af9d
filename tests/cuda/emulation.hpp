#pragma once

#include <cuda_runtime.h>

#include <string>
#include <string_view>

// What the stand-ins share. CUDA's interface is one of process-wide state, so they keep such state too.

namespace weft::emulation {

/// Whether WEFT_EMULATION has this word:
///   early        the communication stream runs as early as its events allow, and not as late
///   one-gpu      all ranks see one card, and a step may wait for it
///   no-gpu       they see none
///   no-waits     cudaStreamWaitEvent does nothing
///   tf32         fp32 products round their operands as TF32 does
///   ampere, blackwell  the card is one of those, and not Hopper
///   wrong-scales  products in fp8 read the left operand's scales as they do the right one's
///   wrong-cudnn  what stands in for cuDNN scales the scores wrongly
///   wrong-cutlass  what stands in for CUTLASS doubles its products
///   sockets      NCCL's log says that it took sockets
///   link-fails   after a few collectives a group stalls, all its ranks log a warning, and its rank 1 has an error
///   link-stalls  the same without the error
///   full-queue   with one of those, the launch of that collective blocks until an abort
///   abort-hangs  NCCL's abort never returns
///   old-nccl     NCCL is 2.25, which has no order of launches
///   greedy-nccl  a communicator takes nearly all the card's free memory
///   leftover     another process holds nearly all the card's memory
///   slow         each kernel of a step takes some milliseconds
///   local-card   Linux's files on the card are in the folder `card` of the working directory
///   no-graphs    a capture fails at its second kernel
///   few-documents  what stands in for cuDNN declines the gradient of more than two documents a row
///   timed        products take hours of the events' clock
///   trace        the stand-ins say how they are set up and called
bool has(std::string_view word);

/// Prints a line, if the word is "trace".
void trace(const std::string& line);

inline constexpr int kMultiprocessors = 32;

/// Moves the events' clock on.
void pass_time(double seconds);

/// Takes the card's free memory for good, but for this much.
void leave_free(size_t bytes);

/// Queues work, which is called until it returns true.
void enqueue(cudaStream_t stream, std::function<bool()> work);

/// Runs a kernel's blocks, one after another.
void run_grid(dim3 blocks, dim3 threads, const std::function<void()>& thread);

/// Ends the process over something that would hang or corrupt a real GPU.
[[noreturn]] void misuse(const char* what);

}  // namespace weft::emulation
