"""The lattice filter, against its NumPy twin, the all-pairs Gaussian and the adjoint identity."""

import numpy as np
import pytest
import reference

from pydcrf._engine import Grid, Kernel, NormalizationType, release_memory

# On both sides of every row width, and of one and two full packs.
LABEL_COUNTS = [1, 2, 3, 4, 5, 8, 9, 12, 13, 16, 17, 18, 21, 32, 33]


def scattered(dimensions, points, spread=2.0, seed=0):
    return np.random.default_rng(seed).normal(0, spread, (dimensions, points)).astype("f4")


def kernel_of(features, normalization=3, **options):
    grid = Grid((features.shape[1],))
    return Kernel(
        grid, channels=features, normalization=NormalizationType(normalization), **options
    )


def assert_filters_like_twin(kernel, features, normalization=3, rows=3):
    values = np.random.default_rng(1).random((rows, features.shape[1]))
    twin = reference.Filter(features, normalization)
    assert kernel.num_vertices == twin.num_vertices
    np.testing.assert_allclose(kernel.filter(values), twin(values), rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("rows", LABEL_COUNTS)
def test_any_number_of_rows(rows):
    features = scattered(3, 301)
    assert_filters_like_twin(kernel_of(features), features, rows=rows)


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4, 5, 6, 9, 16, 32, 40])
@pytest.mark.parametrize("points", [1, 65, 200])
def test_any_number_of_features(dimensions, points):
    features = scattered(dimensions, points, spread=3 / dimensions)
    assert_filters_like_twin(kernel_of(features), features)


@pytest.mark.parametrize("normalization", range(4))
def test_each_normalization_across_tiles(normalization):
    features = scattered(2, 9000, spread=6)
    assert_filters_like_twin(kernel_of(features, normalization), features, normalization)


def test_a_tile_with_more_vertices_than_an_index_can_number():
    features = np.tile(scattered(18, 3700, spread=4), 2)[:, :4096]
    kernel = kernel_of(features)
    assert kernel.num_vertices > 2**16
    assert_filters_like_twin(kernel, features)


@pytest.mark.parametrize(("dimensions", "spread"), [(5, 3), (5, 300), (8, 3000)])
def test_many_tiles_join_however_many_bits_their_keys_need(dimensions, spread):
    # Close pairs, in different tiles, of points that are far from all the others.
    features = np.tile(scattered(dimensions, 4500, spread), 2) + scattered(dimensions, 9000, 0.3, 1)
    assert_filters_like_twin(kernel_of(features), features)


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (67, 131), (9, 20, 37), (5000,)])
@pytest.mark.parametrize("width", [0.25, 0.75, 1, 3, 24, 30])
def test_grid_coordinates_come_last_axis_first(shape, width):
    kernel = Kernel(Grid(shape), axis_widths=[width] * len(shape))
    assert_filters_like_twin(kernel, reference.grid_features(shape, width))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", ["u1", "f4", "i2"])
def test_image_channels_are_read_in_place(channels, dtype):
    image = np.random.default_rng(0).integers(0, 40, (70, 90, channels)).astype(dtype)
    kernel = Kernel(
        Grid((70, 90)),
        axis_widths=[20, 20],
        channels=image.reshape(-1, channels).T,
        channel_widths=[7] * channels,
    )
    assert_filters_like_twin(kernel, reference.grid_features((70, 90), 20, image, 7))


def test_origin_shifts_the_coordinates():
    kernel = Kernel(Grid((20, 30)), axis_widths=[2, 2], origin=[101, 57])
    features = reference.grid_features((121, 87), 2).reshape(2, 121, 87)[:, 101:, 57:]
    assert_filters_like_twin(kernel, features.reshape(2, -1))


@pytest.mark.parametrize("origin", [(-70, -200), (10**6, -(10**6))])
def test_a_gaussian_over_an_image_equals_one_over_its_coordinates(origin):
    # The first is a mesh of patches, and the second a general lattice. Far from zero they round.
    shape, widths = (150, 140), np.float32([1.0, 5.0])
    mask = np.random.default_rng(0).random(shape) < 0.7
    coordinates = np.indices(shape).reshape(2, -1) + np.array(origin)[:, None]
    features = (coordinates.astype("f4") / widths[:, None])[::-1]
    grid = Grid(shape, mask)
    mesh = Kernel(grid, axis_widths=widths.tolist(), origin=origin)
    general = Kernel(grid, channels=features)
    assert mesh.num_vertices == general.num_vertices
    values = np.random.default_rng(1).random((5, mask.size))
    for transpose in False, True:
        results = (kernel.filter(values, transpose=transpose) for kernel in (mesh, general))
        np.testing.assert_allclose(*results, rtol=2e-5)


def test_grids_of_one_shape_share_their_gaussians_within_bounds():
    def lattice(shape, width=3, **options):
        return Kernel(Grid(shape), axis_widths=[width] * 2, **options)._native

    release_memory()
    first = lattice((40, 50))
    assert lattice((40, 50)) is first
    assert lattice((40, 50), origin=(0, 1)) is not first
    assert lattice((40, 50), normalization=NormalizationType.NORMALIZE_AFTER) is not first
    assert lattice((40, 50)) is not first  # Only two are kept.
    assert lattice((800, 800), 20) is not lattice((800, 800), 20)


def test_masked_points_take_no_part():
    rng = np.random.default_rng(0)
    mask = rng.random((80, 140)) < 0.6
    mask[:, :70] &= np.arange(80)[:, None] > 50
    inside, values = mask.ravel(), rng.random((2, mask.size))
    result = Kernel(Grid(mask.shape, mask), axis_widths=[3, 3]).filter(values)
    twin = reference.Filter(reference.grid_features(mask.shape, 3)[:, inside])
    np.testing.assert_allclose(result[:, inside], twin(values[:, inside]), rtol=2e-5)
    assert not result[:, ~inside].any()


@pytest.mark.parametrize("dimensions", [1, 3, 7])
def test_far_apart_values_never_merge(dimensions):
    # Multiples of 2^16 lattice units, which wrap onto each other in 16-bit coordinates.
    rng = np.random.default_rng(0)
    features = (rng.integers(0, 8, (dimensions, 400)) * 65535 / 0.5).astype("f4")
    features += rng.random(features.shape, "f4")
    kernel = kernel_of(features)
    assert kernel.num_vertices == reference.Filter(features).num_vertices
    same_place = np.all(np.abs(features - features[:, :1]) < 2, axis=0)
    spread = kernel.filter(same_place[None])[0]
    assert spread[same_place].all()
    assert not spread[~same_place].any()


@pytest.mark.parametrize("dimensions", [1, 2, 3, 5])
def test_approximates_the_all_pairs_gaussian(dimensions):
    features = scattered(dimensions, 600, spread=1)
    values = np.sin(features[:1])
    gaussian = np.exp(-0.5 * ((features[:, :, None] - features[:, None]) ** 2).sum(axis=0))
    exact = values @ gaussian / gaussian.sum(axis=0)
    error = np.abs(kernel_of(features, reference.AFTER).filter(values) - exact).mean()
    assert error < 0.05
    assert error < np.abs(values - exact).mean() / 4


@pytest.mark.parametrize("normalization", range(4))
@pytest.mark.parametrize("rows", [1, 5, 21])
def test_transpose_is_the_adjoint(normalization, rows):
    kernel = kernel_of(scattered(4, 5000, spread=3), normalization)
    left, right = np.random.default_rng(2).normal(size=(2, rows, 5000))
    forward = np.vdot(left, kernel.filter(right))
    scale = np.linalg.norm(kernel.filter(right))
    assert abs(forward - np.vdot(kernel.filter(left, transpose=True), right)) < 1e-5 * scale
    assert abs(forward - np.vdot(kernel.filter(left), right)) > 1e-4 * scale


@pytest.mark.parametrize("normalization", range(4))
@pytest.mark.parametrize("dimensions", [1, 3])
def test_feature_gradient_matches_finite_differences(normalization, dimensions):
    rng = np.random.default_rng(3)
    features = scattered(dimensions, 70, spread=1)
    left, right = rng.normal(size=(2, 18, 70))
    gradient = kernel_of(features, normalization).feature_gradient(left, right)

    def loss(moved):
        return np.vdot(left, reference.Filter(moved, normalization)(right))

    checked = 0
    for feature, point in zip(rng.integers(0, dimensions, 12), range(58, 70), strict=True):
        step = np.zeros_like(features)
        step[feature, point] = 2**-9
        lower, upper = features - step, features + step
        if np.array_equal(reference.locate(lower)[0], reference.locate(upper)[0]):
            slope = (loss(upper) - loss(lower)) / 2**-8
            assert abs(gradient[feature, point] - slope) < 1e-3 * np.abs(gradient).max()
            checked += 1
    assert checked >= 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": np.array([[0, np.nan, 1]])}, r"nan at index \(0, 1\)"),
        ({"channels": np.array([[0, 1, -np.inf]])}, r"-inf at index \(0, 2\)"),
        ({"channels": np.array([[0, 1, 1e300]])}, "1,048,576 widths"),
        ({"axis_widths": [1e-9]}, "1,048,576 widths"),
        ({"channels": np.zeros((256, 3))}, "1 to 255"),
        ({}, "1 to 255"),
    ],
)
def test_bad_features_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Kernel(Grid((3,)), **options)


@pytest.mark.parametrize("dimensions", [12, 20, 32])
def test_weights_are_never_negative_even_at_the_limit(dimensions):
    features = 2**20 - np.random.default_rng(0).uniform(0, 1000, (dimensions, 300))
    features = features.astype("f4")
    assert reference.locate(features)[1].min() < -1e-3
    ones = np.ones((1, 300))
    expected = reference.Filter(features, reference.NONE)(ones)
    np.testing.assert_allclose(kernel_of(features, reference.NONE).filter(ones), expected, 1e-4)
