"""Hiding passwords, tokens and card numbers in data that will be stored, logged or shown.

A secret is recognised by its name (`names.py`) or by its shape (`shapes.py`). Once it has been
recognised, it is also hidden where it has neither (`secrets.py`).
"""

from warrener.masking.names import is_secret, is_secret_value
from warrener.masking.secrets import Secrets
from warrener.masking.shapes import FILTERED
from warrener.masking.text import mask_code, mask_text
from warrener.masking.values import mask

__all__ = ["FILTERED", "Secrets", "is_secret", "is_secret_value", "mask", "mask_code", "mask_text"]
