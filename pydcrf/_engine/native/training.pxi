# The binding of what only PyTorch's loss and layer need. It uses the helpers of binding.pxi.

from pydcrf._engine.native.densecrf_core cimport raise_in_python


cdef extern from "resampling.hpp" namespace "dcrf" nogil:
    cdef cppclass CoreResampling "dcrf::Resampling":
        CoreResampling(cpp.Shape, const cpp.SamplePositions&, bint) except +raise_in_python
        Py_ssize_t inputs()
        Py_ssize_t outputs()
        void apply(
            cpp.ConstPlanes, int, float, bint, cpp.Planes, cpp.Runtime) except +raise_in_python


cdef extern from "energy.hpp" nogil:
    double core_energy "dcrf::energy"(
        const cpp.Lattice&, cpp.ConstPlanes, int, const float*, cpp.Planes, cpp.Runtime
    ) except +raise_in_python


cdef extern from "raising.hpp" nogil:
    void core_raise_labels "dcrf::raise_labels"(
        cpp.Planes, int, const uint16_t*, size_t, cpp.Runtime) except +raise_in_python


cdef extern from "buffer.hpp" namespace "dcrf" nogil:
    cdef cppclass Buffer[T]:
        Buffer(size_t) except +raise_in_python
        T* data()


cdef class PooledFloats:
    cdef unique_ptr[Buffer[float]] core
    cdef readonly dict __array_interface__

    def __init__(self, tuple shape, size_t size, str typestr):
        self.core.reset(new Buffer[float](size))
        data = <size_t>self.core.get().data(), False
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": typestr, "data": data}


cdef class Resampling:
    cdef unique_ptr[CoreResampling] core

    def __init__(self, shape, places, bint transposed):
        require(min(shape) > 0 and len(places) == 3 and min(map(len, places)) > 0)
        self.core.reset(new CoreResampling(as_shape(shape), as_positions(places), transposed))

    def apply(self, const float[:, ::1] values, float factor, bint adds, float[:, ::1] result,
              int threads):
        cdef CoreResampling* core = self.core.get()
        require(values.shape[0] == result.shape[0])
        require(values.shape[1] == core.inputs() and result.shape[1] == core.outputs())
        cdef cpp.ConstPlanes source
        cdef cpp.Planes target
        source.data, source.stride = &values[0, 0], values.shape[1]
        target.data, target.stride = &result[0, 0], result.shape[1]
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            core.apply(source, values.shape[0], factor, adds, target, granted)


def energy(Lattice lattice, const float[:, ::1] values, const float[:, ::1] mask,
           float[:, ::1] gradient, int threads):
    require(len(lattice.channels) > 0)
    cdef int rows = values.shape[0]
    cdef cpp.ConstPlanes source = lattice.tiling.reading(values, rows)
    cdef const float* factors = lattice.tiling.reading(mask, 1).data
    cdef cpp.Planes target = lattice.tiling.writing(gradient, rows)
    cdef cpp.Runtime granted = runtime(threads)
    cdef double total
    with nogil:
        total = core_energy(dereference(lattice.core), source, rows, factors, target, granted)
    return total


def raise_labels(float[:, ::1] logits, const uint16_t[::1] labels, int threads):
    require(logits.shape[1] == labels.shape[0])
    cdef cpp.Planes planes
    planes.data, planes.stride = &logits[0, 0], logits.shape[1]
    cdef cpp.Runtime granted = runtime(threads)
    with nogil:
        core_raise_labels(planes, logits.shape[0], &labels[0], labels.shape[0], granted)
