// cuFFT finds cuMemAlloc by plain dlsym, and allocates a work area with each plan.
#include <cufft.h>

#include "program.h"

int main()
{
    for (int round = 0; round < 12; round++) {
        cufftHandle plan;
        int points = (1000 << round % 6 * 2) + round % 2;
        auto *signal = reinterpret_cast<cufftComplex *>(device_floats(2 * size_t(points), round));
        OK(cufftPlan1d(&plan, points, CUFFT_C2C, 1));
        OK(cufftExecC2C(plan, signal, signal, CUFFT_FORWARD));
        print_digest(signal, points * sizeof *signal);
        OK(cufftDestroy(plan));
        OK(cudaFree(signal));
    }
    return 0;
}
