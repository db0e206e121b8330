// Every kernel, as one module. Kernels take only pointers and 32-bit numbers.
#include "bases.cuh"
#include "buckets.cuh"
#include "fixed_base.cuh"
#include "keys.cuh"
#include "ntt.cuh"
#include "pairs.cuh"
#include "rows.cuh"
#include "sort.cuh"
