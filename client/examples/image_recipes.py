"""Four ways to read images. They expect the keys that `tfrd pack FOLDER` writes, and `mask` for the pair.

python image_recipes.py imagenet_training 'data/train-*'
"""

import sys

import tfrd

NORMALIZE = "scale(1/255) | normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]) | chw"

RECIPES = {
    "imagenet_training": {
        "x": f"image | image | random_resized_crop(224, 224) | random_flip | {NORMALIZE}",
        "y": "label",
    },
    "imagenet_validation": {
        "x": f"image | image | resize(256) | center_crop(224, 224) | {NORMALIZE}",
        "y": "label",
    },
    # The same random steps draw the same numbers, so the mask moves with its image.
    "segmentation": {
        "x": f"image | image | random_resized_crop(256, 256) | random_flip | {NORMALIZE}",
        "y": "mask | image(index) | random_resized_crop(256, 256, nearest) | random_flip"
        " | reshape(256, 256) | cast(int64)",
    },
    "bgr_from_minus_one_to_one": {
        "x": "image | image | resize(224, 224) | bgr | scale(2/255, -1)",
    },
}

if __name__ == "__main__":
    for name, array in tfrd.Loader(sys.argv[2], RECIPES[sys.argv[1]], batch_size=8).peek().items():
        print(name, array.dtype, array.shape, array.min(), array.max())
