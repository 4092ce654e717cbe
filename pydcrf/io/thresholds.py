"""Every threshold by which a file is read."""

OWN_LABELS_ODDS = 4
