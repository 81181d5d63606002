// One more width of wgmma. It must be declared before tile.cuh is included.
#pragma once
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "ptx_wgmma.cuh"

#define NAMES_48 NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47 "
#define ACC_48(i) ACC_32(i), ACC_16(i + 32)
WGMMA(96, 48, 48, 49, 50, 51, 52, 53)
#endif
