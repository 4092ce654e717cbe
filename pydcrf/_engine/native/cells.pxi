# The binding of mean field on cells. It follows binding.pxi, whose helpers it uses.

from pydcrf._engine.native.densecrf_core cimport raise_in_python


cdef extern from "turns.hpp" namespace "dcrf" nogil:
    void end_turn()
    void await_turn()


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
    void pool_cells(
        const CoreCellImage&, const uint8_t*, float*, cpp.Runtime) except +raise_in_python
    void find_occupied(const CoreCellImage&, uint8_t*)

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
        size_t points()
    vector[Box] find_territories(const CorePrediction&) except +raise_in_python

    const int kRungs
    int rung_offset(int)
    cdef cppclass Contrasts "std::array<double, dcrf::kRungs>":
        double& operator[](size_t)
    cdef cppclass Outlines:
        size_t crossings
        vector[size_t] points
        double slope, height, sloping
        Contrasts contrasts
        double short_change, long_change, speckle, nesting
    Outlines trace_outlines(
        const CorePrediction&, const Channels&, cpp.Shape, size_t, cpp.Runtime
    ) except +raise_in_python


cdef extern from "balance.hpp" namespace "dcrf" nogil:
    const double kUsualDifference
    const int kMostComponents
    cdef cppclass CoreBalance "dcrf::Balance":
        CoreBalance(int) except +raise_in_python
        void sample(const CoreCellImage&, cpp.Shape, const size_t*, size_t) except +raise_in_python
        bint find_covariance(double*) except +raise_in_python
        int find_matrix(const double*, const double*, double, float*) except +raise_in_python


cdef extern from "cell_field.hpp" namespace "dcrf" nogil:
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
    cdef cppclass CellTerm:
        Radii widths
        bint has_colour
        vector[float] mu
    cdef cppclass CellModel:
        vector[CellTerm] terms
        vector[float] colour_widths
        int iterations, neighbours
    cdef cppclass CoreNeighbourField "dcrf::NeighbourField":
        CoreNeighbourField(
            const CellModel&, cpp.Shape, const uint8_t*, cpp.ConstPlanes, cpp.ConstPlanes, int,
            bint, cpp.Runtime) except +raise_in_python
        void infer(
            cpp.ConstPlanes, const vector[vector[float]]&, cpp.Planes, float*, cpp.Runtime
        ) except +raise_in_python
        size_t history_size()
        void backward(
            const vector[vector[float]]&, const float*, cpp.Planes, double*, cpp.Runtime
        ) except +raise_in_python
    cdef cppclass CellRequest:
        Latitude latitude
        CellModel model
        int axes
        cpp.Shape origin
        cpp.Normalization normalization
        vector[float] tolerances
        Radii smoothing
        uint16_t* labels
        cpp.Planes marginals
        float* confidence
    size_t solve_on_cells(
        const CoreCellImage&, const CorePrediction&, const CellRequest&, cpp.Runtime
    ) except +raise_in_python


RUNG_OFFSETS = tuple([rung_offset(rung) for rung in range(kRungs)])
USUAL_DIFFERENCE, MOST_COMPONENTS = kUsualDifference, kMostComponents


cdef Radii as_radii(lengths) except *:
    cdef Radii radii
    cdef int axis, lacking = 3 - len(lengths)
    for axis in range(3):
        radii[axis] = 0 if axis < lacking else lengths[axis - lacking]
    return radii


cdef cpp.Shape as_axes(axes, int rank) except *:
    cdef cpp.Shape is_chosen = as_shape((0, 0, 0))
    for axis in axes:
        require(0 <= axis < rank <= 3)
        is_chosen[3 - rank + axis] = 1
    return is_chosen


cdef Latitude as_latitude(given) except *:
    cdef Latitude latitude
    latitude.gain, spread, latitude.bar, apart, slack, latitude.ease = given
    latitude.spread, latitude.apart = as_radii(spread), as_radii(apart)
    latitude.slack = as_radii(slack)
    return latitude


cdef CellModel as_model(given, size_t labels) except *:
    cdef CellModel model
    model.iterations, model.neighbours = given.iterations, given.neighbours
    model.colour_widths = given.colour_widths
    model.terms.resize(len(given.terms))
    for i, (widths, has_colour, mu) in enumerate(given.terms):
        require(len(mu) in (1, labels, labels * labels))
        model.terms[i].widths, model.terms[i].has_colour = as_radii(widths), has_colour
        model.terms[i].mu = mu
    return model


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


cdef cpp.ConstPlanes constant(cpp.Planes planes) noexcept:
    cdef cpp.ConstPlanes same
    same.data, same.stride = planes.data, planes.stride
    return same


cdef class CellImage:
    cdef CoreCellImage core
    cdef object borrowed
    cdef tuple shape, steps
    cdef Py_ssize_t points, cells

    def __init__(self, tuple shape, tuple steps, channels, mask, const float[:, ::1] matrix):
        self.borrowed, self.shape, self.steps = (channels, mask, matrix), shape, steps
        self.points, self.cells = 1, 1
        require(len(shape) == len(steps))
        for size, step in zip(shape, steps):
            require(size > 0 and step > 0)
            self.points *= size
            self.cells *= (size - 1) // step + 1
        self.core.shape, self.core.steps = as_shape(shape), as_shape(steps)
        self.core.channels = as_channels(channels, self.points)
        self.core.mask = flags_of(mask, self.points)
        if matrix is not None:
            require(len(channels) == matrix.shape[1] and matrix.shape[0] > 0)
            self.core.matrix, self.core.feature_count = &matrix[0, 0], matrix.shape[0]

    def pool(self, features, int threads):
        cdef cpp.Planes means = as_planes(features, self.core.feature_count, self.cells)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            pool_cells(self.core, NULL, means.data, granted)

    def find_occupied(self, uint8_t[::1] occupied):
        require(occupied.shape[0] == self.cells)
        with nogil:
            find_occupied(self.core, &occupied[0])


cdef class Balance:
    cdef unique_ptr[CoreBalance] core
    cdef int channels

    def __init__(self, int channels):
        self.channels = channels
        self.core.reset(new CoreBalance(channels))

    def sample(self, CellImage image, axes, const Py_ssize_t[::1] points,
               double[:, ::1] covariance):
        cdef cpp.Shape along = as_axes(axes, len(image.shape))
        cdef bint is_last = covariance is not None, is_noisy
        require(image.core.channels.count == self.channels)
        require(not is_last or covariance.shape[0] == covariance.shape[1] == self.channels)
        with nogil:
            end_turn()
            self.core.get().sample(image.core, along, <const size_t*>&points[0], points.shape[0])
            is_noisy = is_last and self.core.get().find_covariance(&covariance[0, 0])
            await_turn()
        return is_noisy

    def find_matrix(self, const double[::1] variances, const double[:, ::1] axes, double edge_width,
                    float[:, ::1] matrix):
        require(variances.shape[0] == axes.shape[0] == axes.shape[1] == self.channels)
        require(matrix.shape[0] == kMostComponents and matrix.shape[1] == self.channels)
        return self.core.get().find_matrix(&variances[0], &axes[0, 0], edge_width, &matrix[0, 0])


cdef class Prediction:
    cdef CorePrediction core
    cdef unique_ptr[ScoreArray] scores
    cdef list borrowed
    cdef tuple shape
    cdef uint16_t[::1] winners

    def __init__(self, tuple shape, uint16_t[::1] winners, mask, bias):
        self.shape, self.winners, self.borrowed = shape, winners, [mask]
        self.core.shape, self.core.winners, self.core.bias = as_shape(shape), &winners[0], bias
        require(0 < <size_t>winners.shape[0] == self.core.points())
        self.core.mask = flags_of(mask, winners.shape[0])

    def set_margins(self, float margin, float guessed_margin, guessed):
        self.borrowed.append(guessed)
        self.core.margin, self.core.guessed_margin = margin, guessed_margin
        self.core.guessed = flags_of(guessed, self.winners.shape[0])

    def set_scores(self, const float[::1] values, tuple shape, kind, positions):
        cdef cpp.Shape grid = as_shape(shape)
        require(0 < <size_t>values.shape[0] == self.core.bias.size() * grid[0] * grid[1] * grid[2])
        require(self.shape == (shape if positions is None else tuple(map(len, positions))))
        self.borrowed.append(values)
        self.scores.reset(new ScoreArray(&values[0], grid, as_kind(kind), as_positions(positions)))
        self.core.scores = self.scores.get()

    def find_winners(self, int threads):
        require(self.core.scores != NULL)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            end_turn()
            self.core.scores.find_winners(self.core.bias, self.core.mask, &self.winners[0], granted)
            await_turn()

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
        cdef cpp.Shape traced = as_axes(axes, len(self.shape))
        cdef cpp.Runtime granted = runtime(threads)
        cdef Outlines found
        with nogil:
            end_turn()
            found = trace_outlines(self.core, channels, traced, most, granted)
            await_turn()
        contrasts = [found.contrasts[rung] for rung in range(kRungs)]
        return (
            found.crossings,
            (<char*>found.points.data())[:found.points.size() * sizeof(size_t)],
            found.slope,
            found.height,
            found.sloping,
            contrasts,
            found.long_change / found.short_change if found.short_change else 1,
            found.speckle,
            found.nesting,
        )

    def solve(self, CellImage image, latitude, model, uint16_t[::1] labels, marginals, confidence,
              int threads):
        cdef CellRequest request
        cdef size_t count = self.core.bias.size(), values
        require(image.shape == self.shape and labels.shape[0] == image.points)
        request.latitude, request.axes = as_latitude(latitude), len(self.shape)
        request.model, request.normalization = as_model(model, count), model.normalization
        request.origin, request.tolerances = as_shape(model.origin, 0), model.tolerances
        require(0 < len(model.colour_widths) == len(model.tolerances) == image.core.feature_count)
        request.smoothing, request.labels = as_radii(model.smoothing), &labels[0]
        request.marginals = as_planes(marginals, count, image.points)
        request.confidence = as_planes(confidence, 1, image.cells).data
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            end_turn()
            values = solve_on_cells(image.core, self.core, request, granted)
            await_turn()
        return values


cdef class CellScores:
    cdef unique_ptr[CoreCellScores] core
    cdef Prediction prediction
    cdef tuple steps

    def __init__(self, Prediction prediction, tuple steps, given):
        cdef Latitude latitude = as_latitude(given)
        cdef cpp.Shape zyx = as_shape(steps)
        require(min(steps) > 0)
        self.prediction, self.steps = prediction, steps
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
        require(image.shape == self.prediction.shape and image.steps == self.steps)
        require(labels.shape[0] == image.points)
        require(tolerances.shape[0] == image.core.feature_count)
        request.features = as_planes(features, image.core.feature_count, image.cells).data
        request.tolerances, request.widths = &tolerances[0], as_radii(widths)
        request.open, request.logits = flags_of(is_open, image.cells), self.planes(logits)
        request.unary = constant(self.planes(unary))
        request.labels = &labels[0]
        request.marginals = as_planes(marginals, self.prediction.core.bias.size(), image.points)
        cdef cpp.Runtime granted = runtime(threads)
        with nogil:
            return_to_points(image.core, dereference(self.core), request, granted)
