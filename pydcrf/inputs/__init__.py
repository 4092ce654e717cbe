"""Arrays to one image and one prediction in one layout, by their shapes and keywords."""
