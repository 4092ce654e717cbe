"""Every threshold by which the numbers in a file are read. The manual prints this table."""

# These take part in choosing a reading.
FEW_LEVELS = 4  # so many are always ids
FEW_CLASSES = 16  # so many colours may have one sum, and so many ids may be layers
MANY_LEVELS = 64  # more may be a soft mask even if they don't reach white
AREA_SIDE = 3  # in pixels: a level that fills such a square is an area, as a class is
AREA_SHARE = 0.75  # of the levels: in a soft mask, fewer are areas
NEAR_WHITE = 0.9375  # of the scale; as near to 0 is black
TINT = 16  # how far the channels of a soft mask in RGB may differ
ROUNDING = 1e-4  # how far a float may lie from its id
GREATEST_LOGIT = 50  # scores beyond it that are hardly negative are scaled probabilities
OUTLINE_WIDTH = 8  # in pixels, of VOC's void and of a blurred edge
OUTLINE_OF_SIDE = 0.025  # or this share of the image's side, if that is more
OUTLINE_SHARE = 0.4  # of the bands of 255, those that must part two classes
OWN_LABELS_ODDS = 4  # nnU-Net's labels differ from its scores so much less one way round

# These stop a run with a question.
SHARP_SHARE = 0.3  # of the steps between neighbours: ids have more sharp ones, soft masks fewer
RAMP_SHARE = 0.2  # of those steps: colours blend if more go on in one direction
RAMP_COSINE = 0.9  # between two steps in colour that go in one direction
REGION_SHARE = 0.02  # of the points: a flat level that covers more may be a class
CLIFF = 20  # it is one if it covers so many times more than a level beside it
HAZE_LEVELS = 2  # so near the darkest such level, it needs that squared
SURE_SHARE = 0.2  # of the values above half of a scale: if more are near it, they level off
SMALL_IDS = 51  # flat multiples of 1/255 below this many may be ids
FLAT_MARGIN = 0.01  # from a whole number, within which a fraction may be one
STRAY_MARGIN = 0.1  # beyond 0..1, from which a value strays
STRAY_SHARE = 0.1  # of the points: if fewer stray, they may be probabilities
OUTLIER_SHARE = 0.001  # unless more than this share lie beyond 1.25
