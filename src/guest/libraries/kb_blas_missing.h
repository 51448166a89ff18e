/* The rest of cuBLAS's usual calls, declared and never defined. A function that calls one is
 * reported as needing a missing symbol, and the rest of its file still runs. */
#ifndef KB_BLAS_MISSING_H
#define KB_BLAS_MISSING_H

#include "cublas_api.h"

#define KB_ANY(name) cublasStatus_t cublas##name(cublasHandle_t, ...);
#define KB_EACH_TYPE(name) KB_ANY(S##name) KB_ANY(D##name) KB_ANY(C##name) KB_ANY(Z##name)
#define KB_REAL(name) KB_ANY(S##name) KB_ANY(D##name)
#define KB_COMPLEX(name) KB_ANY(C##name) KB_ANY(Z##name)

/* clang-format off */
extern "C" {
KB_EACH_TYPE(axpy) KB_EACH_TYPE(copy) KB_EACH_TYPE(scal) KB_EACH_TYPE(swap) KB_EACH_TYPE(rot)
KB_EACH_TYPE(rotg) KB_EACH_TYPE(gbmv) KB_EACH_TYPE(symv) KB_EACH_TYPE(syr) KB_EACH_TYPE(syr2)
KB_EACH_TYPE(trmv) KB_EACH_TYPE(trsv) KB_EACH_TYPE(gemvBatched) KB_EACH_TYPE(gemvStridedBatched)
KB_EACH_TYPE(symm) KB_EACH_TYPE(syrk) KB_EACH_TYPE(syr2k) KB_EACH_TYPE(trmm) KB_EACH_TYPE(trsm)
KB_EACH_TYPE(geam) KB_EACH_TYPE(dgmm) KB_EACH_TYPE(trsmBatched) KB_EACH_TYPE(getrfBatched)
KB_EACH_TYPE(getrsBatched) KB_EACH_TYPE(getriBatched) KB_EACH_TYPE(matinvBatched)
KB_EACH_TYPE(geqrfBatched) KB_EACH_TYPE(gelsBatched)
KB_REAL(dot) KB_REAL(nrm2) KB_REAL(asum) KB_REAL(ger) KB_REAL(rotm) KB_REAL(gemmGroupedBatched)
KB_COMPLEX(dotu) KB_COMPLEX(dotc) KB_COMPLEX(geru) KB_COMPLEX(gerc) KB_COMPLEX(gemv)
KB_COMPLEX(hemv) KB_COMPLEX(hemm) KB_COMPLEX(herk) KB_COMPLEX(gemm) KB_COMPLEX(gemm3m)
KB_COMPLEX(gemmBatched) KB_COMPLEX(gemmStridedBatched)
KB_ANY(Isamax) KB_ANY(Idamax) KB_ANY(Icamax) KB_ANY(Izamax) KB_ANY(Isamin) KB_ANY(Idamin)
KB_ANY(Icamin) KB_ANY(Izamin) KB_ANY(Scnrm2) KB_ANY(Dznrm2) KB_ANY(Scasum) KB_ANY(Dzasum)
KB_ANY(Csscal) KB_ANY(Zdscal) KB_ANY(AxpyEx) KB_ANY(DotEx) KB_ANY(Nrm2Ex) KB_ANY(ScalEx)
KB_ANY(GemmGroupedBatchedEx)
}
/* clang-format on */

#undef KB_ANY
#undef KB_EACH_TYPE
#undef KB_REAL
#undef KB_COMPLEX

#endif
