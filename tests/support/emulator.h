// Just enough of CUDA for the host. A block's threads are fibers that take turns at barriers.
#include <math.h>
#include <stdlib.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
static void* parameters;
static ucontext_t scheduler, fibers[1024];
static bool finished[1024];
static unsigned running;

void run_thread();

static void __syncthreads() { swapcontext(&fibers[running], &scheduler); }

static void run_fiber() {
    run_thread();
    finished[running] = true;
}

extern "C" void launch(void* packed, unsigned gx, unsigned gy, unsigned gz,
                       unsigned bx, unsigned by, unsigned bz) {
    const unsigned threads = bx * by * bz, stack_size = 1 << 16;
    char* stacks = (char*)malloc(threads * stack_size);
    parameters = packed;
    gridDim = {gx, gy, gz};
    blockDim = {bx, by, bz};
    for (unsigned block = 0; block < gx * gy * gz; ++block) {
        blockIdx = {block % gx, block / gx % gy, block / gx / gy};
        for (unsigned t = 0; t < threads; ++t) {
            getcontext(&fibers[t]);
            fibers[t].uc_stack = {stacks + t * stack_size, 0, stack_size};
            fibers[t].uc_link = &scheduler;
            makecontext(&fibers[t], run_fiber, 0);
            finished[t] = false;
        }
        for (bool busy = true; busy;) {
            busy = false;
            for (running = 0; running < threads; ++running) {
                if (finished[running]) continue;
                threadIdx = {running % bx, running / bx % by, running / bx / by};
                swapcontext(&scheduler, &fibers[running]);
                busy = true;
            }
        }
    }
    free(stacks);
}
