/* Trains a network with one hidden layer to multiply two numbers. It is written the easy way: each
 * step has a batch of its own size, and takes every buffer from cudaMalloc and gives it back.
 *
 * usage: train [STEPS] */
#include <cuda.h>

#include "check.h"

enum {
    INPUTS = 3, /* two numbers, and a 1 that gives the hidden units their bias */
    HIDDEN = 16,
    MIN_BATCH = 16,
    MAX_BATCH = 128,
    DEFAULT_STEPS = 400,
    REPORTS = 5,
    BLOCK_THREADS = 32,
};

#define LEARNING_RATE 0.3F

static const char kernels[] = {
#include "kernels.inc"
};

static CUfunction multiply_kernel, gate_kernel;

/* A matrix on the GPU. Its strides are in bytes. */
typedef struct {
    void *data;
    unsigned rows, columns, down, across;
} matrix;

typedef struct {
    matrix hidden, output;
} network;

static unsigned short seed[3] = {1, 2, 3};

static float uniform(void)
{
    return (float)(2 * erand48(seed) - 1);
}

static size_t bytes_of(matrix m)
{
    return sizeof(float) * m.rows * m.columns;
}

static matrix new_matrix(unsigned rows, unsigned columns)
{
    matrix m = {NULL, rows, columns, columns * (unsigned)sizeof(float), sizeof(float)};
    CHECK(cudaMalloc(&m.data, bytes_of(m)));
    return m;
}

static matrix upload(const float *values, unsigned rows, unsigned columns)
{
    matrix m = new_matrix(rows, columns);
    CHECK(cudaMemcpy(m.data, values, bytes_of(m), cudaMemcpyHostToDevice));
    return m;
}

static matrix transposed(matrix m)
{
    return (matrix){m.data, m.columns, m.rows, m.across, m.down};
}

static void launch(CUfunction kernel, unsigned threads, void **parameters)
{
    unsigned blocks = (threads + BLOCK_THREADS - 1) / BLOCK_THREADS;
    CHECK(cuLaunchKernel(kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, NULL, parameters, NULL));
}

/* out = alpha * a b + beta * out */
static void multiply_into(matrix out, float alpha, matrix a, matrix b, float beta)
{
    unsigned count = out.rows * out.columns;
    launch(multiply_kernel, count,
           (void *[]){&out.data, &count, &out.columns, &a.data, &a.down, &a.across, &b.data,
                      &b.down, &b.across, &a.columns, &alpha, &beta});
}

static matrix product(matrix a, matrix b)
{
    matrix out = new_matrix(a.rows, b.columns);
    multiply_into(out, 1, a, b, 0);
    return out;
}

static void gate(matrix values, matrix gates)
{
    unsigned count = values.rows * values.columns;
    launch(gate_kernel, count, (void *[]){&values.data, &count, &gates.data});
}

static matrix random_weights(unsigned rows, unsigned columns, float scale)
{
    float values[INPUTS * HIDDEN];
    for (unsigned i = 0; i < rows * columns; i++)
        values[i] = scale * uniform();
    return upload(values, rows, columns);
}

static void load_batch(matrix *inputs, matrix *targets)
{
    float x[MAX_BATCH][INPUTS], y[MAX_BATCH];
    unsigned size = MIN_BATCH + (unsigned)nrand48(seed) % (MAX_BATCH - MIN_BATCH + 1);
    for (unsigned i = 0; i < size; i++) {
        x[i][0] = uniform();
        x[i][1] = uniform();
        x[i][2] = 1;
        y[i] = x[i][0] * x[i][1];
    }
    *inputs = upload(x[0], size, INPUTS);
    *targets = upload(y, size, 1);
}

static float mean_square(matrix column)
{
    float sum;
    matrix total = product(transposed(column), column);
    CHECK(cudaMemcpy(&sum, total.data, sizeof sum, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(total.data));
    return sum / (float)column.rows;
}

/* One step of gradient descent. Returns the batch's mean squared error before it. */
static float train_step(network net)
{
    matrix inputs, errors;
    load_batch(&inputs, &errors);
    matrix activations = product(inputs, net.hidden);
    gate(activations, activations);
    multiply_into(errors, 1, activations, net.output, -1); /* predictions less targets */
    float loss = mean_square(errors);

    matrix gradients = product(errors, transposed(net.output));
    gate(gradients, activations);
    float rate = -LEARNING_RATE / (float)inputs.rows;
    multiply_into(net.output, rate, transposed(activations), errors, 1);
    multiply_into(net.hidden, rate, transposed(inputs), gradients, 1);

    CHECK(cudaFree(gradients.data));
    CHECK(cudaFree(activations.data));
    CHECK(cudaFree(errors.data));
    CHECK(cudaFree(inputs.data));
    return loss;
}

int main(int argc, char **argv)
{
    char *end = "";
    long steps = argc > 1 ? strtol(argv[1], &end, 10) : DEFAULT_STEPS;
    if (argc > 2 || *end || steps < 1) {
        fprintf(stderr, "usage: %s [STEPS]\n", argv[0]);
        return 2;
    }

    network net;
    net.hidden = random_weights(INPUTS, HIDDEN, 1);
    net.output = random_weights(HIDDEN, 1, 1.0F / HIDDEN);
    CUmodule module;
    CHECK(cuModuleLoadData(&module, kernels));
    CHECK(cuModuleGetFunction(&multiply_kernel, module, "multiply"));
    CHECK(cuModuleGetFunction(&gate_kernel, module, "gate"));

    for (long step = 1; step <= steps; step++) {
        float loss = train_step(net);
        if (step == 1 || step == steps || step % ((steps + REPORTS - 1) / REPORTS) == 0)
            printf("step %4ld  loss %.5f\n", step, loss);
    }
    CHECK(cudaFree(net.hidden.data));
    CHECK(cudaFree(net.output.data));
    return 0;
}
