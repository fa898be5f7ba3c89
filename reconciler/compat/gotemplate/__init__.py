"""Go's text/template language with the Sprig functions, bounded in time and memory."""

from reconciler.compat.gotemplate.errors import TemplateError
from reconciler.compat.gotemplate.statements import Probe
from reconciler.compat.gotemplate.template import Template, parse, parsing_cost

__all__ = ["Probe", "Template", "TemplateError", "parse", "parsing_cost"]
