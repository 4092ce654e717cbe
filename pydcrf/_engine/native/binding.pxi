# Passes views to the core and releases the GIL. `pydcrf._engine` is the only caller: it checks
# values and allocates results. The shapes of the arrays that it only passes on are checked here.

import threading

from cython.operator cimport dereference
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libcpp.memory cimport unique_ptr
from libcpp.utility cimport move
from libcpp.vector cimport vector

cimport pydcrf._engine.native.densecrf_core as cpp


cdef cpp.Runtime runtime(int threads) except *:
    cdef cpp.Runtime granted
    granted.threads = threads
    granted.interrupted = NULL
    # Only the main thread handles signals, and a daemon that asks for the GIL at exit is killed.
    if threading.get_ident() == threading.main_thread().ident:
        granted.interrupted = cpp.python_interrupted
    return granted


cdef cpp.Shape as_shape(along, int filler=1) except *:
    """One value for each of up to three axes, extended in front to (z, y, x)."""
    cdef cpp.Shape shape
    cdef int axis, lacking = 3 - len(along)
    for axis in range(3):
        shape[axis] = filler if axis < lacking else along[axis - lacking]
    return shape


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("an array's shape does not fit the model's points and labels")
    return 0


def cpu_quota():
    return cpp.cpu_quota()


def release_idle_memory():
    with nogil:
        cpp.release_idle_memory()


cdef class Tiling:
    cdef unique_ptr[cpp.Tiling] core
    cdef Py_ssize_t size
    cdef tuple shape

    def __init__(self, shape, const uint8_t[::1] mask):
        cdef cpp.Shape zyx = as_shape(shape)
        self.shape = tuple(shape)
        self.size = shape[0] * shape[1] * shape[2]
        require(min(shape) > 0 and (mask is None or mask.shape[0] == self.size))
        cdef const uint8_t* points = NULL
        if mask is not None:
            points = &mask[0]
        with nogil:
            self.core.reset(new cpp.Tiling(zyx, points))

    cdef cpp.ConstPlanes reading(self, const float[:, ::1] array, Py_ssize_t rows) except *:
        cdef cpp.ConstPlanes planes
        planes.data = NULL
        planes.stride = self.size
        if array is not None:
            require(array.shape[0] == rows and array.shape[1] == self.size)
            planes.data = &array[0, 0]
        return planes

    cdef cpp.Planes writing(self, float[:, ::1] array, Py_ssize_t rows) except *:
        cdef cpp.Planes planes
        planes.data = <float*>self.reading(array, rows).data
        planes.stride = self.size
        return planes


cdef class Lattice:
    cdef unique_ptr[cpp.Lattice] core
    cdef Tiling tiling
    cdef object channels  # The core borrows it.
    cdef int dimensions

    def __init__(self, Tiling tiling, int axes, origin, channels, widths, int normalization,
                 int threads):
        cdef cpp.Features features
        cdef const uint8_t[:, :] bytes_view
        cdef const float[:, :] floats_view
        self.tiling, self.channels, self.dimensions = tiling, channels, len(widths)
        require(channels.shape == (len(widths) - axes, tiling.size))
        features.axes, features.origin = axes, as_shape(origin, 0)
        features.widths = widths
        features.channels_are_bytes = channels.itemsize == 1
        features.channel_stride = channels.strides[0] // channels.itemsize
        features.point_stride = channels.strides[1] // channels.itemsize
        if features.channels_are_bytes:
            bytes_view = channels
            features.channels = &bytes_view[0, 0]
        else:
            floats_view = channels
            features.channels = &floats_view[0, 0]
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            self.core.reset(new cpp.Lattice(
                dereference(tiling.core), features, <cpp.Normalization>normalization,
                granted))

    @property
    def num_vertices(self):
        return self.core.get().vertices

    def filter(self, const float[:, ::1] values, bint transpose, float[:, ::1] result, int threads):
        cdef int rows = values.shape[0]
        cdef cpp.ConstPlanes source = self.tiling.reading(values, rows)
        cdef cpp.Planes target = self.tiling.writing(result, rows)
        cdef cpp.Direction direction = (
            cpp.Direction.kTransposed if transpose else cpp.Direction.kForward)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            cpp.filter(dereference(self.core), source, rows, direction, target, granted)

    def feature_gradient(self, const float[:, ::1] left, const float[:, ::1] right,
                         float[:, ::1] result, int threads):
        cdef int rows = left.shape[0]
        cdef cpp.ConstPlanes sliced = self.tiling.reading(left, rows)
        cdef cpp.ConstPlanes splatted = self.tiling.reading(right, rows)
        cdef cpp.Planes target = self.tiling.writing(result, self.dimensions)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            cpp.feature_gradient(
                dereference(self.core), sliced, splatted, rows, target, granted)


cdef class Scores:
    cdef unique_ptr[cpp.Scores] core
    cdef Tiling tiling
    cdef object borrowed


cdef Scores survey(Tiling tiling, int labels, unique_ptr[cpp.ScoreSource]& source, bint copy,
                   object array, int threads):
    cdef Scores scores = Scores()
    require(labels > 0)
    scores.tiling, scores.borrowed = tiling, None if copy else array
    cdef cpp.Runtime granted = runtime(threads)
    with nogil:
        scores.core.reset(new cpp.Scores(
            dereference(tiling.core), labels, move(source), copy, granted))
    return scores


cdef cpp.ScoreKind as_kind(kind) except *:
    return <cpp.ScoreKind><int>("logits", "probs", "energy").index(kind)


cdef cpp.SamplePositions as_positions(positions) except *:
    cdef cpp.SamplePositions samples
    cdef const double[::1] places
    if positions is not None:
        require(len(positions) <= 3)
        for axis in range(3 - len(positions)):
            samples[axis].push_back(0)
        for axis, places in enumerate(positions, 3 - len(positions)):
            samples[axis].assign(&places[0], &places[0] + places.shape[0])
    return samples


def array_scores(Tiling tiling, const float[:, :, :, ::1] values, kind, positions, bint copy,
                 int threads):
    shape = values.shape[1], values.shape[2], values.shape[3]
    covered = shape if positions is None else [len(axis) for axis in positions]
    require(min(shape) > 0 and covered[0] * covered[1] * covered[2] == tiling.size)
    cdef unique_ptr[cpp.ScoreSource] source = cpp.array_source(
        &values[0, 0, 0, 0], as_shape(shape), as_kind(kind), as_positions(positions))
    return survey(tiling, values.shape[0], source, copy, values.base, threads)


def label_scores(Tiling tiling, const int32_t[:, :, ::1] rows, int labels, double confidence,
                 int threads):
    shape = rows.shape[0], rows.shape[1], rows.shape[2]
    require(shape == tiling.shape)
    cdef unique_ptr[cpp.ScoreSource] source = cpp.label_source(
        &rows[0, 0, 0], as_shape(shape), labels, confidence)
    return survey(tiling, labels, source, False, rows.base, threads)


cdef vector[cpp.Term] as_terms(Tiling tiling, terms) except *:
    cdef vector[cpp.Term] converted = vector[cpp.Term](len(terms))
    cdef Lattice lattice
    for i, (lattice, mu) in enumerate(terms):
        require(lattice.tiling is tiling)
        converted[i].lattice = lattice.core.get()
        converted[i].mu = mu.tolist()
    return converted


def infer(Scores scores, terms, int iterations, const float[:, ::1] start, float tolerance,
          float[:, ::1] marginals, float[:, ::1] logits, uint16_t[::1] labels,
          float[::1] confidence, float[:, ::1] history, int threads):
    cdef Tiling tiling = scores.tiling
    cdef vector[cpp.Term] pairwise = as_terms(tiling, terms)
    cdef Py_ssize_t rows = scores.core.get().labels()
    cdef cpp.InferenceRequest request
    cdef cpp.Work work
    require(iterations >= 0)
    request.iterations, request.tolerance = iterations, tolerance
    request.start = tiling.reading(start, rows)
    request.marginals = tiling.writing(marginals, rows)
    request.logits = tiling.writing(logits, rows)
    request.history = tiling.writing(history, rows * iterations)
    if labels is not None:
        request.labels = &labels[0]
    if confidence is not None:
        request.confidence = &confidence[0]
    cdef cpp.Runtime granted = runtime(threads)
    with nogil:
        work = cpp.infer(dereference(scores.core), pairwise, request, granted)
    return work.points, work.values


def backward(Tiling tiling, terms, const float[:, ::1] history, const float[:, ::1] grad_logits,
             float[:, ::1] grad_scores, double[:, :, ::1] grad_mu, float[:, ::1] grad_steps,
             int threads):
    cdef vector[cpp.Term] pairwise = as_terms(tiling, terms)
    cdef Py_ssize_t rows = grad_logits.shape[0]
    cdef cpp.BackwardRequest request
    request.labels, request.iterations = rows, history.shape[0] // rows
    request.history = tiling.reading(history, rows * request.iterations)
    request.logits_gradient = tiling.reading(grad_logits, rows)
    request.scores_gradient = tiling.writing(grad_scores, rows)
    request.step_gradients = tiling.writing(grad_steps, history.shape[0])
    request.mu_gradients = &grad_mu[0, 0, 0]
    cdef cpp.Runtime granted = runtime(threads)
    with nogil:
        cpp.backward(dereference(tiling.core), pairwise, request, granted)
