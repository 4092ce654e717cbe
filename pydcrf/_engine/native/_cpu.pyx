cdef extern from "cpu_features.hpp":
    bint cpu_has_avx2()
    bint cpu_has_avx512()


def supported_isas():
    """The instruction sets that this CPU runs, slowest first."""
    return ["baseline"] + ["avx2"] * cpu_has_avx2() + ["avx512"] * cpu_has_avx512()
