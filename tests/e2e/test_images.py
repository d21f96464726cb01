"""Decoding and geometry against Pillow, random steps, and the image cache."""

import io
import struct
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import records
from support.daemon import cli
from support.reading import array, column

import tfrd

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.filterwarnings("ignore::tfrd.DataWarning")]


def photo(seed, height=45, width=61):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 3 + 1, width // 3 + 1, 4), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.NEAREST)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pillow(data):
    return Image.open(io.BytesIO(data))


def png(width, height, depth, colour, rows, interlace=0):
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


RGB = photo(0).convert("RGB")
KINDS = {
    "baseline": encode(RGB, "JPEG"),
    "progressive": encode(RGB, "JPEG", progressive=True, subsampling=0),
    "grey jpeg": encode(RGB.convert("L"), "JPEG"),
    "png": encode(RGB),
    "alpha": encode(photo(0)),
    "grey with alpha": encode(photo(0).convert("LA")),
    "palette": encode(RGB.quantize(13), bits=4),
    "one bit": encode(RGB.convert("1")),
    "sixteen bits": png(2, 1, 16, 2, b"\0" + bytes(range(10, 130, 10))),
    "interlaced": png(2, 2, 8, 2, b"\0abc\0def\0ghijkl", interlace=1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_equals_pillows(tmp_path, kind):
    source = records.write(tmp_path / "a", [{"image": KINDS[kind]}])
    for channels, mode in ((3, "RGB"), (1, "L"), (4, "RGBA")):
        expected = np.atleast_3d(np.asarray(pillow(KINDS[kind]).convert(mode)))
        np.testing.assert_array_equal(array(source, f"image | image({channels})")[0], expected)


def test_cmyk_sixteen_bit_grey_and_palette_indices(tmp_path):
    cmyk = encode(RGB.convert("CMYK"), "JPEG")
    source = records.write(
        tmp_path / "a", [{"cmyk": cmyk, "mask": KINDS["palette"], "deep": png(2, 1, 16, 0, b"\0\x12\x34\xfe\xdc")}]
    )
    inks = 255 - np.asarray(pillow(cmyk)).astype(int)
    np.testing.assert_array_equal(array(source, "cmyk | image")[0], np.round(inks[..., :3] * inks[..., 3:] / 255))
    np.testing.assert_array_equal(array(source, "mask | image(index)")[0, ..., 0], np.asarray(pillow(KINDS["palette"])))
    assert column(source, "deep | image(1)") == [[[[0x12], [0xFE]]]]


IMAGES = [photo(i, 20 + 13 * i, 150 - 11 * i).convert("RGB") for i in range(12)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    rows = [{"image": encode(image), "mask": encode(image.getchannel(0)), "label": i} for i, image in enumerate(IMAGES)]
    return records.write(tmp_path_factory.mktemp("photos") / "a", rows)


@pytest.mark.parametrize("size", [(7, 5), (64, 64), (200, 33), (1, 1)])
def test_resizing_is_within_one_level_of_pillow(photos, size):
    expected = np.stack([np.asarray(image.resize(size[::-1], Image.BILINEAR)) for image in IMAGES]).astype(int)
    assert np.abs(array(photos, f"image | image | resize{size}") - expected).max() <= 1
    assert np.abs(array(photos, f"mask | image(1) | resize{size}")[..., 0] - expected[..., 0]).max() <= 1
    assert np.abs(array(photos, f"image | image | cast(float32) | resize{size}") - expected).max() <= 1


def test_nearest_the_shorter_side_and_the_centre(photos):
    for image, picked, resized, cropped in zip(
        IMAGES,
        array(photos, "image | image | resize(16, 32, nearest)"),
        column(photos, "image | image | resize(24) | ragged"),
        array(photos, "image | image | center_crop(19, 28)"),
        strict=True,
    ):
        pixels, (width, height) = np.asarray(image), image.size
        rows, columns = ((np.arange(out) * 2 + 1) * size // (2 * out) for out, size in ((16, height), (32, width)))
        np.testing.assert_array_equal(picked, pixels[rows][:, columns])
        assert np.shape(resized)[:2] == (24 * height // min(height, width), 24 * width // min(height, width))
        top, left = round((height - 19) / 2), round((width - 28) / 2)
        np.testing.assert_array_equal(cropped, pixels[top : top + 19, left : left + 28])


def test_random_crops_and_flips_reach_every_place_evenly(tmp_path):
    source = records.write(tmp_path / "a", [{"x": bytes([1, 2, 3, 4])}] * 3200)
    found = array(source, "x | raw(uint8) | reshape(2, 2) | random_crop(1, 1, padding=1)").ravel()
    assert np.abs(np.bincount(found) - [2400, 200, 200, 200, 200]).max() < 80
    flipped = array(source, "x | raw(uint8) | reshape(2, 2, 1) | random_flip").reshape(-1, 4).tolist()
    assert abs(flipped.count([2, 1, 4, 3]) - 1600) < 100 and len(set(map(tuple, flipped))) == 2


def test_an_image_and_its_mask_move_together_unless_a_seed_parts_them(photos):
    steps = "random_resized_crop(16, 16, nearest{}) | random_flip | random_crop(12, 12, 2)"
    features = {"image": f"image | image | {steps.format('')}", "mask": f"mask | image(index) | {steps.format('')}"}
    features["other"] = f"image | image | {steps.format(', seed=1')}"
    first, second = tfrd.Loader(photos, features, shuffle=False, epochs=2)
    np.testing.assert_array_equal(first["image"][..., :1], first["mask"])
    assert (first["image"] != first["other"]).any() and (first["image"] != second["image"]).any()


@pytest.mark.threaded
def test_the_same_seed_gives_the_same_pixels_however_they_are_read(photos, serve):
    features = {
        "i": "@index",
        "x": "image | image | resize(40) | random_resized_crop(24, 24) | random_flip | scale(1/255)",
    }

    def pixels(ranks=1, **options):
        loaders = [
            tfrd.Loader(photos, features, seed=3, epochs=2, rank=r, world_size=ranks, **options) for r in range(ranks)
        ]
        return {(b.epoch, i): x.tobytes() for ld in loaders for b in ld for i, x in zip(b["i"], b["x"], strict=True)}

    expected = pixels()
    assert pixels(cache=False, batch_size=5) == pixels(ranks=3, batch_size=2) == expected
    serve("--threads", 1, env={"TFRD_CPU": "plain"})
    assert pixels() == expected
    resumed = tfrd.Loader(photos, features, batch_size=4)
    resumed.load_state_dict(resumed.state_dict() | {"seed": "3", "epoch": 1, "position": 5, "lanes": 1})
    batch = resumed.peek()
    assert batch["x"][0].tobytes() == expected[1, batch["i"][0]]


def test_a_list_of_images_in_one_feature(tmp_path):
    masks = [[encode(IMAGES[k]) for k in range(count)] or None for count in (2, 0, 3)]
    source = records.write(tmp_path / "a", [{"masks": m} for m in masks])
    single = array(records.write(tmp_path / "b", [{"m": m} for m in masks[2]]), "m | image | resize(4, 6)").tolist()
    assert column(source, "masks | image | resize(4, 6) | ragged") == [single[:2], [], single]
    with pytest.raises(tfrd.UsageError, match="unlike sizes"):
        tfrd.Loader(source, {"x": "masks | image | pad(3)"})


@pytest.mark.threaded
def test_four_trainers_cause_one_decode_for_each_image(daemon, tmp_path):
    source = records.write(tmp_path / "a", [{"image": encode(photo(i).convert("RGB"), "JPEG")} for i in range(100)])
    features = {"x": "image | image | resize(32) | random_crop(24, 24) | scale(1/255)"}
    counts = []

    def train(seed):
        counts.append(sum(b.size for b in tfrd.Loader(source, features, seed=seed, batch_size=5 + seed, epochs=2)))

    threads = [threading.Thread(target=train, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    cache = daemon.status()["image_cache"]
    assert counts == [200] * 4 and cache["decodes"] == 100 and cache["hit_rate"] >= 7 / 8


def test_a_dataset_larger_than_the_cache_gets_hits_in_proportion(serve, tmp_path):
    daemon = serve("--memory", "8MiB")
    source = records.write(
        tmp_path / "a", [{"image": encode(Image.new("RGB", (160, 160), (i, 0, 0)))} for i in range(200)]
    )
    loader = tfrd.Loader(source, {"x": "image | image | random_crop(8, 8)"}, batch_size=2, prefetch=1, epochs=4)
    assert sum(batch.size for batch in loader) == 800
    status = daemon.status()
    share = status["memory"]["images"] / (200 * 160 * 160 * 3)
    assert 0.4 < share < 0.5 and status["image_cache"]["hits"] == pytest.approx(600 * share, abs=10)


BAD = {
    "empty": (b"", tfrd.DataError),
    "junk": (b"certainly no image", tfrd.DataError),
    "cut jpeg": (KINDS["baseline"][:-300], tfrd.DataError),
    "cut png": (KINDS["png"][:200], tfrd.DataError),
    "enormous": (png(60000, 60000, 8, 2, b""), tfrd.LimitError),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_image_names_its_record_or_becomes_a_filler(daemon, tmp_path, kind):
    data, error = BAD[kind]
    source = records.write(tmp_path / "a", [{"image": image} for image in (KINDS["png"], data, KINDS["baseline"])])
    features = {"x": "image | image | resize(8, 8) | scale(1, 1)", "valid": "@valid"}
    with pytest.raises(error, match=f"{source}: record 1 at byte"):
        list(tfrd.Loader(source, features))
    batches = list(tfrd.Loader(source, features, shuffle=False, on_error="skip", epochs=50))
    assert batches[-1]["valid"].tolist() == batches[-1]["x"].any(axis=(1, 2, 3)).tolist() == [True, False, True]
    assert len(daemon.log().splitlines()) < 5


def test_preview_draws_the_images_and_their_labels(tmp_path):
    source = records.write(
        tmp_path / "a", [{"image": encode(Image.new("RGB", (100, 100), (200, 10, 90))), "label": 8}] * 4
    )
    cli("preview", source, "-f", "x=image | image | chw", "-f", "label", "-o", tmp_path / "sheet.png")
    colours = {colour: count for count, colour in Image.open(tmp_path / "sheet.png").getcolors()}
    assert colours[200, 10, 90] == 4 * 100 * 100 and colours[255, 255, 255] > 100
    assert "no output is an image" in cli("preview", source, "-f", "label", "-o", tmp_path / "x.png", status=2).stderr


@pytest.mark.parametrize(
    ("recipe", "line"),
    [
        ("imagenet_training", "x float32 (8, 3, 224, 224)"),
        ("imagenet_validation", "x float32 (8, 3, 224, 224)"),
        ("segmentation", "y int64 (8, 256, 256)"),
        ("bgr_from_minus_one_to_one", "x float32 (8, 224, 224, 3) -1.0 1.0"),
    ],
)
def test_the_example_recipes_run(photos, recipe, line):
    example = Path(__file__).parents[2] / "client/examples/image_recipes.py"
    assert line in subprocess.check_output([sys.executable, example, recipe, photos], text=True)
