// A layer of 128 channels going back, on Hopper. The first blocks take it as far as its sums. The others follow them
// closely, so that they find the sums' gradient in the L2 cache, and take it on to x.
#include "tile.cuh"
#if HAS_WGMMA
#include "wavenet/to_sums.cuh"
#include "wavenet/to_x.cuh"

extern "C" __global__ __launch_bounds__(4 * GROUP, 1) void layer_backward_128(Layer layer, SumsGradients gradients,
                                                                              Matrix<bf16> going_back,
                                                                              LayerGradients out, Progress progress,
                                                                              int parts) {
    if (blockIdx.x < 2 * parts) ToSums{layer, gradients, parts}.run(out, progress);
    else back_to_x(layer, gradients, going_back, progress, blockIdx.x - 2 * parts, gridDim.x - 2 * parts);
}
#endif
