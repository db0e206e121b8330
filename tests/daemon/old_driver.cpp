// A stand-in for libcuda that lists one Pascal card. DRIVER_CUDA is the version that it claims to support.

#include <cstdlib>
#include <cstring>

constexpr int COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76;

template <class T>
static int give(T* out, T value) {
    *out = value;
    return 0;
}

extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return give(version, atoi(getenv("DRIVER_CUDA"))); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return give(bytes, size_t{8} << 30); }

int cuDeviceGetUuid(char* uuid, int) {
    memset(uuid, 7, 16);
    return 0;
}

int cuDeviceGetAttribute(int* value, int which, int) {
    return give(value, which == COMPUTE_CAPABILITY_MAJOR ? 6 : which == COMPUTE_CAPABILITY_MINOR ? 1 : 0);
}
}
