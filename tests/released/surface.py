"""What the installed package shows its users, as plain data that can be compared with a record."""

import dataclasses
import importlib
import inspect

import click

from nki_vision.cli.app import app

ARRAY_MODULES = ("nki_vision", "nki_vision.golden", "nki_vision.testing")
TORCH_MODULE = "nki_vision.torch"


def parameters(function):
    """`[name, kind]` for each parameter, followed by the `repr` of its default if it has one."""
    return [
        [each.name, each.kind.name] + [repr(each.default)] * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
    ]


def describe(value):
    if inspect.isfunction(value):
        return {"pickled_as": [value.__module__, value.__name__], "parameters": parameters(value)}
    if not inspect.isclass(value) or not value.__module__.startswith("nki_vision"):
        return {}
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {
        "pickled_as": [value.__module__, value.__name__],
        "bases": [each.__name__ for each in value.__mro__[1:] if "nki" not in each.__module__],
        "fields": [each.name for each in fields if not each.name.startswith("_")],
    }


def public_names(module_name):
    module = importlib.import_module(module_name)
    return {name: describe(getattr(module, name)) for name in module.__all__}


def flags(command):
    """For each spelling of a flag, and each argument, what it takes."""
    return {
        spelling: {
            "required": each.required,
            "takes_value": not getattr(each, "is_flag", False),
            "choices": list(each.type.choices) if isinstance(each.type, click.Choice) else [],
        }
        for each in command.params
        for spelling in (*each.opts, *each.secondary_opts)
    }


def commands():
    return {"": flags(app)} | {name: flags(command) for name, command in app.commands.items()}
