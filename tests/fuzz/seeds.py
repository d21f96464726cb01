"""Writes a first corpus for each fuzzer into a folder, with the shard and the dictionary that they use."""

import gzip
import io
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from support import images, records, wire

STEPS = """default(0)|default(nan)|default("")|ragged|truncate(2)|length|pad(5, 1)|pad(longest)|raw(uint8)|tensor|image
raw(int16, big)|image(1, fast)|image(index)|reshape(-1, 2)|reshape(2, 3, 4)|transpose(1, 0)|cast(int8)|cast(float16)
add(-1)|scale(1/2, 1)|normalize([1, 2, 3], [2])|one_hot(9)|resize(3, 4)|resize(5, nearest)|center_crop(9, 2)
random_crop(2, 2, 1)|random_resized_crop(3, 3, bilinear)|random_flip|bgr|chw
hash(7)|lookup(["w", "\\u00e9", ""], missing=1)|lookup([1, 2, 3])|clip(0, 2)|clip(high=0.5)|log1p|inflate|cast(bfloat16)
slice(1, -1)|slice(None, None, -2)|slice(start=-2)|random_slice(2, step=2)|append(1)|prepend("")|reshape(h, -1)
pad(longest, multiple=4, side=left)|pad(4, side=left)|reshape(h, "k1", 2)|pack(8)|pack(n=3, v=1)""".replace(
    "\n", "|"
).split("|")
EXPRESSIONS = [
    "a | image | resize(4, 4) | random_flip | scale(1/255) | chw",
    "images | image(1) | center_crop(3, 3) | pad(4)",
    "raw | raw(uint8) | reshape(2, 4, 3) | random_crop(2, 2) | normalize([1, 2, 3], [2])",
    "t | tensor | ragged",
    "ts | tensor | pad(3) | ragged",
    "n | default(1) | one_hot(9)",
    "list | truncate(2) | pad(longest, 3) | cast(float32)",
    "steps[] | default(0.5) | ragged",
    'words | pad(longest, "x")',
    "words | raw(uint8) | ragged",
    "@index | add(1)",
    "@part | hash(3)",
    "stack(k{1..2}, h) | clip(1) | log1p | cast(bfloat16)",
    'stack(k*, "n", {h,k1}) | default(0) | lookup([0, 1, 2, 3])',
    "stack(list, list) | slice(-2, None) | append(5) | ragged",
    "stack(words, words) | hash(5) | pad(longest, multiple=2, side=left)",
    'words | lookup(["", "w", "ww", "\\ud83d\\ude00"]) | prepend(0) | random_slice(2) | pad(2)',
    "steps[] | slice(None, None, -1) | pad(4, side=left) | ragged",
    "z | inflate | raw(uint8) | reshape(h, k1, -1) | ragged",
    "@record | raw(uint8) | length",
    "list | append(1) | pack(16, -1)",
    "@segments(x) | cast(int64)",
    'words | length not in [1, 2.5, "w"]',
    "train[:12.5%] + train[-1shard]",
]


def image(side, format):
    file = io.BytesIO()
    Image.new("RGB", (side, 6), (side, 2, 3)).save(file, format)
    return file.getvalue()


def tensor(rows):
    return b"\x08\x04\x12\x08\x12\x02\x08" + bytes([rows]) + b"\x12\x02\x08\x02" + records.field(4, bytes(2 * rows))


def row(i):
    context = {"a": image(4 + i, "PNG" if i % 2 else "JPEG"), "images": [image(3 + k, "PNG") for k in range(i)] or None}
    context |= {"raw": bytes(range(24)), "t": tensor(i), "ts": [tensor(k) for k in range(i + 1)], "n": i or None}
    context |= {"list": list(range(i)), "words": ["w" * k for k in range(i)] or None, "f": [0.5, -1e9]}
    context |= {"h": i + 1, "k1": 2, "k2": i, "z": (zlib.compress if i % 2 else gzip.compress)(bytes(24))}
    return records.example(context, {"steps": [[1.5] * k or None for k in range(i)]})


def image_files():
    """Each after the five bytes that choose what is asked of it."""
    random = np.random.default_rng(0)
    files = [make(random, 19, 21) for make in (images.random_png, images.random_jpeg) for _ in range(20)]
    files += [images.encode(images.photo(0, 9, 11, mode), "BMP") for mode in ("RGB", "RGBA", "P", "1")]
    files += [
        images.encode(images.photo(0, 9, 11, "RGBA"), form, lossless=i) for form in ("GIF", "WEBP") for i in (0, 1)
    ]
    # Long enough for tfrd to decode the Huffman codes itself.
    files += [images.encode(images.photo(0, 64, 64), "JPEG", quality=97, subsampling=i) for i in range(3)]
    for file in files:
        yield random.bytes(5) + file


REMOTE = [
    b'HTTP/1.1 206 OK\r\nETag: W/"a"\r\nContent-Range: bytes 1-2/3\r\nContent-Length: 2\r\nLocation: /a\r\n\r\n',
    b"<ListBucketResult><Contents><Key>a/b+%20</Key><Size>1</Size><ETag>&#34;a&#34;</ETag></Contents><CommonPrefixes>"
    b"<Prefix>a/c/</Prefix></CommonPrefixes><IsTruncated>true</IsTruncated><EncodingType>url</EncodingType>"
    b"<NextContinuationToken>t</NextContinuationToken><Code>a</Code></ListBucketResult>",
    b'{"AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c", "Expiration": "2030-01-01T00:00:00.5+01:00", '
    b'"access_token": "d", "expires_in": 5}',
    b"[profile a]\nregion = b\n\0AWS_CONFIG_FILE=~/a\0HOME=/b\0",
    b"https://a:b@example.test:1/c/%2e%2e/d?e=f#g",
]


def main(folder):
    payloads = [row(i) for i in range(4)]
    shard = Path(records.write(folder / "shard", payloads))
    subprocess.run(["tfrd", "index", "--beside", shard], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["tfrd", "index", "--index", folder / "bundle", shard], check=True, stdout=subprocess.DEVNULL)
    data = b"".join(records.frames([b"", b"abc", b"x" * 40]))
    outputs = [["a", 7, 0, 0, [2]], ["b", 12, 1, 0, []]]
    corpora = {
        "framing": [data, gzip.compress(data[:30]) + gzip.compress(data[30:]), zlib.compress(data)],
        "example": [*payloads, tensor(2), records.example({"a": tensor(1)}, {"a": [b"ab", None]})],
        "expression": [expression.encode() for expression in EXPRESSIONS],
        "image": list(image_files()),
        "index": [(folder / ".shard.tfrd-index").read_bytes()],
        "remote": [*REMOTE, (folder / "bundle/.tfrd-index").read_bytes()],
        "protocol": [
            wire.frame("open", folder="/", source=["a"], features={"x": "y"}, options={"seed": "1"}, pins=bytes(48)),
            wire.frame("batches", outputs=outputs, items=[[0, 0, 0, 2, 0, 256, 64, 3, 128, 0]]),
            b'{"version": 1, "epoch": 0, "position": 1, "lanes": 1, "shuffle": true, "seed": "0", "records": 2, '
            b'"shuffle_buffer": "1B", "fingerprint": "0"}',
        ],
    }
    for name, inputs in corpora.items():
        (folder / name).mkdir(exist_ok=True)
        for number, content in enumerate(inputs):
            (folder / name / f"seed-{number}").write_bytes(content)
    words = (step.replace("\\", "\\\\").replace('"', '\\"') for step in STEPS)
    (folder / "expression.dict").write_text("".join(f'" | {word}"\n' for word in words))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
