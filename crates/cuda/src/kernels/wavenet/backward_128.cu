// Backward of a 128-channel layer on Hopper, with specialized blocks. Producer blocks compute the gradients of the
// weights and pre-activations. Consumer blocks follow closely, so that the latter is still in L2, and compute x's.
#include "tile.cuh"
#if HAS_WGMMA
#include "wavenet/gate_grad.cuh"
#include "wavenet/input_grad.cuh"

extern "C" __global__ __launch_bounds__(4 * WARPGROUP, 1) void layer_backward_128(
    Layer layer, ActivationGradients gradients, Matrix<bf16> transposed, LayerGradients out, ReadyFlags ready,
    int splits) {
    const int block = ready.take_ticket();
    if (block < 2 * splits) GateGradBlock{layer, gradients, splits, block / 2, block % 2}.run(out, ready);
    else input_grad_block(layer, gradients, transposed, ready, block - 2 * splits, gridDim.x - 2 * splits);
}
#endif
