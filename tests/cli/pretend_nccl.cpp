// A stand-in for libnccl.so.2 among the threads of one process, under the emulator, whose device memory is the host's.
// Like the real one, every call waits for its partners, so a wrong order of calls hangs here too.
#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

struct Id { char bytes[128]; };
struct Rank { int own, count; };
using Values = std::vector<float>;

constexpr int OK = 0, INVALID = 4, FLOAT32 = 7, SUM = 0;
static std::mutex lock;
static std::condition_variable changed;
static std::map<std::pair<int, int>, Values> in_transit;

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
    *rank = new Rank{own, count};
    return id.bytes[127] == 42 ? OK : INVALID;
}
int ncclCommDestroy(Rank *rank) { return delete rank, OK; }
int ncclCommAbort(Rank *rank) { return delete rank, OK; }
int ncclCommGetAsyncError(Rank *, int *status) { return *status = OK; }
int ncclGroupStart() { return OK; }
int ncclGroupEnd() { return OK; }
const char *ncclGetErrorString(int) { return "invalid argument"; }
}
