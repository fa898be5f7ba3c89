"""Structural schemas, of ClusterClass variables and of CRDs: defaults, validation and CEL rules."""

from reconciler.compat.schema.definition import check_definition
from reconciler.compat.schema.keywords import without_ignored_keywords
from reconciler.compat.schema.schema import Schema
from reconciler.compat.schema.violation import ABSENT, Violation

__all__ = ["ABSENT", "Schema", "Violation", "check_definition", "without_ignored_keywords"]
