"""Shows mkdocstrings, which reads source files, what the package settles when it is imported."""

import inspect
import re

import griffe

import bayeskern


def _plain_type(entry):
    """Join a type's choices with "or": griffe would take the first in braces for the default."""
    kind = re.sub(r"[{}]", "", entry[2])
    return entry[1] + re.sub(r", (?!optional|default=|[^()]*\))", " or ", kind)


class AsImported(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """Take each docstring that `bayeskern.support.docstrings.documented` completes."""
        decorators = [*getattr(obj, "decorators", ()), *getattr(obj.parent, "decorators", ())]
        paths = [decorator.callable_path for decorator in decorators]
        is_written = obj.docstring and not obj.is_attribute
        if is_written and "bayeskern.support.docstrings.documented" in paths:
            obj.docstring.value = inspect.getdoc(griffe.dynamic_import(obj.path))
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^(\S+ : )(.*)", _plain_type, obj.docstring.value)

    def on_package(self, *, pkg, **_):
        """Add the names that load on first use."""
        for name in set(bayeskern.__all__) - set(pkg.members):
            target = f"{getattr(bayeskern, name).__module__}.{name}"
            pkg.set_member(name, griffe.Alias(name, target))
