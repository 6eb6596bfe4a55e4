// Thrust allocates and frees its own scratch memory inside each algorithm.
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include "program.h"

struct Scramble {
    __device__ unsigned operator()(unsigned index) const
    {
        return index * 2654435761u;
    }
};

int main()
{
    for (size_t round = 0; round < 24; round++) {
        thrust::device_vector<unsigned> keys((size_t{1000} << round % 14) + round);
        thrust::tabulate(keys.begin(), keys.end(), Scramble());
        thrust::sort(keys.begin(), keys.end());
        CHECK(thrust::is_sorted(keys.begin(), keys.end()));
        thrust::inclusive_scan(keys.begin(), keys.end(), keys.begin());
        print_digest(keys.data().get(), keys.size() * sizeof(unsigned));
    }
    return 0;
}
