# The core's declarations. Its headers document them.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libcpp cimport bool
from libcpp.memory cimport unique_ptr
from libcpp.vector cimport vector


cdef extern from "python_hooks.hpp":
    bool python_interrupted() noexcept nogil
    void raise_in_python()


cdef extern from "system_limits.hpp" namespace "dcrf" nogil:
    double cpu_quota() except +raise_in_python


cdef extern from "filter_bank.hpp" namespace "dcrf" nogil:
    void release_idle_memory()
    ctypedef struct Planes:
        float* data
        size_t stride
    ctypedef struct ConstPlanes:
        const float* data
        size_t stride
    ctypedef struct Runtime:
        int threads
        bool (*interrupted)() noexcept nogil
    cdef cppclass Shape:
        int& operator[](size_t)
    cdef cppclass Tiling:
        Tiling(Shape, const uint8_t*) except +raise_in_python
    cdef cppclass Features:
        int axes
        Shape origin
        const void* channels
        bool channels_are_bytes
        ptrdiff_t channel_stride, point_stride
        vector[float] widths
    cdef enum class Normalization:
        pass
    cdef enum class Direction:
        kForward
        kTransposed
    cdef cppclass Lattice:
        Lattice(const Tiling&, Features, Normalization, Runtime) except +raise_in_python
        size_t vertices
    void filter(const Lattice&, ConstPlanes, int, Direction, Planes, Runtime) except +raise_in_python


cdef extern from "mean_field.hpp" namespace "dcrf" nogil:
    cdef enum class ScoreKind:
        pass
    cdef cppclass ScoreSource:
        pass
    cdef cppclass SamplePositions:
        vector[double]& operator[](size_t)
    unique_ptr[ScoreSource] array_source(
        const float*, Shape, ScoreKind, const SamplePositions&) except +raise_in_python
    cdef cppclass Scores:
        Scores(const Tiling&, int, unique_ptr[ScoreSource], bool, Runtime) except +raise_in_python
        int labels()
    cdef cppclass Term:
        const Lattice* lattice
        vector[float] mu
    cdef cppclass InferenceRequest:
        int iterations
        ConstPlanes start
        float tolerance
        Planes marginals, logits, history
        uint16_t* labels
        float* confidence
    cdef cppclass BackwardRequest:
        int labels, iterations
        ConstPlanes history, logits_gradient
        Planes scores_gradient, step_gradients
        double* mu_gradients
    ctypedef struct Work:
        double points, values
    Work infer(
        const Scores&, const vector[Term]&, const InferenceRequest&, Runtime
    ) except +raise_in_python
    void backward(
        const Tiling&, const vector[Term]&, const BackwardRequest&, Runtime
    ) except +raise_in_python
    void feature_gradient(
        const Lattice&, ConstPlanes, ConstPlanes, int, Planes, Runtime) except +raise_in_python


cdef extern from "label_source.hpp" namespace "dcrf" nogil:
    unique_ptr[ScoreSource] label_source(
        const int32_t*, Shape, int, double) except +raise_in_python
