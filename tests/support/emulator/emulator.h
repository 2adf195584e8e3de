// Just enough of CUDA for the host. A block's threads are fibers, which take turns wherever they
// wait for each other. Blocks run one after another, or side by side in a cooperative launch.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef unsigned long long Word;
template <class T, class S> T same_bits(S value) {
    T result = {};
    memcpy(&result, &value, sizeof value < sizeof result ? sizeof value : sizeof result);
    return result;
}

// What went wrong, for the test to see. The sanitizer calls these handlers.
extern "C" { const char* complaint; }
#define HANDLER(name) extern "C" void __ubsan_handle_##name(...) { complaint = #name; }
HANDLER(add_overflow) HANDLER(sub_overflow) HANDLER(mul_overflow) HANDLER(negate_overflow)
HANDLER(divrem_overflow) HANDLER(type_mismatch_v1) HANDLER(shift_out_of_bounds)
#define __builtin_assume_aligned(p, n) ((Word)(p) % (n) ? complaint = "not aligned" : 0, (p))

struct Dim3 { unsigned x, y, z; };
struct Thread {
    ucontext_t context;
    bool finished, at_barrier, asking;
    unsigned mask;  // Not 0 while it waits for its warp.
    Word offer, offers[32];
    int votes, voters;
};
static Dim3 blockDim, gridDim;
static unsigned thread_count, dynamic_size;
static void** parameters;
static thread_local Dim3 threadIdx, blockIdx;
static thread_local ucontext_t scheduler;
static thread_local Thread *threads, *me;
alignas(1024) static thread_local char dynamic_memory[228 * 1024];

void run_thread();
static void pause_thread() { swapcontext(&me->context, &scheduler); }
static void stop_thread() { me->finished = true, pause_thread(); }
static int lane_id() { return (me - threads) % 32; }
static int dynamic_bytes() { return dynamic_size; }

static int __syncthreads_count(int vote) {
    me->at_barrier = true, me->offer = vote != 0;
    pause_thread();
    return me->votes;
}
static void __syncthreads() { __syncthreads_count(0); }
static int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
static int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
#define __threadfence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define __threadfence_block __threadfence
#define __threadfence_system __threadfence
#define __nanosleep(time) pause_thread()

// Gives the lanes that took part; what each one offered is then in `me->offers`.
template <class T> unsigned exchange(unsigned mask, T value) {
    me->mask = mask, me->offer = same_bits<Word>(value);
    pause_thread();
    return me->voters;
}
template <class T> T shuffle(unsigned mask, T value, int lane) {
    exchange(mask, value);
    return lane < 0 || lane > 31 ? value : same_bits<T>(me->offers[lane]);
}
#define __shfl_sync(mask, value, lane) shuffle(mask, value, (lane) & 31)
#define __shfl_up_sync(mask, value, by) shuffle(mask, value, lane_id() - (by))
#define __shfl_down_sync(mask, value, by) shuffle(mask, value, lane_id() + (by))
#define __shfl_xor_sync(mask, value, bits) shuffle(mask, value, lane_id() ^ (bits))
#define __syncwarp(mask) exchange(mask, 0)
template <class T> unsigned offering(unsigned mask, T value, T wanted) {
    unsigned lanes = exchange(mask, value);
    for (int lane = 0; lane < 32; ++lane)
        if (me->offers[lane] != same_bits<Word>(wanted)) lanes &= ~(1U << lane);
    return lanes;
}
template <class T> unsigned __match_any_sync(unsigned m, T v) { return offering(m, v, v); }
template <class T> unsigned __match_all_sync(unsigned mask, T value, int* same) {
    *same = __match_any_sync(mask, value) == me->voters;
    return *same ? me->voters : 0;
}
static unsigned __ballot_sync(unsigned mask, bool vote) { return offering(mask, vote, true); }
static int __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
static int __all_sync(unsigned mask, bool vote) { return !__any_sync(mask, !vote); }
static int __uni_sync(unsigned mask, bool vote) { int s; return __match_all_sync(mask, vote, &s), s; }
static unsigned __activemask() { return me->asking = true, pause_thread(), me->voters; }

static pthread_mutex_t atomic_lock = PTHREAD_MUTEX_INITIALIZER;
template <class T, class F> T atomically(T* address, F change) {
    pthread_mutex_lock(&atomic_lock);
    T old = *address;
    *address = change(old);
    pthread_mutex_unlock(&atomic_lock);
    return old;
}
#define ATOMIC(name, new_value) template <class T, class V> \
    T atomic##name(T* p, V v) { return atomically(p, [=](T old) -> T { return new_value; }); }
ATOMIC(Add, old + v) ATOMIC(Sub, old - v) ATOMIC(And, old & v) ATOMIC(Or, old | v)
ATOMIC(Xor, old ^ v) ATOMIC(Exch, v) ATOMIC(Min, v < old ? v : old) ATOMIC(Max, v > old ? v : old)
ATOMIC(Inc, old >= v ? 0 : old + 1) ATOMIC(Dec, old == 0 || old > v ? v : old - 1)
template <class T, class E, class V> T atomicCAS(T* p, E expected, V v) {
    T seen = atomically(p, [=](T old) -> T { return old == expected ? v : old; });
    return pause_thread(), seen;  // Whoever holds a lock gets to release it.
}

#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
// Unlike the host's, these take -0 for less than 0.
#define fmin(a, b) [](auto x, auto y) { return y != y || x < y || (x == y && signbit(x)) ? x : y; }(a, b)
#define fmax(a, b) (-fmin(-(a), -(b)))
#define fminf fmin
#define fmaxf fmax
#define rsqrtf(a) (1 / sqrtf(a))
#define rsqrt(a) (1 / sqrt(a))
extern "C" float __nv_fast_expf(float a) { return expf(a); }
static int __clzll(Word a) { return a ? __builtin_clzll(a) : 64; }
static int __clz(unsigned a) { return __clzll(a) - 32; }
static Word __brevll(Word a) {
    Word result = 0;
    for (int bit = 0; bit < 64; ++bit) result |= (a >> bit & 1) << (63 - bit);
    return result;
}
static unsigned __brev(unsigned a) { return __brevll(a) >> 32; }

// The prelude's parts that are written in PTX.
#define meet_block __syncthreads
#define HINTED_LOAD(hint) template <class T> T hinted_ld##hint(T* address) { return *address; }
#define HINTED_STORE(hint) template <class T> void hinted_st##hint(T* address, T v) { *address = v; }
HINTED_LOAD(ca) HINTED_LOAD(cg) HINTED_LOAD(cs) HINTED_LOAD(lu) HINTED_LOAD(cv)
HINTED_STORE(cg) HINTED_STORE(cs) HINTED_STORE(wb) HINTED_STORE(wt)
template <class T, class F> T saturated(F a) {
    const int bits = 8 * sizeof(T);
    const T highest_bit = T(1) << (bits - 1), low = T(-1) < 0 ? highest_bit : 0, high = ~low;
    if (a != a) return bits == 64 || sizeof a == 8 ? highest_bit : 0;
    return a <= (F)low ? low : a >= (F)high ? high : (T)a;
}
#define CONVERSION(name, T) template <class F> T to_##name(F a) { return saturated<T>(a); }
CONVERSION(int8, signed char) CONVERSION(int16, short) CONVERSION(int32, int)
CONVERSION(int64, long long) CONVERSION(uint8, unsigned char) CONVERSION(uint16, unsigned short)
CONVERSION(uint32, unsigned) CONVERSION(uint64, Word)
#define from_f16(a) ((float)same_bits<_Float16>(a))
#define to_f16(a) same_bits<f16>((_Float16)(a))
#define to_bf16(a) same_bits<bf16>(round_to_bfloat(a))
#define f16_add(a, b) to_f16((double)from_f16(a) + from_f16(b))
#define f16_sub(a, b) to_f16((double)from_f16(a) - from_f16(b))
#define f16_mul(a, b) to_f16((double)from_f16(a) * from_f16(b))
#define f16_fma(a, b, c) to_f16((double)from_f16(a) * from_f16(b) + from_f16(c))
static unsigned short round_to_bfloat(float a) {
    unsigned bits = __float_as_uint(a);
    return a != a ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static void release_warp(Thread* warp, unsigned lanes) {
    unsigned alive = 0, asking = 0;
    for (unsigned lane = 0; lane < lanes; ++lane)
        alive |= (unsigned)!warp[lane].finished << lane, asking |= (unsigned)warp[lane].asking << lane;
    for (unsigned lane = 0; lane < lanes; ++lane) {
        if (warp[lane].asking) warp[lane].asking = false, warp[lane].voters = asking;
        unsigned mask = warp[lane].mask, group = mask & alive, there = 0;
        for (unsigned other = 0; mask && other < lanes; ++other)
            there |= (unsigned)(warp[other].mask == mask) << other;
        for (unsigned other = 0; mask && there == group && other < lanes; ++other) {
            if (!(group >> other & 1)) continue;
            warp[other].mask = 0, warp[other].voters = group;
            for (unsigned from = 0; from < lanes; ++from) warp[other].offers[from] = warp[from].offer;
        }
    }
}

static void* run_block(void* number) {
    const unsigned block = (Word)number, stack_size = 1 << 17;
    char* stacks = (char*)malloc((Word)thread_count * stack_size);
    threads = (Thread*)calloc(thread_count, sizeof(Thread));
    Thread* end = threads + thread_count;
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    for (me = threads; me < end; ++me) {
        getcontext(&me->context);
        me->context.uc_stack = {stacks + (me - threads) * stack_size, 0, stack_size};
        makecontext(&me->context, [] { run_thread(), stop_thread(); }, 0);
    }
    for (unsigned alive = 1; alive;) {
        unsigned ran = 0, waiting = 0, votes = 0;
        for (me = threads, alive = 0; me < end; ++me) {
            unsigned t = me - threads;
            threadIdx = {t % blockDim.x, t / blockDim.x % blockDim.y, t / blockDim.x / blockDim.y};
            if (!me->finished && !me->at_barrier && !me->mask)
                ++ran, swapcontext(&scheduler, &me->context);
            alive += !me->finished, waiting += me->at_barrier, votes += me->at_barrier && me->offer;
        }
        for (me = threads; me < end; ++me) {
            if (waiting == alive) me->at_barrier = false, me->votes = votes;
            if (lane_id() == 0) release_warp(me, end - me < 32 ? end - me : 32);
        }
        if (!ran) complaint = "the threads wait for each other", alive = 0;
    }
    free(stacks), free(threads);
    return 0;
}

extern "C" void launch(void** pointers, bool together, unsigned gx, unsigned gy, unsigned gz,
                       unsigned bx, unsigned by, unsigned bz, unsigned shared_bytes) {
    parameters = pointers, dynamic_size = shared_bytes, thread_count = bx * by * bz;
    gridDim = {gx, gy, gz}, blockDim = {bx, by, bz};
    pthread_t workers[64];
    for (Word block = 0; block < gx * gy * gz; ++block)
        together ? pthread_create(workers + block, 0, run_block, (void*)block) : !run_block((void*)block);
    for (Word block = 0; together && block < gx * gy * gz; ++block) pthread_join(workers[block], 0);
    fflush(stdout);
}
