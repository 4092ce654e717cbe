"""Segment Anything from end to end: prompt it with boxes, and refine its masks.

It needs `pip install torch transformers`, and downloads facebook/sam-vit-base (375 MB).
"""

import skimage.data
import torch
from PIL import Image
from skimage.segmentation import mark_boundaries
from transformers import SamModel, SamProcessor

import pydcrf

MODEL = "facebook/sam-vit-base"
BOXES = {"cup": [170, 15, 412, 310], "saucer": [75, 65, 482, 390], "spoon": [322, 62, 426, 328]}

image = skimage.data.coffee()  # (400, 600, 3)
inputs = SamProcessor.from_pretrained(MODEL)(
    image, input_boxes=[list(BOXES.values())], return_tensors="pt"
)
with torch.no_grad():
    outputs = SamModel.from_pretrained(MODEL)(**inputs, multimask_output=False)
logits = outputs.pred_masks[0]  # (3, 1, 256, 256)

# SAM pads the photograph to a square, at the right or the bottom, and its logits cover that square.
extent = [(0, max(image.shape[:2]))] * 2
before = pydcrf.refine_masks(image, logits=logits, extent=extent, iterations=0)
after = pydcrf.refine_masks(image, logits=logits, extent=extent)

for name, old, new in zip(BOXES, before, after, strict=True):
    print(f"{name}: {new.sum():,} pixels, and {(old != new).sum() / old.sum():.1%} changed")
outlined = image
for mask, colour in zip(after, [(0, 1, 1), (1, 1, 0), (0, 1, 0)], strict=True):
    outlined = mark_boundaries(outlined, mask, colour)
Image.fromarray(skimage.img_as_ubyte(outlined)).save("sam_masks.png")
print("The outlines are in sam_masks.png.")
