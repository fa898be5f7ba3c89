"""An example class and Cluster, for the example provider."""

from pathlib import Path

import yaml

from api.objects import Object

FOLDER = Path(__file__).parent


def class_objects() -> list[Object]:
    """Returns the templates, then the ClusterClass."""
    return [*_read("templates.yaml"), *_read("class.yaml")]


def cluster() -> Object:
    return _read("cluster.yaml")[0]


def _read(name: str) -> list[Object]:
    return list(yaml.load_all((FOLDER / name).read_bytes(), yaml.CSafeLoader))
