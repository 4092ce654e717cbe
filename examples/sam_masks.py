"""Segment Anything from end to end: prompt it with boxes, and refine its masks.

It needs `pip install torch transformers`, and downloads facebook/sam-vit-base (375 MB).
"""

import skimage.data
import torch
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

# SAM 1 pads the photograph to a square. SAM 2 stretches it instead, and needs no `extent`.
before = pydcrf.refine_masks(image, logits=logits, extent="pad", strength=0)
after = pydcrf.refine_masks(image, logits=logits, extent="pad")

for name, old, new in zip(BOXES, before, after, strict=True):
    print(f"{name}: {new.sum():,} pixels, and {(old != new).sum() / old.sum():.1%} changed")
pydcrf.compare(image, before, after, classes=list(BOXES)).save("sam_masks.png")
print("The masks before and after are in sam_masks.png.")
