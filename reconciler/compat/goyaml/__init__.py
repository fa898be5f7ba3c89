"""YAML as Kubernetes' Go libraries read it: YAML 1.1 with go-yaml's scalars, reduced to JSON."""

from reconciler.compat.goyaml.dumper import dump_all
from reconciler.compat.goyaml.loader import MAX_SIZE, Document, YamlError, load, load_all

__all__ = ["MAX_SIZE", "Document", "YamlError", "dump_all", "load", "load_all"]
