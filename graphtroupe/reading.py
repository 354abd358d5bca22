"""The old name of `graphtroupe.common.reading`."""

from graphtroupe.common.reading import MB, check_json, encoding_of

__all__ = ["MB", "check_json", "encoding_of"]
