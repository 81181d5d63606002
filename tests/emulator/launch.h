// What the driver's entry points ask of the scheduler.
#pragma once
#include "emulator.h"

namespace emulator {

struct Kernel {
    const char *name;
    void (*call)(void **arguments);
    // The library that holds it. Its thread-local variables are the kernels' static shared memory.
    void *library;
    size_t static_shared_bytes;
};

struct Launch {
    const Kernel *kernel;
    void **arguments;
    Index3 grid, block;
    size_t shared_bytes;
    bool cooperative;
};

void run(const Launch &launch);

// Memory full of NaN that ends at an inaccessible page, so that an access past its end faults.
char *allocate_guarded(size_t bytes);
void free_guarded(char *start, size_t bytes);

// An integer from the environment.
long setting(const char *name, long otherwise);

} // namespace emulator
