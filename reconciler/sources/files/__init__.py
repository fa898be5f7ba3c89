"""Reads Kubernetes objects from files, directories and standard input, remembering where each field was written."""

from reconciler.sources.files.document import Document
from reconciler.sources.files.reader import read, read_whole

__all__ = ["Document", "read", "read_whole"]
