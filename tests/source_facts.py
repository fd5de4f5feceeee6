"""Reads facts from the installed source of Flower and Ray."""

import ast
import inspect
import textwrap


def nodes_of(code):
    return ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code))))


def calls(code, prefix):
    """The calls in a module or function that begin so, as source text, sorted."""
    written = [ast.unparse(node) for node in nodes_of(code) if isinstance(node, ast.Call)]
    return sorted(call for call in written if call.startswith(prefix))


def attributes(code, owner):
    """What a module or function uses of `owner`."""
    return {
        node.attr
        for node in nodes_of(code)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == owner
    }
