// A stand-in for libnccl.so.2 among the threads of one process, under the emulator, whose device memory is the host's.
// Like the real one, every call waits for its partners, so a wrong order of calls hangs here too.
//
// PRETEND_NCCL_FAULT names a failure: `shm-at-start`, `shm-at-sum` or `network`. PRETEND_NCCL_LOG names a file that gets
// a line from each rank that starts: its card's ordinal, the MiB of its stack, and whether it may use NVLS.
#include <dlfcn.h>
#include <pthread.h>

#include <condition_variable>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

struct Id { char bytes[128]; };
struct Rank { int own, count; };
using Values = std::vector<float>;

constexpr int OK = 0, SYSTEM_ERROR = 2, INVALID = 4, FLOAT32 = 7, SUM = 0;
static std::mutex lock;
static std::condition_variable changed;
static std::map<std::pair<int, int>, Values> in_transit;

static const char *last_warning = "";

constexpr char FULL_SHM[] = "Error while creating shared memory segment /dev/shm/nccl-UbzKZ9 (size 9637888)";

static bool fails(const std::string &fault, const char *warning) {
    std::lock_guard held(lock);
    if (!getenv("PRETEND_NCCL_FAULT") || getenv("PRETEND_NCCL_FAULT") != fault) return false;
    last_warning = warning;
    return true;
}

// As in NCCL, the file sets only what the environment does not.
static bool may_use_nvls() {
    const char *enable = getenv("NCCL_NVLS_ENABLE");
    if (enable) return strcmp(enable, "0");
    std::ifstream file(getenv("NCCL_CONF_FILE"));
    for (std::string line; getline(file, line);)
        if (line == "NCCL_NVLS_ENABLE=0") return false;
    return true;
}

static void log_start() {
    pthread_attr_t attributes;
    size_t stack;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &stack);
    int card = -1;
    reinterpret_cast<int (*)(int *)>(dlsym(RTLD_DEFAULT, "cuCtxGetDevice"))(&card);
    std::lock_guard held(lock);
    std::ofstream(getenv("PRETEND_NCCL_LOG"), std::ios::app) << card << ' ' << (stack >> 20) << ' ' << may_use_nvls() << '\n';
}

static void give(int from, int to, const float *values, size_t count) {
    std::unique_lock held(lock);
    in_transit[{from, to}].assign(values, values + count);
    changed.notify_all();
    changed.wait(held, [&] { return !in_transit.count({from, to}); });
}

static Values take(int from, int to) {
    std::unique_lock held(lock);
    changed.wait(held, [&] { return in_transit.count({from, to}); });
    changed.notify_all();
    return in_transit.extract({from, to}).mapped();
}

extern "C" {
int ncclSend(const float *values, size_t count, int type, int to, Rank *rank, void *) {
    give(rank->own, to, values, count);
    return type == FLOAT32 ? OK : INVALID;
}

int ncclRecv(float *values, size_t count, int type, int from, Rank *rank, void *) {
    Values sent = take(from, rank->own);
    if (sent.size() != count || type != FLOAT32) return INVALID;
    std::copy(sent.begin(), sent.end(), values);
    return OK;
}

int ncclAllReduce(const float *values, float *sums, size_t count, int type, int operation, Rank *rank, void *stream) {
    if (fails("shm-at-sum", FULL_SHM)) return SYSTEM_ERROR;
    if (values != sums || operation != SUM) return INVALID;
    if (rank->own != 0) return ncclSend(values, count, type, 0, rank, stream) | ncclRecv(sums, count, type, 0, rank, stream);
    for (int from = 1; from < rank->count; from++) {
        Values terms = take(from, 0);
        if (terms.size() != count) return INVALID;
        for (size_t i = 0; i < count; i++) sums[i] += terms[i];
    }
    for (int to = 1; to < rank->count; to++) give(0, to, sums, count);
    return OK;
}

int ncclGetUniqueId(Id *id) { return memset(id, 42, sizeof *id), OK; }
int ncclCommInitRank(Rank **rank, int count, Id id, int own) {
    if (fails("shm-at-start", FULL_SHM) || fails("network", "Bootstrap : no socket interface found")) return SYSTEM_ERROR;
    log_start();
    *rank = new Rank{own, count};
    return id.bytes[127] == 42 ? OK : INVALID;
}
int ncclCommDestroy(Rank *rank) { return delete rank, OK; }
int ncclCommAbort(Rank *rank) { return delete rank, OK; }
int ncclCommGetAsyncError(Rank *, int *status) { return *status = OK; }
int ncclGroupStart() { return OK; }
int ncclGroupEnd() { return OK; }
const char *ncclGetErrorString(int status) { return status == INVALID ? "invalid argument" : "unhandled system error"; }
const char *ncclGetLastError(Rank *) { return last_warning; }
}
