// One LSTM layer's backward through time. Each block multiplies its own gates' gradient by their weights, which gives a
// partial gradient of all of h. A reduce-scatter sends each plane of that to the block that owns it, a quarter of the
// data that an all-gather of the gates' gradients would move.
#include "cluster.cuh"

// Partial gradients that one poll loads.
constexpr int SENDERS = 16;

// Computes and sends the partial gradients of PLANES of the warp's slices. `gates` is the gradient, by plane and lane.
template <bool IS_FIRST, class T, int PLANES>
DEVICE void send_slices(const Words<T, 8> (&gates)[PLANES][32], const RecurrentWeights<T, PLANES> &weights,
                        const Mailbox<T> &mailbox, int first_slice, int first_plane, int planes) {
    float acc[PLANES][4] = {};
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++) {
        Words<T, 8> own = gates[plane][lane()];
#pragma unroll
        for (int i = 0; i < 2 * PLANES; i++) {
            int unit = i / PLANES, slice = i % PLANES;
            mma_tile(acc[slice], weights.template fragment<IS_FIRST>(first_slice, slice, 2 * plane + unit),
                     own.at + unit * Words<T, 4>::COUNT);
        }
    }
#pragma unroll
    for (int i = 0; i < 2 * PLANES; i++) {
        int plane = first_plane + i / 2 * 2 * WARPS + i % 2;
        const float *pair = acc[i / 2] + i % 2 * 2;
        if (plane < planes)
            mailbox.send(plane * gridDim.x + blockIdx.x, pair_of<T>(pair[0] * SCALE_DOWN, pair[1] * SCALE_DOWN));
    }
}

// Sums all blocks' partial gradients. A lane receives one unit of two items, and returns two units of one item.
template <class T> DEVICE float2 receive_gradient(const Mailbox<T> &mailbox, int plane) {
    float2 sum = make_float2(0, 0);
    for (int first = 0; first < gridDim.x; first += SENDERS) {
        Words<T, 2 * SENDERS> partials;
        mailbox.template receive<SENDERS>(partials, plane * gridDim.x + first, gridDim.x - first,
                                          [](int i) { return i; });
#pragma unroll
        for (int i = 0; i < SENDERS; i++) sum.x += partials.pair(i).x, sum.y += partials.pair(i).y;
    }
    auto of_unit = [&](int unit) {
        int source = unit * 4 + lane() / 8;
        float even = __shfl_sync(~0u, sum.x, source), odd = __shfl_sync(~0u, sum.y, source);
        return (lane() / 4 % 2 ? odd : even) * SCALE_UP;
    };
    return make_float2(of_unit(thread_channel()), of_unit(thread_channel() + 1));
}

template <class T, int PLANES> DEVICE void backward(const Loop<T> &loop) {
    __shared__ Words<T, 8> shared_gates[2][PLANES][32];
    const RecurrentWeights<T, PLANES> weights(loop.weights);
    const Cells<PLANES> own(loop.planes());
    const int warp_index = warp();
    Mailbox<T> mailbox(loop.mailboxes, loop.planes() * gridDim.x);
    own.for_padding_rows(loop, [&](int row) { own.gates(loop.gates, row) = {}; });

    for (int index = blockIdx.y; index < loop.group_count; index += gridDim.y) {
        const Group &group = loop.groups[index];
        const int steps = group.lengths[0], length = group.lengths[own.item_in_group];
        const uint32_t key = loop.dropout_keys ? loop.dropout_keys[group.items[own.item_in_group]] : 0;
        float c_gradient[2] = {};
        int row = group.end_row + own.item_in_group;
        for (int step = steps - 1; step >= 0; step--) {
            row -= rows_at(step, length);
            const bool is_running = own.exist && step < length;
            Words<T, 8> gates{};
            Words<T, 2> from_above{}, forget_complement{}, dh_dc{};
            if (is_running) {
                gates = own.gates(loop.gates, row);
                from_above = own.pair(loop.output, row), forget_complement = own.pair(loop.forget_complement, row);
                dh_dc = own.pair(loop.dh_dc, row);
                int soon = max(row - LOOKAHEAD, 0);
                prefetch_to_l2(&own.gates(loop.gates, soon));
                const Matrix<T> &fetched = lane() % 4 == 0   ? loop.output
                                           : lane() % 4 == 1 ? loop.forget_complement
                                                             : loop.dh_dc;
                if (lane() % 4 < 3) prefetch_to_l2(&own.pair(fetched, soon));
            }
            const float2 factors = dropout(loop, key, step, own.unit());
            float2 from_later = make_float2(0, 0);
            if (step + 1 < steps) {
                if (own.exist) from_later = receive_gradient(mailbox, own.plane);
                mailbox.exchange++;
            }
            if (warp_index < PLANES) {
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    auto of = [&](float2 pair) { return i ? pair.y : pair.x; };
                    float h = fmaf(of(from_above.pair(0)), of(factors), of(from_later));
                    float c = fmaf(h, of(dh_dc.pair(0)), c_gradient[i]);
                    float2 first = gates.pair(2 * i), second = gates.pair(2 * i + 1);
                    gates.set_pair(2 * i, c * first.x, c * first.y);
                    gates.set_pair(2 * i + 1, c * second.x, h * second.y);
                    c_gradient[i] = fmaf(-c, of(forget_complement.pair(0)), c);
                }
                shared_gates[mailbox.exchange % 2][warp_index][lane()] = gates;
            }
            if (step > 0) {
                __syncthreads();
                const auto &all = shared_gates[mailbox.exchange % 2];
                send_slices<true>(all, weights, mailbox, 0, 2 * warp_index, loop.planes());
                for (int slice = PLANES; slice * WARPS + warp_index < loop.slices(); slice += PLANES)
                    send_slices<false>(all, weights, mailbox, slice, 2 * (slice * WARPS + warp_index), loop.planes());
            }
            if (is_running) own.gates(loop.gates, row) = gates;
        }
    }
}

LOOP_KERNELS(backward)
