// Runs the kernels' own source on the host, so that tests check them without a GPU.
// Blocks run one after another; a block's threads are fibers that switch at each barrier and shuffle.
// It finds wrong arithmetic and indexing, not races: those need compute-sanitizer.

// The fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __shared__ static thread_local

struct alignas(8) uint2 { uint32_t x, y; };
struct alignas(16) uint4 { uint32_t x, y, z, w; };
static thread_local uint2 threadIdx, blockIdx, blockDim, gridDim;

static uint32_t* dynamic_shared() {
    alignas(16) static thread_local uint32_t words[16 << 10];
    return words;
}

using std::min;
static uint32_t atomicAdd(uint32_t* at, uint32_t value) { return std::exchange(*at, *at + value); }
static uint32_t atomicMax(uint32_t* at, uint32_t value) { return std::exchange(*at, std::max(*at, value)); }
static uint32_t atomicMin(uint32_t* at, uint32_t value) { return std::exchange(*at, min(*at, value)); }

static uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t picks) {
    uint64_t bytes = uint64_t(high) << 32 | low;
    uint32_t out = 0;
    for (int i = 0; i < 4; i++) out |= uint32_t(bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
    return out;
}

static uint32_t __brev(uint32_t value) {
    uint32_t out = 0;
    for (int i = 0; i < 32; i++) out |= (value >> i & 1) << (31 - i);
    return out;
}

namespace {

// ucontext is used only to give each fiber its stack. Fibers switch by longjmp, because swapcontext makes a system
// call.
struct Fiber {
    static constexpr size_t STACK_BYTES = 64 << 10;
    std::unique_ptr<char[]> stack;
    jmp_buf registers;
    bool finished;
};

thread_local jmp_buf scheduler;
thread_local std::vector<Fiber> fibers(1024);
thread_local std::function<void()> thread_body;

[[gnu::noinline]] void yield() {
    if (!_setjmp(fibers[threadIdx.x].registers)) _longjmp(scheduler, 1);
}

void run_fiber() {
    for (;; yield()) {
        thread_body();
        fibers[threadIdx.x].finished = true;
    }
}

[[gnu::noinline]] void resume(uint32_t thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    Fiber& fiber = fibers[threadIdx.x];
    fiber.finished = false;
    if (fiber.stack) _longjmp(fiber.registers, 1);
    fiber.stack.reset(new char[Fiber::STACK_BYTES]);
    static thread_local ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber.stack.get(), 0, Fiber::STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
}

// Threads that wait for each other do so equally often, so taking turns keeps them in step.
void run_block() {
    std::vector<uint32_t> running(blockDim.x);
    std::iota(running.begin(), running.end(), 0);
    auto finishes = [](uint32_t thread) { return resume(thread), fibers[thread].finished; };
    while (!running.empty()) running.erase(std::remove_if(running.begin(), running.end(), finishes), running.end());
}

}  // namespace

static void __syncthreads() { yield(); }

template <class T>
static T from_thread(const T& value, uint32_t thread) {
    static thread_local T values[1024];
    values[threadIdx.x] = value;
    yield();
    T found = values[thread];
    yield();
    return found;
}

#include "../kernels.cu"

namespace {

struct Kernel {
    size_t arguments;
    std::function<void(const u64*)> call;
};

template <class... Arguments, size_t... I>
void call(void (*kernel)(Arguments...), const u64* values, std::index_sequence<I...>) {
    kernel((Arguments)values[I]...);
}

template <class... Arguments>
Kernel wrap(void (*kernel)(Arguments...)) {
    return {sizeof...(Arguments), [=](const u64* values) { call(kernel, values, std::index_sequence_for<Arguments...>{}); }};
}

#define ONE(name) {#name, wrap(name)}
#define BOTH(name) ONE(name##_g1), ONE(name##_g2)
#define BUCKETS(name) BOTH(name), ONE(name##_hessian)

const std::map<std::string, Kernel> KERNELS = {
    BOTH(decode),        ONE(to_hessian),       ONE(gather),            BOTH(multiples),
    BUCKETS(accumulate), BUCKETS(merge_spills), BUCKETS(fold),          BUCKETS(collect),
    ONE(wide_scalars),   ONE(arrange_scalars),  ONE(digit_keys),        ONE(bit_keys),
    ONE(count_bins),     ONE(place_bins),       ONE(fill_bins),         ONE(sort_bins),
    ONE(ntt_in_time),    ONE(ntt_in_frequency), ONE(ntt_round_trip),    ONE(combine),
    ONE(short_rows),     ONE(long_rows),        ONE(solve_rows),        ONE(copy_variables),
    ONE(scale_points),   ONE(point_butterflies),
};

}  // namespace

// False if no kernel has this name and number of arguments.
extern "C" bool emulate(const char* name, u32 blocks, u32 rows, u32 threads, const u64* values, size_t count) {
    auto found = KERNELS.find(name);
    if (found == KERNELS.end() || found->second.arguments != count) return false;
    thread_body = [&] { found->second.call(values); };
    gridDim = {blocks, rows};
    blockDim = {threads, 1};
    for (blockIdx.y = 0; blockIdx.y < rows; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block();
    return true;
}
