# The binding of mean field on cells. It follows binding.pxi, whose helpers it uses.

from pydcrf._engine.native.densecrf_core cimport raise_in_python


cdef extern from "outlines.hpp" namespace "dcrf" nogil:
    cdef cppclass Box:
        cpp.Shape begin, end
    cdef cppclass Channels:
        const void* values
        bint are_bytes
        int count
        Py_ssize_t channel_stride, point_stride
    cdef cppclass CoreCellImage "dcrf::CellImage":
        cpp.Shape shape, steps
        Channels channels
        const uint8_t* mask
        const float* matrix
        int feature_count
    void pool_cells(const CoreCellImage&, float*, uint8_t*, cpp.Runtime) except +raise_in_python

    cdef cppclass ScoreArray:
        ScoreArray(const float*, cpp.Shape, cpp.ScoreKind, const cpp.SamplePositions&) except +
        void find_winners(
            const vector[float]&, const uint8_t*, uint16_t*, cpp.Runtime) except +raise_in_python
    cdef cppclass CorePrediction "dcrf::Prediction":
        cpp.Shape shape
        const uint16_t* winners
        const uint8_t* mask
        vector[float] bias
        const ScoreArray* scores
        float margin, guessed_margin
        const uint8_t* guessed
    vector[Box] find_territories(const CorePrediction&) except +raise_in_python

    const int kRungs
    int rung_offset(int)
    cdef cppclass Contrasts "std::array<double, dcrf::kRungs>":
        double& operator[](size_t)
    cdef cppclass Outlines:
        size_t crossings
        vector[size_t] points
        vector[float] slopes, heights
        Contrasts contrasts
        double short_change, long_change, speckle
    Outlines trace_outlines(
        const CorePrediction&, const Channels&, cpp.Shape, size_t, cpp.Runtime
    ) except +raise_in_python


cdef extern from "differences.hpp" namespace "dcrf" nogil:
    cdef cppclass Differences:
        vector[float] of_cells, of_points
        size_t tried, noisy
    Differences sample_differences(
        const CoreCellImage&, cpp.Shape, const size_t*, size_t) except +raise_in_python


cdef extern from "way_back.hpp" namespace "dcrf" nogil:
    cdef cppclass Radii:
        float& operator[](size_t)
    cdef cppclass Latitude:
        float gain, bar, ease
        Radii spread, apart, slack
    cdef cppclass Cells:
        size_t size
    cdef cppclass CoreCellScores "dcrf::CellScores":
        CoreCellScores(const CorePrediction&, cpp.Shape, const Latitude&) except +raise_in_python
        void fill(cpp.Planes, uint8_t*, cpp.Runtime) except +raise_in_python
        int columns()
        const vector[int]& first_labels()
        Cells cells
    cdef cppclass WayBack:
        const float* features
        const float* tolerances
        Radii widths
        const uint8_t* open
        cpp.ConstPlanes unary
        cpp.Planes logits, marginals
        uint16_t* labels
    void return_to_points(
        const CoreCellImage&, const CoreCellScores&, const WayBack&, cpp.Runtime
    ) except +raise_in_python


RUNG_OFFSETS = tuple([rung_offset(rung) for rung in range(kRungs)])


cdef Radii as_radii(zyx) except *:
    cdef Radii radii
    radii[0], radii[1], radii[2] = zyx
    return radii


cdef const uint8_t* flags_of(const uint8_t[::1] flags, Py_ssize_t points) except? NULL:
    if flags is None:
        return NULL
    require(flags.shape[0] == points)
    return &flags[0]


cdef Channels as_channels(array, Py_ssize_t points) except *:
    cdef Channels channels
    cdef const uint8_t[:, :] bytes_view
    cdef const float[:, :] floats_view
    require(array.shape[0] > 0 and array.shape[1] == points)
    channels.count, channels.are_bytes = array.shape[0], array.itemsize == 1
    channels.channel_stride = array.strides[0] // array.itemsize
    channels.point_stride = array.strides[1] // array.itemsize
    if channels.are_bytes:
        bytes_view = array
        channels.values = &bytes_view[0, 0]
    else:
        floats_view = array
        channels.values = &floats_view[0, 0]
    return channels


cdef cpp.Planes as_planes(float[:, ::1] array, Py_ssize_t rows, Py_ssize_t points) except *:
    cdef cpp.Planes planes
    planes.data = NULL
    planes.stride = points
    if array is not None:
        require(array.shape[0] == rows and array.shape[1] == points)
        planes.data = &array[0, 0]
    return planes


cdef bytes as_bytes(const vector[float]& values):
    return (<char*>values.data())[:values.size() * sizeof(float)]


def differences(shape, steps, channels, mask, axes, const Py_ssize_t[::1] points):
    cdef CoreCellImage image
    cdef Py_ssize_t size = shape[0] * shape[1] * shape[2]
    require(min(shape) > 0 and min(steps) > 0)
    image.shape, image.steps = as_shape(shape), as_shape(steps)
    image.channels, image.mask = as_channels(channels, size), flags_of(mask, size)
    cdef cpp.Shape along = as_shape(axes)
    cdef Differences found
    with nogil:
        found = sample_differences(image, along, <const size_t*>&points[0], points.shape[0])
    return as_bytes(found.of_cells), as_bytes(found.of_points), found.tried, found.noisy


cdef class CellImage:
    cdef CoreCellImage core
    cdef object borrowed
    cdef tuple layout
    cdef Py_ssize_t points, cells

    def __init__(self, shape, steps, channels, mask, const float[:, ::1] matrix):
        self.borrowed, self.layout = (channels, mask, matrix), (*shape, *steps)
        self.points, self.cells = 1, 1
        for size, step in zip(shape, steps):
            require(size > 0 and step > 0)
            self.points *= size
            self.cells *= (size - 1) // step + 1
        require(len(channels) == matrix.shape[1] and matrix.shape[0] > 0)
        self.core.shape, self.core.steps = as_shape(shape), as_shape(steps)
        self.core.channels = as_channels(channels, self.points)
        self.core.mask = flags_of(mask, self.points)
        self.core.matrix, self.core.feature_count = &matrix[0, 0], matrix.shape[0]

    def pool(self, features, uint8_t[::1] occupied, int threads):
        cdef cpp.Planes means = as_planes(features, self.core.feature_count, self.cells)
        require(occupied.shape[0] == self.cells)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            pool_cells(self.core, means.data, &occupied[0], granted)


cdef class Prediction:
    cdef CorePrediction core
    cdef unique_ptr[ScoreArray] scores
    cdef list borrowed
    cdef tuple shape
    cdef uint16_t[::1] winners

    def __init__(self, shape, uint16_t[::1] winners, mask, bias):
        require(min(shape) > 0 and winners.shape[0] == shape[0] * shape[1] * shape[2])
        self.shape, self.winners, self.borrowed = tuple(shape), winners, [mask]
        self.core.shape, self.core.winners, self.core.bias = as_shape(shape), &winners[0], bias
        self.core.mask = flags_of(mask, winners.shape[0])

    def set_margins(self, float margin, float guessed_margin, guessed):
        self.borrowed.append(guessed)
        self.core.margin, self.core.guessed_margin = margin, guessed_margin
        self.core.guessed = flags_of(guessed, self.winners.shape[0])

    def set_scores(self, const float[:, :, :, ::1] values, kind, positions):
        shape = values.shape[1], values.shape[2], values.shape[3]
        require(min(shape) > 0 and <size_t>values.shape[0] == self.core.bias.size())
        require(tuple(map(len, positions)) == self.shape)
        self.borrowed.append(values)
        self.scores.reset(new ScoreArray(
            &values[0, 0, 0, 0], as_shape(shape), as_kind(kind), as_positions(positions)))
        self.core.scores = self.scores.get()

    def find_winners(self, int threads):
        require(self.core.scores != NULL)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            self.core.scores.find_winners(self.core.bias, self.core.mask, &self.winners[0], granted)

    def territories(self):
        cdef vector[Box] boxes
        with nogil:
            boxes = find_territories(self.core)
        return [
            ((b.begin[0], b.begin[1], b.begin[2]), (b.end[0], b.end[1], b.end[2]))
            for b in boxes if b.end[0]
        ]

    def trace(self, image, axes, size_t most, int threads):
        cdef Channels channels = as_channels(image, self.winners.shape[0])
        cdef cpp.Shape traced = as_shape(axes)
        cdef cpp.Runtime granted = runtime(threads)
        cdef Outlines found
        with nogil:
            found = trace_outlines(self.core, channels, traced, most, granted)
        contrasts = [found.contrasts[rung] for rung in range(kRungs)]
        return (
            found.crossings,
            (<char*>found.points.data())[:found.points.size() * sizeof(size_t)],
            as_bytes(found.slopes),
            as_bytes(found.heights),
            contrasts,
            found.long_change / found.short_change if found.short_change else 1,
            found.speckle,
        )


cdef class CellScores:
    cdef unique_ptr[CoreCellScores] core
    cdef Prediction prediction
    cdef tuple layout

    def __init__(self, Prediction prediction, steps, float gain, spread, float bar, apart, slack,
                 float ease):
        cdef Latitude latitude
        cdef cpp.Shape zyx = as_shape(steps)
        require(min(steps) > 0)
        self.prediction, self.layout = prediction, (*prediction.shape, *steps)
        latitude.gain, latitude.bar, latitude.ease = gain, bar, ease
        latitude.spread, latitude.apart = as_radii(spread), as_radii(apart)
        latitude.slack = as_radii(slack)
        with nogil:
            self.core.reset(new CoreCellScores(prediction.core, zyx, latitude))

    @property
    def first_labels(self):
        return self.core.get().first_labels()

    cdef cpp.Planes planes(self, array) except *:
        return as_planes(array, self.core.get().columns(), self.core.get().cells.size)

    def fill(self, unary, uint8_t[::1] is_open, int threads):
        cdef cpp.Planes logits = self.planes(unary)
        require(<size_t>is_open.shape[0] == logits.stride)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            self.core.get().fill(logits, &is_open[0], granted)

    def return_to_points(self, CellImage image, features, const float[::1] tolerances, widths,
                         is_open, unary, logits, uint16_t[::1] labels, marginals, int threads):
        cdef WayBack request
        require(image.layout == self.layout and labels.shape[0] == image.points)
        require(tolerances.shape[0] == image.core.feature_count)
        request.features = as_planes(features, image.core.feature_count, image.cells).data
        request.tolerances, request.widths = &tolerances[0], as_radii(widths)
        request.open, request.logits = flags_of(is_open, image.cells), self.planes(logits)
        request.unary.data, request.unary.stride = self.planes(unary).data, image.cells
        request.labels = &labels[0]
        request.marginals = as_planes(marginals, self.prediction.core.bias.size(), image.points)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            return_to_points(image.core, dereference(self.core), request, granted)
