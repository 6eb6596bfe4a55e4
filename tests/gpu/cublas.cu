// Matrix products whose inputs are freed while the product may still be running.
#include <cublas_v2.h>

#include <initializer_list>

#include "program.h"

int main()
{
    const float one = 1, zero = 0;
    for (int round = 0; round < 12; round++) {
        cublasHandle_t handle;
        int n = 100 + round % 6 * 500;
        size_t count = size_t(n) * n;
        float *a = device_floats(count, 1), *b = device_floats(count, 2);
        float *product = device_floats(count, 3);
        OK(cublasCreate(&handle));
        OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_T, n, n, n, &one, a, n, b, n, &zero, product,
                       n));
        OK(cudaFree(a));
        float *next = device_floats(count, 4);
        print_digest(product, count * sizeof(float));
        OK(cublasDestroy(handle));
        for (float *block : {b, product, next})
            OK(cudaFree(block));
    }
    return 0;
}
