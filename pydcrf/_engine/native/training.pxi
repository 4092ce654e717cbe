# The binding of what only PyTorch's loss and layer need. It uses the helpers of binding.pxi.

from pydcrf._engine.native.densecrf_core cimport raise_in_python


cdef extern from "resampling.hpp" namespace "dcrf" nogil:
    cdef cppclass CoreResampling "dcrf::Resampling":
        CoreResampling(cpp.Shape, const cpp.SamplePositions&, bint) except +raise_in_python
        Py_ssize_t inputs()
        Py_ssize_t outputs()
        void apply(
            cpp.ConstPlanes, int, float, bint, cpp.Planes, cpp.Runtime) except +raise_in_python


cdef extern from "energy.hpp" namespace "dcrf" nogil:
    cdef cppclass EnergyRequest:
        const CoreResampling* pick
        const CoreResampling* shrink
        int count, channels, labels
        vector[float] widths
        const float* images
        const float* masks
        const float* values
        float* gradients
        double* sums
    void find_energies(const cpp.Tiling&, const EnergyRequest&, cpp.Runtime) except +raise_in_python


cdef extern from "raising.hpp" nogil:
    void core_raise_labels "dcrf::raise_labels"(
        cpp.Planes, int, const uint16_t*, size_t, cpp.Runtime) except +raise_in_python


cdef class NeighbourField:
    cdef unique_ptr[CoreNeighbourField] core
    cdef Py_ssize_t terms, columns, cells

    def __init__(self, given, size_t labels, shape, is_open, features, unary, int threads):
        cdef CellModel model = as_model(given, labels)
        cdef cpp.Shape zyx = as_shape(shape)
        self.terms, self.columns = model.terms.size(), len(unary)
        self.cells = <Py_ssize_t>zyx[0] * zyx[1] * zyx[2]
        cdef const uint8_t* flags = flags_of(is_open, self.cells)
        cdef cpp.Planes colours = as_planes(features, model.colour_widths.size(), self.cells)
        cdef cpp.ConstPlanes mean_colours = constant(colours), start = constant(self.planes(unary))
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            self.core.reset(new CoreNeighbourField(
                model, zyx, flags, mean_colours, start, self.columns, False, granted))

    @property
    def history_size(self):
        return self.core.get().history_size()

    cdef cpp.Planes planes(self, array) except *:
        return as_planes(array, self.columns, self.cells)

    cdef vector[vector[float]] diagonals(self, mus, float[::1] history) except *:
        require(mus.shape == (self.terms, self.columns))
        require(history is None or history.shape[0] == self.history_size)
        return mus.tolist()

    def infer(self, unary, mus, logits, float[::1] history, int threads):
        cdef vector[vector[float]] costs = self.diagonals(mus, history)
        cdef cpp.ConstPlanes start = constant(self.planes(unary))
        cdef cpp.Planes last = self.planes(logits)
        cdef float* past = NULL
        if history is not None:
            past = &history[0]
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            self.core.get().infer(start, costs, last, past, granted)

    def backward(self, mus, float[::1] history not None, gradient, double[:, ::1] for_mus,
                 int threads):
        cdef vector[vector[float]] costs = self.diagonals(mus, history)
        cdef cpp.Planes carried = self.planes(gradient)
        require(for_mus.shape[0] == self.terms and for_mus.shape[1] == self.columns)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            self.core.get().backward(costs, &history[0], carried, &for_mus[0, 0], granted)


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


def energies(Tiling tiling, Resampling pick, Resampling shrink, widths,
             const float[:, :, ::1] images, const float[:, :, ::1] masks,
             const float[:, :, ::1] values, float[:, :, ::1] gradients, double[::1] sums,
             int threads):
    cdef EnergyRequest request
    request.pick, request.shrink, request.widths = pick.core.get(), shrink.core.get(), widths
    request.count, request.channels, request.labels = len(sums), images.shape[1], values.shape[1]
    require(request.pick.outputs() == request.shrink.outputs() == tiling.size)
    require(request.pick.inputs() == request.shrink.inputs() == images.shape[2] == values.shape[2])
    require(len(images) == len(values) == request.count and 0 < request.channels < len(widths))
    request.images, request.values, request.sums = &images[0, 0, 0], &values[0, 0, 0], &sums[0]
    request.masks = NULL
    request.gradients = NULL
    if masks is not None:
        require(masks.size == request.count * values.shape[2])
        request.masks = &masks[0, 0, 0]
    if gradients is not None:
        require(gradients.size == tiling.size * request.count * request.labels)
        request.gradients = &gradients[0, 0, 0]
    cdef cpp.Runtime granted = runtime(threads)
    with nogil:
        find_energies(dereference(tiling.core), request, granted)


def raise_labels(float[:, ::1] logits, const uint16_t[::1] labels, int threads):
    require(logits.shape[1] == labels.shape[0])
    cdef cpp.Planes planes
    planes.data, planes.stride = &logits[0, 0], logits.shape[1]
    cdef cpp.Runtime granted = runtime(threads)
    with nogil:
        core_raise_labels(planes, logits.shape[0], &labels[0], labels.shape[0], granted)
