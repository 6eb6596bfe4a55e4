/* An evaluation loop that keeps each batch's predictions and never frees them. */
#include "check.h"

enum {
    BATCHES = 1000
};

static void *load_model(size_t bytes)
{
    void *weights;
    CHECK(cudaMalloc(&weights, bytes));
    return weights;
}

static void *keep_predictions(size_t bytes)
{
    void *predictions;
    CHECK(cudaMalloc(&predictions, bytes));
    CHECK(cudaMemset(predictions, 0, bytes));
    return predictions;
}

static void evaluate_batch(size_t activation_bytes, size_t prediction_bytes)
{
    void *activations;
    CHECK(cudaMalloc(&activations, activation_bytes));
    CHECK(cudaMemset(activations, 0, activation_bytes));
    keep_predictions(prediction_bytes); /* the leak */
    CHECK(cudaFree(activations));
}

int main(void)
{
    size_t room = free_gpu_bytes();
    void *weights = load_model(room / 5);
    for (int batch = 0; batch < BATCHES; batch++)
        evaluate_batch(room / 10, room / 80);
    CHECK(cudaFree(weights));
    return 0;
}
