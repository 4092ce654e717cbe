# The binding of cells.hpp. It follows binding.pxi, whose helpers it uses.

from pydcrf._engine.native.densecrf_core cimport raise_in_python


cdef extern from "cells.hpp" namespace "dcrf" nogil:
    cdef cppclass CoreCellImage "dcrf::CellImage":
        cpp.Shape shape, steps
        const void* channels
        bint channels_are_bytes
        Py_ssize_t channel_stride, point_stride
        const uint8_t* mask
        const float* matrix
        int channel_count, feature_count

    cdef cppclass Widths "std::array<float, 3>":
        float& operator[](size_t)

    cdef cppclass SpreadRequest:
        const float* features
        const uint8_t* occupied
        const float* tolerances
        Widths widths
        int labels
        const float* marginals
        const uint16_t* best
        const float* confidence
        uint16_t* point_labels
        float* point_marginals

    void pool_cells(const CoreCellImage&, float*, uint8_t*, cpp.Runtime) except +raise_in_python
    void spread_cells(const CoreCellImage&, const SpreadRequest&, cpp.Runtime) except +raise_in_python


cdef class CellImage:
    cdef CoreCellImage core
    cdef object borrowed
    cdef Py_ssize_t points, cells

    def __init__(self, shape, steps, channels, const uint8_t[::1] mask, const float[:, ::1] matrix):
        cdef const uint8_t[:, :] bytes_view
        cdef const float[:, :] floats_view
        self.borrowed = channels, mask, matrix
        self.points, self.cells = 1, 1
        for size, step in zip(shape, steps):
            require(size > 0 and step > 0)
            self.points *= size
            self.cells *= (size - 1) // step + 1
        require(channels.shape == (matrix.shape[1], self.points) and matrix.shape[0] > 0)
        self.core.shape, self.core.steps = as_shape(shape), as_shape(steps)
        self.core.channels_are_bytes = channels.itemsize == 1
        self.core.channel_stride = channels.strides[0] // channels.itemsize
        self.core.point_stride = channels.strides[1] // channels.itemsize
        if self.core.channels_are_bytes:
            bytes_view = channels
            self.core.channels = &bytes_view[0, 0]
        else:
            floats_view = channels
            self.core.channels = &floats_view[0, 0]
        if mask is not None:
            require(mask.shape[0] == self.points)
            self.core.mask = &mask[0]
        self.core.matrix = &matrix[0, 0]
        self.core.feature_count, self.core.channel_count = matrix.shape[0], matrix.shape[1]

    def pool(self, float[:, ::1] features, uint8_t[::1] occupied, int threads):
        require(features.shape[0] == self.core.feature_count)
        require(features.shape[1] == occupied.shape[0] == self.cells)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            pool_cells(self.core, &features[0, 0], &occupied[0], granted)

    def spread(self, const float[:, ::1] features, const uint8_t[::1] occupied,
               const float[::1] tolerances, widths, const float[:, ::1] marginals,
               const uint16_t[::1] best, const float[::1] confidence, uint16_t[::1] point_labels,
               float[:, ::1] point_marginals, int threads):
        cdef SpreadRequest request
        require(features.shape[0] == tolerances.shape[0] == self.core.feature_count)
        require(features.shape[1] == occupied.shape[0] == self.cells)
        request.features, request.occupied = &features[0, 0], &occupied[0]
        request.tolerances = &tolerances[0]
        for axis in range(3):
            request.widths[axis] = widths[axis]
        if marginals is not None:
            require(marginals.shape[1] == self.cells)
            request.labels, request.marginals = marginals.shape[0], &marginals[0, 0]
        else:
            require(confidence.shape[0] == self.cells and point_labels is not None)
            request.confidence = &confidence[0]
        if point_labels is not None:
            require(point_labels.shape[0] == self.points and best.shape[0] == self.cells)
            request.best, request.point_labels = &best[0], &point_labels[0]
        else:
            require(point_marginals.shape[0] == request.labels)
            require(point_marginals.shape[1] == self.points)
            request.point_marginals = &point_marginals[0, 0]
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            spread_cells(self.core, request, granted)
