"""Softmax regression in NumPy, on 28 x 28 bytes under `image` and 0..9 under `label`.

python softmax_numpy.py 'data/train-*'
"""

import sys

import numpy as np

import tfrd

features = {"x": "image | raw(uint8) | scale(1/255, -0.5)", "y": "label | one_hot(10)"}
loader = tfrd.Loader(sys.argv[1], features, batch_size=64)
weights = np.zeros((784, 10), np.float32)
for epoch in range(3):
    right = 0
    for batch in loader:
        scores = batch["x"] @ weights
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights -= 0.1 * batch["x"].T @ (odds / odds.sum(axis=1, keepdims=True) - batch["y"]) / batch.size
        right += (scores.argmax(1) == batch["y"].argmax(1)).sum()
    print(f"epoch {epoch}: accuracy {right / loader.records:.3f}")
