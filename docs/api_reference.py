"""Writes the API reference from `__all__` and the docstrings that objects have at run time.

Docstrings are read as Markdown, with Google-style sections such as "Attributes:". Sphinx's autodoc
would read them as reStructuredText, and would not reach the members of an intrinsic such as
`gpu.atomic`, which are instances.
"""

import functools
import importlib
import inspect
import re
import textwrap

MODULES = ["warmjit", "warmjit.gpu", "warmjit.gpu.random"]
#: The special methods that are listed, if they have a docstring.
SPECIAL_METHODS = ["__call__", "__getitem__", "__setitem__", "__enter__", "__exit__"]

_SECTION = re.compile(r"^([A-Z][\w ]*):\n((?: {2,}.*\n|\n(?= {2,}))+)", re.M)
_ITEM = re.compile(r"^(\*{0,2}[\w.]+(?:, [\w.]+)*)( \(.*?\))?: ", re.M)


def markdown():
    """Return the reference of all public modules, as MyST Markdown."""
    return "".join(_module(importlib.import_module(name)) for name in MODULES)


def _module(module):
    groups = {"Functions": [], "Classes": [], "Errors and warnings": [], "Other names": []}
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value) and _is_ours(value):
            group = "Errors and warnings" if issubclass(value, BaseException) else "Classes"
            groups[group].append(_class(name, value))
        elif inspect.isfunction(inspect.unwrap(value)):
            groups["Functions"].append(_function(name, value))
        else:
            groups["Other names"].append(_value(name, value))
    summary = inspect.getdoc(module).partition("PYTEST_DONT_REWRITE")[0]
    text = f"\n## {module.__name__}\n\n```{{py:module}} {module.__name__}\n```\n\n{summary}\n"
    return text + "".join(
        f"\n### {title}\n\n{''.join(items)}" for title, items in groups.items() if items
    )


def _function(name, function):
    return _directive("function", name + _signature(function), _docstring(function))


def _class(name, cls):
    bases = [f"`{base.__name__}`" for base in cls.__bases__] if issubclass(cls, Exception) else []
    text = _docstring(cls) + (f"\nDerives from {' and '.join(bases)}.\n" if bases else "")
    own_names = {each for base in cls.__mro__ if _is_ours(base) for each in vars(base)}
    for each in sorted(own_names):
        is_listed = each in SPECIAL_METHODS or not each.startswith("_")
        text += _member(cls, each) if is_listed else ""
    return _directive("class", name, text)


def _member(cls, name):
    """Describe a method or property. Plain attributes are described by the class's docstring."""
    member = inspect.getattr_static(cls, name)
    if isinstance(member, property | functools.cached_property):
        return _directive("property", name, _docstring(member))
    method = getattr(cls, name, None)
    if not inspect.isroutine(method) or (name in SPECIAL_METHODS and not method.__doc__):
        return ""
    takes_self = not isinstance(member, staticmethod | classmethod)
    return _directive("method", name + _signature(method, takes_self), _docstring(method))


def _value(name, value):
    """Describe an intrinsic with its members, or a name for something of NumPy's."""
    if inspect.isclass(value):
        return _directive("data", name, f"Another name for `{value.__module__}.{value.__name__}`.")
    if not _is_ours(type(value)):
        return _directive("data", name, f"`{value!r}`")
    members = getattr(value, "members", {})
    return _directive("data", name, _docstring(value)) + "".join(
        _value(f"{name}.{each}", member) for each, member in members.items()
    )


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "warmjit"


def _signature(function, takes_self=False):
    """Return the parameters and their defaults. Annotations would name private types."""
    try:
        parameters = [*inspect.signature(function).parameters.values()]
    except ValueError:  # The C extension's methods have no signature.
        return "(...)"
    shown = parameters[1:] if takes_self else parameters
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in shown]))
    return re.sub(r"<class '([\w.]+)'>", r"\1", text)


def _docstring(value):
    return _SECTION.sub(_section, (inspect.getdoc(value) or "") + "\n")


def _section(match):
    """Turn an indented section into a list if it describes names, and otherwise into code."""
    title, body = match[1], textwrap.dedent(match[2])
    if _ITEM.match(body):
        body = _ITEM.sub(lambda item: f"- `{item[1]}`{item[2] or ''}: ", body)
        return f"\n**{title}**\n\n{body}\n"
    if title in ("Returns", "Raises", "Yields", "Note"):
        return f"\n**{title}**\n\n{body}\n"
    return f"\n{title}:\n\n```python\n{body}```\n"


def _directive(kind, signature, body):
    """Wrap `body` in a directive, whose fence must be longer than any fence inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", body))])
    return f"\n{fence}{{py:{kind}}} {signature}\n\n{body}\n{fence}\n"
