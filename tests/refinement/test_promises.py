"""What the default promises, on seeded scenes in 2-D and 3-D and through every entry."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage
from scipy.special import softmax
from synthetic import make_scene, one_hot

import pydcrf

STRIDE = 6


class Scene:
    """Blobs, and coarse logits whose edges lie three points off."""

    def __init__(self, shape, seed):
        self.image, self.truth, _ = make_scene(shape, 4, seed=seed, blob=10)
        moved = ndimage.shift(self.truth, (0,) * (len(shape) - 2) + (3, 3), order=0, mode="nearest")
        blurred = ndimage.gaussian_filter(one_hot(moved, 4), (0, *[3] * len(shape)))
        coarse = 6 * blurred[:, *[slice(STRIDE // 2, None, STRIDE)] * len(shape)]
        self.rng = np.random.default_rng(seed)
        self.logits = np.float32(coarse + self.rng.normal(0, 0.3, coarse.shape))
        self.given = {"image": self.image, "spacing": (1,) * len(shape)}
        self.labels = self.refine(logits=self.logits, strength=0)

    def refine(self, **arguments):
        return pydcrf.refine(**self.given | arguments)

    def upsampled(self):
        zoom = (1, *[STRIDE] * self.truth.ndim)
        return ndimage.zoom(self.logits, zoom, order=1, mode="nearest", grid_mode=True)

    def errors(self, labels):
        return np.mean(labels != self.truth)


@pytest.fixture(
    scope="module",
    params=[((132, 156), 0), ((132, 156), 1), ((96, 192), 2), ((30, 48, 54), 3)],
    ids=str,
)
def scene(request):
    return Scene(*request.param)


def in_blocks(image, **arguments):
    pytest.importorskip("dask.array", reason="needs the dask extra")
    return pydcrf.refine_tiled(
        image, tile=(np.array(image.shape[:-1]) // 2 + 1), **arguments
    ).compute()


def as_tensors(image, **arguments):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    for name in {"logits", "labels"} & arguments.keys():
        arguments[name] = torch.tensor(arguments[name])[None]
    return pydcrf.torch.refine(torch.tensor(image).movedim(-1, 0)[None], **arguments)[0].numpy()


def in_a_batch(strength=None, **sample):
    return next(pydcrf.refine_many([sample], strength=strength))


def by_a_refiner(image, spacing, **arguments):
    return pydcrf.Refiner(image, spacing=spacing).refine(**arguments)


ENTRIES = [pydcrf.refine, by_a_refiner, in_a_batch, in_blocks, as_tensors]


@pytest.mark.parametrize("kind", ["logits", "labels"])
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_entry_mends_the_edges_alike(scene, entry, kind):
    given = scene.given | {kind: getattr(scene, kind)}
    found = entry(**given)
    assert scene.errors(found) < 0.4 * scene.errors(scene.labels)
    assert np.mean(found != pydcrf.refine(**given)) < 0.001
    assert_array_equal(entry(**given, strength=0), scene.labels)
    assert np.any(entry(**given, strength=0.3) != found)


@pytest.mark.parametrize("strength", [1, 3])
@pytest.mark.parametrize("entry", ENTRIES)
def test_no_label_appears_that_wins_nowhere(scene, entry, strength):
    logits, label = scene.upsampled(), np.bincount(scene.truth.ravel()).argmax()
    logits[label] = np.minimum(logits[label], np.delete(logits, label, 0).max(0) - 0.01)
    assert label not in entry(**scene.given, logits=logits, strength=strength)


def test_a_map_below_one_half_holds_nothing(scene):
    faint = 0.49 * softmax(scene.logits, 0)
    assert not pydcrf.refine_masks(**scene.given, probs=faint, strength=3).any()


@pytest.mark.parametrize("entry", ENTRIES)
def test_what_is_impossible_stays_so(scene, entry):
    logits = scene.upsampled()
    is_barred = (scene.rng.random(logits.shape) < 0.1) & (logits < logits.max(0))
    found = entry(**scene.given, logits=np.where(is_barred, -np.inf, logits), strength=2)
    assert not np.take_along_axis(is_barred, found[None].astype(int), 0).any()
    assert scene.errors(found) < scene.errors(scene.labels)


@pytest.mark.parametrize("entry", ENTRIES)
def test_labels_with_full_confidence_stay(scene, entry):
    labels = np.where(scene.rng.random(scene.truth.shape) < 0.01, 4, scene.labels)
    assert_array_equal(entry(**scene.given, labels=labels, confidence=1, strength=3), labels)


@pytest.mark.parametrize("factor", [1e-20, 0.03, 30, 1e20])
def test_the_scale_of_the_logits_does_not_matter(scene, factor):
    found = scene.refine(logits=factor * scene.logits)
    assert np.mean(found != scene.refine(logits=scene.logits)) < 0.0005


def test_the_order_of_the_classes_does_not_matter(scene):
    order = np.array([2, 0, 3, 1])
    found = order[scene.refine(logits=scene.logits[order])]
    assert np.mean(found != scene.refine(logits=scene.logits)) < 0.0001
    found = scene.refine(labels=order[scene.labels])
    assert np.mean(found != order[scene.refine(labels=scene.labels)]) < 0.0001


def test_each_mask_of_a_stack_is_refined_as_it_would_be_alone(scene):
    maps = np.stack(
        [scene.upsampled()[0] - 3, 40.0 * (scene.labels == 1) - 20, 0 * scene.truth - 1.0]
    )
    alone = [scene.refine(logits=each) for each in maps]
    assert_array_equal(pydcrf.refine_masks(**scene.given, logits=maps), alone)
    assert_array_equal(pydcrf.refine_masks(**scene.given, logits=maps[::-1]), alone[::-1])


@pytest.mark.parametrize("kind", ["logits", "labels"])
@pytest.mark.parametrize("order", [0, 1], ids=["in blocks", "smoothly"])
def test_the_resolution_of_the_image_does_not_matter(scene, kind, order):
    zoom, rank = {2: 5, 3: 3}[scene.truth.ndim], scene.truth.ndim
    enlarge = lambda array, order: ndimage.zoom(  # noqa: E731
        array,
        [zoom] * rank + [1] * (array.ndim - rank),
        order=order,
        mode="nearest",
        grid_mode=True,
    )
    given = scene.logits if kind == "logits" else enlarge(scene.labels, 0)
    found = scene.refine(image=enlarge(scene.image, order), **{kind: given})
    before = scene.errors(scene.labels)
    gain = before - scene.errors(found[(slice(zoom // 2, None, zoom),) * rank])
    assert gain > 0.9 * (before - scene.errors(scene.refine(**{kind: getattr(scene, kind)})))


def test_scores_that_were_upsampled_give_the_same(scene):
    assert (
        np.mean(scene.refine(logits=scene.upsampled()) != scene.refine(logits=scene.logits)) < 0.002
    )


def test_hard_labels_give_the_same_as_planes_of_0_and_1(scene):
    found = scene.refine(probs=one_hot(scene.labels, 4))
    assert np.mean(found != scene.refine(labels=scene.labels)) < 0.005


def test_a_speck_that_barely_wins_barely_matters(scene):
    logits = np.concatenate([scene.upsampled(), scene.upsampled().max(0, keepdims=True) - 0.2])
    without = scene.refine(logits=logits, cell_size=2)
    logits[(4, *np.array(scene.truth.shape) // 2)] += 0.201
    assert np.mean(scene.refine(logits=logits, cell_size=2) != without) < 0.002


def test_the_next_size_of_cells_changes_little(scene):
    small, large = (scene.refine(logits=scene.logits, cell_size=size) for size in (1, 2))
    assert np.mean(small != large) < 0.1 * np.mean(small != scene.labels)


def test_no_share_of_unknown_points_makes_a_jump(scene):
    depth = ndimage.gaussian_filter(one_hot(scene.labels, 4), (0, *[5] * scene.truth.ndim)).max(0)
    order, results = np.argsort(depth, axis=None), []
    for share in 0.499, 0.501:
        labels = scene.labels.copy()
        labels.flat[order[: int(share * order.size)]] = 255
        results.append(scene.refine(labels=labels, ignore=255))
    assert np.mean(results[0] != results[1]) < 0.005
    assert_array_equal(results[1][labels != 255], labels[labels != 255])
    nearest = pydcrf.refine(**scene.given, labels=labels, ignore=255, strength=0)
    assert scene.errors(results[1]) < scene.errors(nearest)


def test_labels_that_are_right_stay(scene):
    assert scene.errors(scene.refine(labels=scene.truth)) < 0.001


@pytest.mark.parametrize("noise", [0, 60])
def test_an_image_that_shows_nothing_leaves_thin_and_small_things(scene, noise):
    places = np.indices(scene.truth.shape)[-2:]
    mask = (places[1] + places[0] // 3) % 23 == 0
    mask |= np.hypot(*places % 31 - 9) < 2.5
    image = scene.rng.normal(128, noise, scene.image.shape).clip(0, 255).astype(np.uint8)
    for given in {"labels": mask}, {"probs": 0.1 + 0.8 * mask}:
        assert np.sum(scene.refine(image=image, **given) != mask) < 0.02 * mask.sum()


def test_a_thin_line_outlasts_the_mending_of_a_wide_outline(scene):
    labels = scene.labels.copy()
    labels[..., 20, :] = 4
    found = scene.refine(labels=labels)
    assert np.mean(found[..., 20, :] == 4) > 0.95
    assert np.mean((found != scene.truth)[labels != 4]) < 0.6 * scene.errors(scene.labels)


def test_black_bars_change_nothing(scene):
    bars = [(0, 0)] * (scene.truth.ndim - 2) + [(24, 24), (0, 0)]
    image, labels = np.pad(scene.image, [*bars, (0, 0)]), np.pad(scene.labels + 1, bars)
    found = scene.refine(image=image, labels=labels)[..., 24:-24, :] - 1
    assert scene.errors(found) < scene.errors(scene.refine(labels=scene.labels)) + 0.01


@pytest.mark.parametrize("kind", ["logits", "labels"])
def test_the_probabilities_agree_with_the_labels(scene, kind):
    given = {kind: getattr(scene, kind)}
    probs = scene.refine(**given, output="probs")
    assert np.abs(probs.sum(axis=0) - 1).max() < 1e-5
    ids = np.unique(scene.labels) if kind == "labels" else np.arange(4)
    assert_array_equal(ids[probs.argmax(axis=0)], scene.refine(**given))
    assert np.median(probs.max(axis=0)) > 0.95


def test_the_specks_of_the_demo_do_not_become_a_gash():
    from importlib.resources import files

    from skimage.data import astronaut

    logits, chest = np.load(files("pydcrf") / "data" / "astronaut.npy"), np.s_[270:500, 200:285]
    assert np.mean(pydcrf.refine(astronaut(), logits=logits)[chest] == 0) < 0.08
