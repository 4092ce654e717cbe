"""One call from an image and a prediction to a refined segmentation."""
