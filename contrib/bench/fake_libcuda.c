// The part of CUDA's driver that the benchmark calls: a card of 80 GiB, which only counts bytes.
#include <stddef.h>
#include <stdint.h>

#define TOTAL ((size_t)80 << 30)
#define CONTEXT ((size_t)527 << 20)

// What this process holds, and what other programs do. The tests read and set them.
size_t ours, others;

int cuInit(unsigned flags) { return flags != 0; }

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &ours;
    ours = CONTEXT;
    return device;
}

int cuCtxSetCurrent(void *context) { return context == &ours ? 0 : 201; }

int cuDevicePrimaryCtxRelease_v2(int device) {
    ours = 0;
    return device;
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    *free = TOTAL - ours - others;
    *total = TOTAL;
    return ours ? 0 : 201;
}

int cuMemAlloc_v2(uint64_t *pointer, size_t bytes) {
    if (!bytes || bytes > TOTAL - ours - others) return 2;
    *pointer = ours;
    ours += bytes;
    return 0;
}
