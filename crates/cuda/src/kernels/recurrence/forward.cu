// One LSTM layer's forward through time. Every block receives all of h. Each warp multiplies its K slices of h by the
// weights of all the block's gates, and the warps' partial sums are reduced in shared memory.
#include "activation.cuh"
#include "cluster.cuh"

// The swizzled position of an item's pair of units among a plane's 32: free of bank conflicts for stores and loads.
DEVICE int partial_index(int item, int pair) {
    int quarter = item % 2 * 2 + pair / 2;
    return quarter * 8 + (item / 2 ^ quarter) * 2 + pair % 2;
}

// Accumulates PLANES of the warp's slices. A plane has two tiles: input and forget gates, then cell and output gates.
template <bool IS_FIRST, class T, int PLANES>
DEVICE void add_slices(float (&acc)[2 * PLANES][4], const RecurrentWeights<T, PLANES> &weights,
                       const Mailbox<T> &mailbox, int first_slice, int first_plane, int planes) {
    Words<T, 4 * PLANES> h;
    mailbox.template receive<2 * PLANES>(h, first_plane, planes - first_plane,
                                         [](int i) { return i / 2 * 2 * WARPS + i % 2; });
#pragma unroll
    for (int slice = 0; slice < PLANES; slice++) {
#pragma unroll
        for (int tile = 0; tile < 2 * PLANES; tile++)
            mma_tile(acc[tile], weights.template fragment<IS_FIRST>(first_slice, slice, tile),
                     h.at + slice * Words<T, 4>::COUNT);
    }
}

template <class T> struct Cell {
    float h = 0, c = 0;
    float input, forget, candidate, output, kept, tanh_c;

    DEVICE void advance(float2 input_and_forget, float2 candidate_and_output) {
        input = sigmoid_in<T>(input_and_forget.x), forget = sigmoid_in<T>(input_and_forget.y);
        candidate = tanh_in<T>(candidate_and_output.x), output = sigmoid_in<T>(candidate_and_output.y);
        kept = forget * c;
        c = fmaf(input, candidate, kept);
        tanh_c = tanh_in<T>(c);
        h = output * tanh_c;
    }

    // Saved for the backward: the derivatives of c by the first three pre-activations, and of h by the output gate's.
    DEVICE void write_derivatives(Words<T, 8> &derivatives, int index) const {
        derivatives.set_pair(2 * index, candidate * input * (1 - input), kept * (1 - forget));
        derivatives.set_pair(2 * index + 1, input * (1 - candidate * candidate), h * (1 - output));
    }

    DEVICE float dh_dc() const { return fmaf(-h, tanh_c, output); }
};

template <class T, int PLANES> DEVICE void forward(const Loop<T> &loop) {
    __shared__ __align__(16) Words<T, 4> partials[WARPS][PLANES][64];
    const RecurrentWeights<T, PLANES> weights(loop.weights);
    const Cells<PLANES> own(loop.planes());
    const int warp_index = warp();
    const bool is_training = loop.previous.planes;
    Mailbox<T> mailbox(loop.mailboxes, loop.planes());
    own.for_padding_rows(loop, [&](int row) {
        own.pair(loop.output, row) = {};
        if (is_training) own.pair(loop.previous, row) = {};
    });

    for (int index = blockIdx.y; index < loop.group_count; index += gridDim.y) {
        const Group &group = loop.groups[index];
        const int steps = group.lengths[0], length = group.lengths[own.item_in_group];
        const int item = group.items[own.item_in_group];
        const uint32_t key = loop.dropout_keys ? loop.dropout_keys[item] : 0;
        auto for_state = [&](auto visit) {
            for (int i = 0; i < 2; i++)
                if (loop.state && own.exist && length && own.unit() + i < loop.hidden)
                    visit(i, loop.state + size_t(item) * loop.state_pitch + own.unit() + i);
        };
        Cell<T> cells[2];
        for_state([&](int i, float *state) { cells[i].h = state[0], cells[i].c = state[loop.hidden]; });
        if (own.exist) mailbox.send(own.plane, pair_of<T>(cells[0].h, cells[1].h));

        int row = group.first_row + own.item_in_group;
        for (int step = 0; step < steps; row += rows_at(step++, length)) {
            const bool is_running = own.exist && step < length;
            Words<T, 8> input_preact{};
            if (is_running) input_preact = own.gates(loop.gates, row);

            float acc[2 * PLANES][4] = {};
            add_slices<true>(acc, weights, mailbox, 0, 2 * warp_index, loop.planes());
            for (int slice = PLANES; slice * WARPS + warp_index < loop.slices(); slice += PLANES)
                add_slices<false>(acc, weights, mailbox, slice, 2 * (slice * WARPS + warp_index), loop.planes());
            mailbox.exchange++;
#pragma unroll
            for (int i = 0; i < 2 * PLANES; i++) {
                int plane = i / 2, column = i % 2;
                Words<T, 4> gates;
                for (int tile = 0; tile < 2; tile++)
                    gates.set_pair(tile, acc[2 * plane + tile][column], acc[2 * plane + tile][2 + column]);
                partials[warp_index][plane][2 * partial_index(thread_channel() + column, lane() / 8) + lane() / 4 % 2] =
                    gates;
            }
            __syncthreads();

            const Words<T, 2> previous = pair_of<T>(cells[0].h, cells[1].h);
            if (is_running) {
                float2 gates[4] = {input_preact.pair(0), input_preact.pair(1), input_preact.pair(2),
                                   input_preact.pair(3)};
#pragma unroll
                for (int from = 0; from < WARPS; from++) {
                    Words<T, 8> partial = reinterpret_cast<Words<T, 8> *>(
                        partials[from][warp_index])[partial_index(own.item_in_group, lane() % 4)];
#pragma unroll
                    for (int i = 0; i < 4; i++) gates[i].x += partial.pair(i).x, gates[i].y += partial.pair(i).y;
                }
                cells[0].advance(gates[0], gates[1]), cells[1].advance(gates[2], gates[3]);
            }
            if (own.exist && step + 1 < steps) mailbox.send(own.plane, pair_of<T>(cells[0].h, cells[1].h));
            // This also keeps idle warps from polling before anything can have been sent.
            __syncthreads();

            if (!is_running) continue;
            float2 factors = dropout(loop, key, step, own.unit());
            own.pair(loop.output, row) = pair_of<T>(cells[0].h * factors.x, cells[1].h * factors.y);
            prefetch_to_l2(&own.gates(loop.gates, min(row + LOOKAHEAD, loop.gates.rows - 1)));
            if (!is_training) continue;
            cells[0].write_derivatives(input_preact, 0), cells[1].write_derivatives(input_preact, 1);
            own.gates(loop.gates, row) = input_preact;
            own.pair(loop.previous, row) = previous;
            own.pair(loop.forget_complement, row) = pair_of<T>(1 - cells[0].forget, 1 - cells[1].forget);
            own.pair(loop.dh_dc, row) = pair_of<T>(cells[0].dh_dc(), cells[1].dh_dc());
        }
        for_state([&](int i, float *state) { state[0] = cells[i].h, state[loop.hidden] = cells[i].c; });
    }
}

LOOP_KERNELS(forward)
