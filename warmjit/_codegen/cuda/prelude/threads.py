"""Atomics that the hardware lacks, the barrier for a whole grid, and the report of a fault."""

PARTS = {
    **{
        name: f"""\
INLINE int {name}() {{
    int value;
    asm("mov.u32 %0, %%{register};" : "=r"(value));
    return value;
}}"""
        for name, register in [("lane_id", "laneid"), ("dynamic_bytes", "dynamic_smem_size")]
    },
    "stop_thread": 'INLINE void stop_thread() { asm volatile("exit;"); }',
    "meet_block": 'INLINE void meet_block() { asm volatile("barrier.sync 0;" ::: "memory"); }',
    "is_same_barrier": """\
// Whether this thread is at the barrier of the one thread whose store wins.
INLINE bool is_same_barrier(int number) {
    __shared__ int winner;
    meet_block();
    atomicExch(&winner, number);
    meet_block();
    return *(volatile int*)&winner == number;
}""",
    "atomic_update": """\
// W is the unsigned integer as wide as T.
template <class W, class T, class F> INLINE T atomic_update(T* address, F change) {
    W seen = *(volatile W*)address;
    while (true) {
        W wanted = bitcast<W>(change(bitcast<T>(seen))), before = seen;
        if (wanted == before || (seen = atomicCAS((W*)address, before, wanted)) == before)
            return bitcast<T>(before);
    }
}""",
    "grid_state": """\
// From the low bits up: 24 for the blocks that wait, 24 for those that have ended, and the phase.
// Counting the ended ones lets a thread `return` before the barrier. It is all undone at the end.
__device__ u64 grid_state;
__shared__ unsigned grid_threads, grid_leader;
INLINE u64 grid_count(u64 step) {
    u64 now = atomicAdd(&grid_state, step) + step;
    u64 waiting = now & 0xffffff, ended = now >> 24 & 0xffffff;
    if (waiting + ended == gridDim.x * gridDim.y * gridDim.z) {
        __threadfence();
        atomicAdd(&grid_state, waiting ? (1ULL << 48) - waiting : 0 - (ended << 24));
    }
    return now >> 48;
}""",
    "enter_grid": """\
INLINE void enter_grid() {  // See grid_state.
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0)
        grid_threads = blockDim.x * blockDim.y * blockDim.z, grid_leader = 0;
    __syncthreads();
}""",
    "leave_grid": """\
INLINE void leave_grid() {  // See grid_state.
    __threadfence();
    if (atomicSub(&grid_threads, 1U) == 1) {
        __threadfence();
        grid_count(1 << 24);
    }
}""",
    "grid_sync": """\
INLINE void grid_sync() {
    bool chosen = __ffs(__activemask()) == lane_id() + 1 && atomicExch(&grid_leader, 1U) == 0;
    __syncthreads();
    if (chosen) {
        __threadfence();
        for (u64 phase = grid_count(1); *(volatile u64*)&grid_state >> 48 == phase;) {}
        __threadfence();
        grid_leader = 0;
    }
    __syncthreads();
}""",
    "report_fault": """\
// The first fault's number, counted from 1, its two operands, its thread and its block.
__device__ u64 first_fault[9];
template <class B> INLINE void report_fault(u64 number, u64 a, u64 b, B block) {
    if (atomicCAS(first_fault, 0ULL, number) != 0) return;
    u64* rest = first_fault;
    *++rest = a, *++rest = b;
    *++rest = threadIdx.x, *++rest = threadIdx.y, *++rest = threadIdx.z;
    *++rest = block.x, *++rest = block.y, *++rest = block.z;
}""",
}
