"""bicubic, vertical flips, draft and masks; and that no shortcut changes a pixel."""

import io

import numpy as np
import pytest
from PIL import Image
from support import records
from support.images import encode, photo, random_jpeg, random_png
from support.reading import array

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")

RANDOM = np.random.default_rng(1)


@pytest.mark.parametrize("size", [(7, 5), (64, 64), (200, 33), (1, 1), (45, 90)])
def test_bicubic_equals_pillows(tmp_path, size):
    images = [Image.fromarray(RANDOM.integers(0, 256, (45, width, 3), np.uint8)) for width in (1, 2, 61, 300)]
    floats = RANDOM.normal(size=(45, 61)).astype(np.float32)
    source = records.write(tmp_path / "a", [{"image": encode(image), "floats": floats.tobytes()} for image in images])
    step = f"resize({size[0]}, {size[1]}, bicubic)"
    expected = np.stack([np.asarray(image.resize(size[::-1], Image.BICUBIC)) for image in images])
    np.testing.assert_array_equal(array(source, f"image | image | {step}"), expected)
    expected = np.asarray(Image.fromarray(floats).resize(size[::-1], Image.BICUBIC))
    np.testing.assert_array_equal(array(source, f"floats | raw(float32) | reshape(45, 61) | {step}")[0], expected)


def test_a_vertical_flip_has_a_draw_of_its_own(tmp_path):
    source = records.write(tmp_path / "a", [{"x": bytes([1, 2, 3, 4])}] * 2000)
    flipped = array(source, "x | raw(uint8) | reshape(2, 2) | random_flip | random_flip(vertical)").reshape(-1, 4)
    views, counts = np.unique(flipped, axis=0, return_counts=True)
    assert (
        views.tolist() == [[1, 2, 3, 4], [2, 1, 4, 3], [3, 4, 1, 2], [4, 3, 2, 1]] and np.abs(counts - 500).max() < 70
    )
    assert array(source, "x | raw(uint8) | reshape(2, 2) | random_flip(1, vertical)")[0].tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize(("side", "reduction"), [(120, 1), (100, 2), (50, 4), (26, 4), (25, 8), (3, 8)])
def test_draft_decodes_at_the_scale_that_pillow_picks(tmp_path, side, reduction):
    files = [encode(photo(2, 203, 301), "JPEG", subsampling=subsampling) for subsampling in (0, 1, 2)]
    source = records.write(tmp_path / "a", [{"image": file} for file in files])
    for file, found in zip(
        files, array(source, f"image | image(3, draft) | resize({side}, {side}, bicubic)"), strict=True
    ):
        image = Image.open(io.BytesIO(file))
        image.draft("RGB", (side, side))
        assert image.height == -(-203 // reduction)
        np.testing.assert_array_equal(found, np.asarray(image.resize((side, side), Image.BICUBIC)))


def test_draft_keeps_shapes_and_crops_where_they_were(tmp_path):
    rows, columns = np.mgrid[:403, :611]
    ramps = Image.fromarray(np.stack([rows * 0.6, columns * 0.4, rows * 0], -1).astype(np.uint8))
    source = records.write(tmp_path / "a", [{"image": encode(ramps, "JPEG", quality=98)}] * 20)
    for steps in ("resize(33)", "random_resized_crop(16, 16) | random_flip", "random_crop(300, 300) | resize(30, 30)"):
        full, draft = (array(source, f"image | image(3{word}) | {steps}").astype(int) for word in ("", ", draft"))
        assert full.shape == draft.shape and 0 < np.abs(full - draft).max() <= 6


def test_a_mask_gains_no_class(tmp_path):
    mask = Image.fromarray(RANDOM.choice([0, 20, 255], (9, 9)).astype(np.uint8))
    source = records.write(tmp_path / "a", [{"mask": encode(mask)}])
    for steps in ("resize(14, 14)", "resize(5)", "random_resized_crop(30, 30)", "cast(int64) | resize(14, 14)"):
        assert set(array(source, f"mask | image(index) | {steps}").ravel().tolist()) <= {0, 20, 255}


def random_steps(random):
    def size():
        return f"{random.integers(1, 70)}, {random.integers(1, 70)}"

    def filter():
        return random.choice(["antialias", "bilinear", "bicubic", "nearest"])

    sized = [
        f"resize({size()}, {filter()})",
        f"center_crop({size()})",
        f"random_crop({size()}, padding=35)",
        f"random_resized_crop({size()}, {filter()})",
    ]
    others = [f"resize({random.integers(1, 30)}, {filter()})", "random_flip", "random_flip(vertical)", "bgr"]
    return [*random.choice(sized + others, random.integers(3)), random.choice(sized), random.choice(others[1:])]


@pytest.mark.filterwarnings("ignore::tfrd.DataWarning")
def test_steps_made_in_part_equal_each_step_made_whole(tmp_path):
    files = [make(RANDOM, *RANDOM.integers(8, 100, 2)) for make in (random_jpeg, random_jpeg, random_png) * 8]
    source = records.write(tmp_path / "a", [{"image": file} for file in files])
    for _ in range(25):
        steps = random_steps(RANDOM)
        apart = " | add(0) | ".join(["image | image", *steps])  # a step on numbers ends a pipeline
        together, draft = (" | ".join([f"image | image(3{word})", *steps]) for word in ("", ", draft"))
        features = {"apart": apart, "together": together, "draft": draft}
        cached, uncached = (tfrd.Loader(source, features, cache=cache).peek() for cache in (True, False))
        for found in (cached["together"], uncached["together"], uncached["apart"]):
            np.testing.assert_array_equal(found, cached["apart"], together)
        np.testing.assert_array_equal(cached["draft"], uncached["draft"], draft)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_floats_in_planes_equal_numpys(tmp_path, channels):
    pixels = RANDOM.integers(0, 256, (5, 2, 13, 11, channels), np.uint8)
    source = records.write(tmp_path / "a", [{"x": row.tobytes()} for row in pixels])
    means, deviations = RANDOM.random((2, channels), np.float32) + 0.1
    start = f"x | raw(uint8) | reshape(2, 13, 11, {channels})"
    scaled = pixels * np.float32(1 / 255)
    for steps, expected in {
        f"scale(1/255) | normalize({means.tolist()}, {deviations.tolist()})": (scaled - means) / deviations,
        "cast(float32) | scale(1/255)": scaled,
        "scale(1/255) | add(1)": scaled + np.float32(1),
    }.items():
        np.testing.assert_array_equal(array(source, f"{start} | {steps} | chw"), np.moveaxis(expected, -1, 2))
