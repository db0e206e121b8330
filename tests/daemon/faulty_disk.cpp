// A library for LD_PRELOAD that makes the reads of one file hang, crawl or fail. FAULTY_DISK names a control file,
// which is read again before every read. It holds a fault, the least size of read that it affects, and a path.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string>

// Longer than the daemon waits before it calls a read stalled.
constexpr unsigned CRAWL_SECONDS = 12;

static std::string fault_for(int descriptor, size_t bytes) {
    std::string fault, path;
    size_t least_bytes = 0;
    std::getline(std::ifstream(std::getenv("FAULTY_DISK")) >> fault >> least_bytes >> std::ws, path);
    struct stat ours, named;
    bool is_named = fstat(descriptor, &ours) == 0 && stat(path.c_str(), &named) == 0 && ours.st_dev == named.st_dev &&
                    ours.st_ino == named.st_ino;
    return is_named && bytes >= least_bytes ? fault : "";
}

extern "C" ssize_t pread64(int descriptor, void* out, size_t bytes, off64_t offset) {
    static auto real = reinterpret_cast<decltype(&pread64)>(dlsym(RTLD_NEXT, "pread64"));
    while (fault_for(descriptor, bytes) == "hang") usleep(20'000);
    std::string fault = fault_for(descriptor, bytes);
    if (fault == "crawl") sleep(CRAWL_SECONDS);
    if (fault != "fail") return real(descriptor, out, bytes, offset);
    errno = EIO;
    return -1;
}
