"""What an access token is for. It is apart from the store, so that commands import it quickly."""

from enum import StrEnum


class Role(StrEnum):
    viewer = "viewer"
    operator = "operator"
    uploader = "uploader"
