"""The loop over the virtual blocks of an indirect launch, and barriers that work within it."""

PARTS = {
    "VirtualBlock": """\
struct Extents { unsigned x, y, z; };
// The block that this one stands for now.
struct VirtualBlock { Extents blockIdx, gridDim; u64 number, count; };""",
    "first_block": """\
INLINE VirtualBlock first_block(const unsigned* counts, unsigned* trouble) {
    Extents grid = {counts[0], counts[1], counts[2]};
    bool is_past = grid.x > 0x7fffffff || grid.y > 0xffff || grid.z > 0xffff;
    if (is_past && grid.x && grid.y && grid.z)
        if (blockIdx.x + threadIdx.x + threadIdx.y + threadIdx.z == 0) *trouble = 1;
    return {{0, 0, 0}, grid, blockIdx.x, is_past ? 0 : (u64)grid.x * grid.y * grid.z};
}""",
    "begin_block": """\
INLINE bool begin_block(VirtualBlock& block) {
    if (block.number >= block.count) return false;
    unsigned row = block.number < block.gridDim.x ? 0 : block.number / block.gridDim.x;
    unsigned layer = row < block.gridDim.y ? 0 : row / block.gridDim.y;
    unsigned column = (unsigned)block.number - row * block.gridDim.x;
    block.blockIdx = {column, row - layer * block.gridDim.y, layer};
    return true;
}""",
    "meet_warp": """\
// A lane that has ended its virtual block has not exited, so it must be taken out of every mask.
// The whole warp meets here. With a mask, this gives the lanes of it that are at work, once all
// have come with the same. With none, it returns when no lane has one.
__device__ __noinline__ unsigned meet_warp(bool is_at_work, unsigned mask) {
    while (true) {
        unsigned at_work = __ballot_sync(~0U, is_at_work), busy = __ballot_sync(~0U, mask != 0);
        unsigned same = __match_any_sync(~0U, mask);
        if (mask ? !(mask & at_work & ~same) : !busy) return mask & at_work;
    }
}""",
    "count_block": """\
// Unlike __syncthreads_count, the threads of a warp may come to it from different places. So they
// may to `barrier.red`, but on sm_90 one place's result then overwrites the others' registers.
INLINE int count_block(bool vote) {
    __shared__ int tally;
    meet_block();
    atomicExch(&tally, 0);
    meet_block();
    if (vote) atomicAdd(&tally, 1);
    meet_block();
    return *(volatile int*)&tally;
}""",
}
