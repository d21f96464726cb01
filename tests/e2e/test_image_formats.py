"""Every image format and layout against Pillow, files that need mending, and what is said about them."""

import json
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image
from support import records
from support.daemon import cli
from support.images import DEPTHS, SAMPLES, bmp, chunk, encode, photo, pillow, png, random_jpeg
from support.reading import array, call_in

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")

RANDOM = np.random.default_rng(0)
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def shard(tmp_path, files, key="image"):
    return records.write(tmp_path / key, [{key: file} for file in files])


def warnings_of(source, expression, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        array(source, expression, **options)
    return [str(warning.message) for warning in caught]


def test_every_layout_of_png_gives_its_samples(tmp_path):
    for colour, depths in DEPTHS.items():
        for depth in depths:
            samples = RANDOM.integers(0, 1 << depth, (21, 37, SAMPLES[colour]))
            table = RANDOM.integers(0, 256, (1 << min(depth, 8), 3), np.uint8)
            chunks = chunk(b"PLTE", table.tobytes()) if colour == 3 else b""
            source = shard(
                tmp_path,
                [png(samples, colour, depth, interlace=i, chunks=chunks) for i in (0, 1)],
                f"k{colour}_{depth}",
            )
            full = table[samples[..., 0]].astype(int) * 257 if colour == 3 else samples * (65535 // ((1 << depth) - 1))
            key, channels = f"k{colour}_{depth}", full.shape[-1]
            features = {"all": f"{key} | image({channels}, uint16)", "high": f"{key} | image({channels}, uint8)"}
            (batch,) = tfrd.Loader(source, features)
            np.testing.assert_array_equal(batch["all"], [full, full])
            np.testing.assert_array_equal(batch["high"], [full >> 8, full >> 8])


def test_one_transparent_colour_and_a_palette_with_alpha(tmp_path):
    samples = RANDOM.integers(0, 2, (9, 14, 3))
    files = [
        png(samples, 2, 8, chunks=chunk(b"tRNS", bytes([0, 1, 0, 0, 0, 1]))),
        png(samples[..., :1], 0, 8, chunks=chunk(b"tRNS", bytes([0, 1]))),
        png(samples[..., :1], 3, 2, chunks=chunk(b"PLTE", RANDOM.bytes(12)) + chunk(b"tRNS", b"\x40")),
    ]
    np.testing.assert_array_equal(array(shard(tmp_path, files), "image | image(4)"), [pillow(f, "RGBA") for f in files])


def other_formats():
    image, alpha = photo(1, 19, 30), photo(2, 19, 30, "RGBA")
    words, indices = RANDOM.integers(0, 1 << 32, (19, 30)), RANDOM.integers(0, 16, (19, 30))
    colours = RANDOM.bytes(1024)
    yield from (encode(image.convert(mode), "BMP") for mode in ("RGB", "L", "1", "P"))
    yield bmp(words, 24, top_down=True)
    yield bmp(words, 32)
    yield bmp(words, 32, masks=(0xFF0000, 0xFF00, 0xFF, 0xFF000000), header_size=108)
    yield bmp(words, 16)
    yield bmp(words, 16, masks=(0xF800, 0x7E0, 0x1F))
    yield bmp(indices, 4, palette=colours[:64])
    yield encode(image, "GIF", interlace=True)
    yield encode(image.convert("L"), "GIF", interlace=False)
    yield encode(image.quantize(9), "GIF", transparency=3)
    yield encode(image, "GIF", save_all=True, append_images=[alpha])
    yield encode(image, "WEBP")
    yield encode(alpha, "WEBP")
    yield encode(alpha, "WEBP", lossless=True)
    yield encode(alpha, "WEBP", save_all=True, append_images=[image])


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_bmp_gif_and_webp_equal_pillows(tmp_path, channels):
    files = list(other_formats())
    source, expected = shard(tmp_path, files), np.stack([pillow(file, MODES[channels]) for file in files])
    np.testing.assert_array_equal(array(source, f"image | image({channels})"), expected)
    cropped = array(source, f"image | image({channels}) | center_crop(7, 8)", cache=False)
    np.testing.assert_array_equal(cropped, expected[:, 6:13, 11:19])


def test_jpegs_of_any_size_and_sampling_equal_pillows(tmp_path):
    files = [random_jpeg(RANDOM, *RANDOM.integers(1, 90, 2)) for _ in range(150)]
    for channels in (1, 3):
        with tfrd.Loader(shard(tmp_path, files), {"x": f"image | image({channels}) | ragged"}, shuffle=False) as loader:
            found = [image for batch in loader for image in batch["x"].tolist()]
        for image, file in zip(found, files, strict=True):
            np.testing.assert_array_equal(image, pillow(file, MODES[channels]))


def test_a_file_that_is_cut_anywhere_is_refused_whatever_the_crop(tmp_path):
    files = [encode(photo(3), format) for format in ("JPEG", "PNG", "BMP", "GIF", "WEBP")]
    source = shard(tmp_path, [file[: len(file) * tenths // 10] for file in files for tenths in range(10)] + files)
    features = {"x": "image | image | random_crop(2, 2)", "valid": "@valid"}
    with pytest.warns(tfrd.DataWarning, match="skipped"):
        (batch,) = tfrd.Loader(source, features, batch_size=99, shuffle=False, on_error="skip", cache=False)
    assert batch["valid"].tolist() == [False] * 50 + [True] * 5


def test_a_png_whose_pixels_fail_their_checksum_is_refused(tmp_path):
    def flip_a_bit(rows):
        stored = bytearray(zlib.compress(rows, 0))
        stored[-9] ^= 1
        return bytes(stored)

    source = shard(tmp_path, [png(np.asarray(photo(4)), 2, 8, stream=flip_a_bit)])
    with pytest.raises(tfrd.DataError, match="checksum of its pixels"):
        array(source, "image | image")


JPEG, INKS = encode(photo(4), "JPEG"), encode(photo(4, mode="CMYK"), "JPEG")
ADOBE = INKS.index(b"\xff\xee")
ODD = {
    "a marker with no length": (JPEG[:2] + b"\xff\xd0" + JPEG[2:], False),
    "inks with no Adobe marker": (INKS[:ADOBE] + INKS[ADOBE + 16 :], False),
    "bytes after the end": (JPEG + b"\0" * 9, False),
    "data that ends early": (JPEG[:-200] + JPEG[-2:], True),
    "a PNG with no checksum": (png(np.asarray(photo(4)), 2, 8, stream=lambda rows: zlib.compress(rows)[:-4]), True),
    "a PNG with too much data": (png(np.asarray(photo(4)), 2, 8, stream=lambda rows: zlib.compress(rows * 2)), True),
}


@pytest.mark.parametrize("kind", ODD)
def test_odd_files_decode_as_in_pillow_and_mending_warns_once(tmp_path, kind):
    file, is_mended = ODD[kind]
    source = shard(tmp_path, [JPEG, file, file])
    for _ in ("decoded", "from the cache"):
        said = warnings_of(source, "image | image", batch_size=1, epochs=2)
        assert len(said) == is_mended and all(f"{source}: record 1" in line for line in said)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.testing.assert_array_equal(array(source, "image | image")[1], pillow(file))


def test_verify_decodes_images_when_asked(tmp_path):
    source = shard(tmp_path, [JPEG, JPEG[:-200], ODD["data that ends early"][0], b"<html>", JPEG])
    assert "5 good and 0 damaged" in cli("verify", source).stdout
    lines = cli("verify", "--images", source, status=1).stdout.splitlines()
    assert [line.split(" at byte")[0] for line in lines[:3]] == [f"{source}: record {i}" for i in (1, 2, 3)]
    assert "cut short" in lines[0] and "ends early" in lines[1] and "neither JPEG" in lines[2]
    assert lines[-1] == "3 images decode, 1 of them only with mending, and 2 do not"


def test_the_call_that_inspect_prints_loses_no_depth_alpha_or_class(tmp_path):
    deep, alpha, classes = RANDOM.integers(0, 300, (4, 5, 1)), photo(5, mode="RGBA"), photo(6).quantize(7)
    row = {"depth": png(deep, 0, 16), "logo": encode(alpha), "mask": encode(classes), "icon": encode(classes)}
    source = records.write(tmp_path / "a", [row | {"ids": bytes([255] * 12), "n": 0}, row | {"ids": bytes(12)}])
    text = cli("inspect", source).stdout
    batch = call_in(text).peek()
    np.testing.assert_array_equal(batch["depth"][0], deep)
    np.testing.assert_array_equal(batch["logo"][0], np.asarray(alpha))
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], np.asarray(classes))
    assert sorted(batch["n"].tolist()) == [-1, 0]
    assert "16-bit" in text and "with a palette" in text and "with transparency" in text
    notes = {key["key"]: key.get("note") for key in json.loads(cli("inspect", source, "--json").stdout)["keys"]}
    assert (
        "image(index)" in notes["icon"]
        and "guess" in notes["ids"]
        and "3 of raw(float32) or raw(int32)" in notes["ids"]
    )
    assert notes["ids"] in text and "int64" not in notes["ids"]


@pytest.mark.parametrize(
    ("expression", "remedy"),
    [
        ("deep | image(1)", "image(1, uint16)"),
        ("mask | image(index) | resize(9, 9, bilinear)", "makes up classes"),
        ("mask | image(1) | cast(int64) | resize(9, 9)", "nearest"),
        ("mask | image(index) | cast(float32) | resize(9, 9)", "nearest"),
        ("planes | raw(uint8) | reshape(3, 8, 8) | random_crop(2, 2)", "transpose(1, 2, 0)"),
        ("mask | image(1, draft)", "draft does nothing"),
        ("deep | image(1, uint8)", None),
        ("planes | raw(uint8) | reshape(8, 8, 3) | random_flip", None),
        ("planes | raw(uint8) | reshape(3, 8, 8) | transpose(1, 2, 0) | random_flip", None),
    ],
)
def test_a_step_that_is_plainly_a_mistake_warns(tmp_path, expression, remedy):
    row = {"deep": png(np.ones((2, 2, 1)), 0, 16), "mask": encode(Image.new("L", (4, 4))), "planes": bytes(192)}
    said = warnings_of(records.write(tmp_path / "a", [row]), expression)
    assert [remedy in line for line in said] == ([True] if remedy else [])
