"""Stacks of masks and images of instance ids, each refined as a foreground."""

from pydcrf.objects.instances import refine_instances
from pydcrf.objects.masks import refine_masks

__all__ = ["refine_instances", "refine_masks"]
