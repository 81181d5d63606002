// The CUDA driver calls that melwave makes. Work is done before each call returns, so streams and events are empty.
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <numeric>
#include <sstream>
#include <vector>

#include "launch.h"

using namespace emulator;
namespace fs = std::filesystem;

namespace {

constexpr size_t PAGE = 4096;
constexpr CUresult OK = CUDA_SUCCESS;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::string text_setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }

int architecture() { return setting("EMULATOR_ARCH", 90); }
int multiprocessors() { return setting("EMULATOR_MULTIPROCESSORS", 4); }
size_t shared_limit() { return (architecture() == 90 ? 227 : architecture() == 80 ? 163 : 99) * 1024; }
size_t total_memory() { return size_t(setting("EMULATOR_MIB", 4096)) << 20; }

// The physical card of each ordinal.
std::vector<int> visible_cards() {
    std::vector<int> all(setting("EMULATOR_CARDS", 1)), cards;
    std::iota(all.begin(), all.end(), 0);
    if (text_setting("CUDA_DEVICE_ORDER", "") != "PCI_BUS_ID")
        std::stable_partition(all.begin(), all.end(), [](int card) { return card == setting("EMULATOR_FASTEST", 0); });
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list) return all;
    std::istringstream words(list);
    for (size_t number; words >> number && number < all.size(); words.ignore()) cards.push_back(all[number]);
    return cards;
}

thread_local CUcontext current_context;
std::mutex memory_lock;
std::map<CUdeviceptr, size_t> allocations;
size_t allocated;

template <class Handle> CUresult invent(Handle *handle) {
    *handle = reinterpret_cast<Handle>(16);
    return OK;
}

template <class T, class Value> CUresult answer(T *place, Value value) {
    *place = value;
    return OK;
}

CUresult copy(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
    memmove(reinterpret_cast<void *>(target), reinterpret_cast<void *>(source), bytes);
    return OK;
}

// The arguments of `compile` for the source whose build gave this fatbin, found among cargo's build outputs.
std::string source_of(const char *image) {
    struct Header {
        uint32_t magic;
        uint16_t version, size;
        uint64_t body_size;
    };
    auto *header = reinterpret_cast<const Header *>(image);
    std::string wanted(image, header->size + header->body_size);
    fs::path target = text_setting("CARGO_TARGET_DIR", (text_setting("EMULATOR_HOME", ".") + "/../../target").c_str());
    for (const char *profile : {"release", "debug"}) {
        std::error_code absent;
        for (auto &build : fs::directory_iterator(target / profile / "build", absent)) {
            if (build.path().filename().string().rfind("melwave-", 0)) continue;
            for (auto &file : fs::recursive_directory_iterator(build.path() / "out", absent)) {
                if (file.path().extension() != ".fatbin" || file.file_size() != wanted.size()) continue;
                std::ostringstream content;
                content << std::ifstream(file.path()).rdbuf();
                if (content.str() != wanted) continue;
                fs::path out = fs::absolute(build.path() / "out");
                return "'" + out.string() + "' " + fs::absolute(file.path()).lexically_relative(out).replace_extension().string();
            }
        }
    }
    return "";
}

void *compile(const std::string &source) {
    FILE *pipe = popen(("\"$EMULATOR_HOME/compile\" " + source).c_str(), "r");
    char path[4096] = "";
    bool named = fgets(path, sizeof path, pipe);
    if (pclose(pipe) || !named) return nullptr;
    path[strcspn(path, "\n")] = 0;
    void *library = dlopen(path, RTLD_NOW);
    if (!library) fprintf(stderr, "emulator: %s\n", dlerror());
    return library;
}

size_t thread_local_bytes(void *library) {
    struct Search {
        size_t module, bytes;
    } search = {};
    dlinfo(library, RTLD_DI_TLS_MODID, &search.module);
    auto visit = [](dl_phdr_info *loaded, size_t, void *data) {
        auto &search = *static_cast<Search *>(data);
        for (int i = 0; i < loaded->dlpi_phnum; i++)
            if (loaded->dlpi_tls_modid == search.module && loaded->dlpi_phdr[i].p_type == PT_TLS)
                search.bytes = loaded->dlpi_phdr[i].p_memsz;
        return 0;
    };
    dl_iterate_phdr(visit, &search);
    return search.bytes;
}

const Kernel &kernel_of(CUfunction function) { return *reinterpret_cast<Kernel *>(function); }

} // namespace

long emulator::setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

char *emulator::allocate_guarded(size_t bytes) {
    size_t used = round_up(bytes, 16), open = round_up(used, PAGE);
    auto *pages = static_cast<char *>(mmap(nullptr, open + 32 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages + 16 * PAGE, open, PROT_READ | PROT_WRITE);
    return static_cast<char *>(memset(pages + 16 * PAGE, 0xff, open)) + open - used;
}

void emulator::free_guarded(char *start, size_t bytes) {
    munmap(start - uintptr_t(start) % PAGE - 16 * PAGE, round_up(bytes, PAGE) + 32 * PAGE);
}

CUresult cuInit(unsigned) { return visible_cards().empty() ? CUDA_ERROR_NO_DEVICE : OK; }
CUresult cuDriverGetVersion(int *version) { return answer(version, CUDA_VERSION); }
CUresult cuGetErrorName(CUresult, const char **name) { return answer(name, "EMULATOR_ERROR"); }

CUresult cuGetErrorString(CUresult error, const char **text) {
    return answer(text, error == CUDA_ERROR_NOT_SUPPORTED ? "this call is not emulated" : "the emulator refused a call");
}

CUresult cuDeviceGetCount(int *count) { return answer(count, visible_cards().size()); }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return size_t(ordinal) < visible_cards().size() ? answer(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice) {
    snprintf(name, room, "Emulated GPU");
    return OK;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    memset(uuid, 0xa0 + visible_cards()[device], sizeof *uuid);
    return OK;
}

CUresult cuDeviceGetPCIBusId(char *id, int room, CUdevice device) {
    snprintf(id, room, "0000:%02X:00.0", visible_cards()[device] + 1);
    return OK;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return answer(bytes, total_memory()); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return answer(value, multiprocessors());
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return answer(value, shared_limit());
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return answer(value, architecture() / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return answer(value, architecture() % 10);
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return answer(value, visible_cards()[device] + 1);
    default: return answer(value, 0);
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (const char *log = getenv("EMULATOR_CONTEXT_LOG")) std::ofstream(log, std::ios::app) << visible_cards()[device] << '\n';
    return answer(context, reinterpret_cast<CUcontext>(uintptr_t(device) + 1));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return OK; }
CUresult cuCtxGetCurrent(CUcontext *context) { return answer(context, current_context); }
CUresult cuCtxSetCurrent(CUcontext context) { return answer(&current_context, context); }
CUresult cuCtxSynchronize() { return OK; }

CUresult cuCtxGetDevice(CUdevice *device) {
    return current_context ? answer(device, uintptr_t(current_context) - 1) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuStreamCreate(CUstream *stream, unsigned) { return answer(stream, reinterpret_cast<CUstream>(current_context)); }
CUresult cuStreamDestroy(CUstream) { return OK; }
CUresult cuStreamSynchronize(CUstream) { return OK; }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return OK; }

CUresult cuEventCreate(CUevent *event, unsigned) { return invent(event); }
CUresult cuEventDestroy(CUevent) { return OK; }
CUresult cuEventRecord(CUevent, CUstream) { return OK; }
CUresult cuEventQuery(CUevent) { return OK; }
CUresult cuEventSynchronize(CUevent) { return OK; }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    std::lock_guard lock(memory_lock);
    *total = total_memory();
    return answer(free, *total - allocated);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    std::lock_guard lock(memory_lock);
    if (!current_context) return CUDA_ERROR_INVALID_CONTEXT;
    if (!bytes) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > total_memory() - allocated) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = CUdeviceptr(allocate_guarded(bytes));
    allocated += allocations[*address] = bytes;
    return OK;
}

CUresult cuMemFree(CUdeviceptr address) {
    std::lock_guard lock(memory_lock);
    auto found = allocations.extract(address);
    if (!found) return CUDA_ERROR_INVALID_VALUE;
    free_guarded(reinterpret_cast<char *>(address), found.mapped());
    allocated -= found.mapped();
    return OK;
}

CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned) { return answer(start, aligned_alloc(PAGE, round_up(bytes, PAGE))); }

CUresult cuMemFreeHost(void *start) {
    free(start);
    return OK;
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream) {
    memset(reinterpret_cast<void *>(target), value, bytes);
    return OK;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream) { return copy(to, CUdeviceptr(from), bytes); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream) { return copy(CUdeviceptr(to), from, bytes); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) { return copy(to, from, bytes); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    static std::mutex compiling;
    static std::map<std::string, void *> libraries;
    std::lock_guard lock(compiling);
    std::string source = source_of(static_cast<const char *>(image));
    if (source.empty()) return CUDA_ERROR_NOT_SUPPORTED;
    if (!libraries.count(source)) libraries[source] = compile(source);
    return libraries[source] ? answer(module, static_cast<CUmodule>(libraries[source])) : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    auto call = reinterpret_cast<void (*)(void **)>(dlsym(module, (std::string("call_") + name).c_str()));
    if (!call) return CUDA_ERROR_NOT_FOUND;
    auto *kernel = new Kernel{strdup(name), call, module, thread_local_bytes(module)};
    return answer(function, reinterpret_cast<CUfunction>(kernel));
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction) {
    return answer(value, which == CU_FUNC_ATTRIBUTE_PTX_VERSION ? 80 : 0);
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return OK; }

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **) {
    Launch launch = {&kernel_of(function),
                     arguments,
                     {config->gridDimX, config->gridDimY, config->gridDimZ},
                     {config->blockDimX, config->blockDimY, config->blockDimZ},
                     config->sharedMemBytes,
                     false};
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute &attribute = config->attrs[i];
        if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) launch.cooperative = attribute.value.cooperative;
    }
    size_t blocks = size_t(launch.grid.x) * launch.grid.y * launch.grid.z;
    size_t threads = size_t(launch.block.x) * launch.block.y * launch.block.z;
    if (reinterpret_cast<CUcontext>(config->hStream) != current_context) return CUDA_ERROR_INVALID_CONTEXT;
    if (!blocks || launch.grid.y > 65535 || launch.grid.z > 65535 || !threads || threads > 1024) return CUDA_ERROR_INVALID_VALUE;
    if (launch.shared_bytes > shared_limit()) return CUDA_ERROR_INVALID_VALUE;
    if (launch.cooperative && blocks > size_t(multiprocessors())) return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    auto began = std::chrono::steady_clock::now();
    run(launch);
    if (setting("EMULATOR_TRACE", 0)) {
        std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
        fprintf(stderr, "emulator: %s, %zu blocks of %zu threads, %zu bytes shared, %.3f s\n", launch.kernel->name, blocks,
                threads, launch.shared_bytes, took.count());
    }
    return OK;
}
