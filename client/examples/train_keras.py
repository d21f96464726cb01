"""Keras, from a tf.data.Dataset of known length.

python train_keras.py 'data/train-*'
"""

import sys

import keras

import tfrd.tensorflow

features = {"x": "image | raw(uint8) | scale(1/255, -0.5)", "y": "label"}
data = tfrd.tensorflow.dataset(sys.argv[1], features, label="y", batch_size=64)
model = keras.Sequential([keras.Input([784]), keras.layers.Dense(10, activation="softmax")])
model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(data, epochs=3, shuffle=False, verbose=0).history
print(f"accuracy {history['accuracy'][-1]:.3f}")
