"""Image files of every kind. PNG and BMP are written here, so that no layout depends on what Pillow saves."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def photo(seed, height=45, width=61, mode="RGB"):
    """Smooth shapes with some grain, which is what codecs are made for."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (height // 12 + 2, width // 12 + 2, 4), np.uint8))
    smooth = np.stack([band.resize((width, height), Image.BICUBIC) for band in coarse.split()], -1)
    grainy = (smooth + random.integers(-8, 9, smooth.shape)).clip(0, 255)
    return Image.fromarray(grainy.astype(np.uint8)).convert(mode)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pillow(data, mode="RGB"):
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(data)).convert(mode)))


def _pack_rows(samples, depth):
    flat = samples.reshape(len(samples), -1)
    if depth >= 8:
        return np.ascontiguousarray(flat, f">u{depth // 8}").view(np.uint8)
    bits = np.unpackbits(flat.astype(np.uint8)[..., None], axis=-1)[..., 8 - depth :]
    return np.packbits(bits.reshape(len(flat), -1), axis=-1)


def _filter_rows(rows, pixel_size, filters):
    padded = np.pad(rows.astype(int), ((1, 0), (pixel_size, 0)))
    left, up, corner = padded[1:, :-pixel_size], padded[:-1, pixel_size:], padded[:-1, :-pixel_size]
    neighbours = np.stack([left, up, corner])
    paeth = np.choose(np.abs(left + up - corner - neighbours).argmin(0), neighbours)
    predicted = np.choose(filters[:, None], [0 * left, left, up, (left + up) // 2, paeth])
    return np.hstack([filters[:, None], rows - predicted]).astype(np.uint8).tobytes()


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(samples, colour, depth, *, interlace=False, chunks=b"", seed=0, stream=zlib.compress):
    """A PNG of [height, width, samples], with a random filter for each row and its data in several chunks."""
    random, filtered = np.random.default_rng(seed), b""
    for top, left, down, across in ADAM7 if interlace else [(0, 0, 1, 1)]:
        part = samples[top::down, left::across]
        if part.size:
            pixel_size = max(SAMPLES[colour] * depth // 8, 1)
            filtered += _filter_rows(_pack_rows(part, depth), pixel_size, random.integers(0, 5, len(part)))
    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], depth, colour, 0, 0, interlace)
    data = stream(filtered)
    pieces = b"".join(chunk(b"IDAT", data[at : at + 997]) for at in range(0, len(data), 997))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunks + pieces + chunk(b"IEND")


def random_png(random, height, width):
    """Any layout that PNG has, perhaps with transparency."""
    colour = int(random.choice(list(DEPTHS)))
    depth = int(random.choice(DEPTHS[colour]))
    samples = random.integers(0, 1 << depth, (height, width, SAMPLES[colour]))
    samples[random.random((height, width)) < 0.2] = samples[0, 0]
    chunks = chunk(b"PLTE", random.bytes(3 << depth)) if colour == 3 else b""
    if colour < 4 and random.random() < 0.5:
        marked = random.bytes(1 + random.integers(1 << depth)) if colour == 3 else samples[0, 0].astype(">u2").tobytes()
        chunks += chunk(b"tRNS", marked)
    return png(samples, colour, depth, interlace=random.random() < 0.3, chunks=chunks, seed=random.integers(99))


def random_jpeg(random, height, width):
    image = photo(random.integers(99), height, width, random.choice(["RGB"] * 6 + ["L", "L", "CMYK"]))
    options = {"quality": int(random.choice([5, 30, 75, 90, 100])), "optimize": random.random() < 0.5}
    if image.mode == "RGB":
        options["subsampling"] = int(random.integers(3))
    return encode(image, "JPEG", progressive=random.random() < 0.15, **options)


def bmp(pixels, bits, *, masks=(), palette=b"", top_down=False, header_size=40):
    """A BMP of [height, width] numbers of this many bits."""
    if bits <= 8:
        rows = _pack_rows(pixels, bits)
    else:
        rows = pixels.astype("<u4")[..., None].view(np.uint8)[..., : bits // 8].reshape(len(pixels), -1)
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4)))[:: 1 if top_down else -1]
    height, width = pixels.shape
    fields = (header_size, width, -height if top_down else height, 1, bits, 3 if masks else 0, rows.size, 0, 0, 0, 0)
    header = struct.pack(f"<IiiHHIIiiII{len(masks)}I", *fields, *masks).ljust(header_size, b"\0") + palette
    return b"BM" + struct.pack("<III", 14 + len(header) + rows.size, 0, 14 + len(header)) + header + rows.tobytes()
