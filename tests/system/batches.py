"""usage: batches.py SOURCE

Prints a digest of each output over an epoch of the `mixed` records. It needs only tfrd."""

import hashlib
import sys

import tfrd

FEATURES = {
    "id": "id",
    "tokens": "tokens | cast(int32) | truncate(40) | pad(40)",
    "half": "floats | scale(1/3, -0.7) | cast(float16)",
    "log": "floats | log1p",
    "raw": "raw | raw(uint8) | reshape(44, 3) | scale(1/255, -0.5)",
    "hashed": "word | hash(1000)",
    "decoded": "jpeg | image(3) | center_crop(40, 40)",
    "bilinear": "jpeg | image(3) | resize(33, 47, bilinear) | scale(1/255)",
    "augmented": "jpeg | image(3) | random_resized_crop(32, 32) | random_flip | normalize([99, 98, 97], [60, 61, 62])",
    "bicubic": "other | image(3) | resize(50, 30, bicubic)",
    "grey": "other | image(1) | resize(24, 24)",
}


def digests(source, **options):
    sums = {name: hashlib.sha256() for name in FEATURES}
    rows = 0
    with tfrd.Loader(source, FEATURES, batch_size=48, seed=3, **options) as loader:
        for batch in loader:
            rows += batch.size
            for name, values in batch.items():
                sums[name].update(values.tobytes())
    return "".join(f"{name} {rows} {digest.hexdigest()}\n" for name, digest in sums.items())


if __name__ == "__main__":
    print(digests(sys.argv[1]), end="")
