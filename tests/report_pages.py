"""Reads a report as its reader would, and stores the figures that it is drawn from."""

import html
import json
import re
from xml.etree import ElementTree

import pandas as pd


def source_of(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def text_of(folder):
    body = source_of(folder).partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def opening_of(folder):
    return html.unescape(re.search(r'class="headline">(.*?)</p>', source_of(folder))[1])


def words_in(plot):
    return {node.text for node in ElementTree.parse(plot).iterfind(".//{*}text")}


def table(folder, name):
    return pd.read_csv(folder / "tables" / f"{name}.csv")


def store(folder, confusion, bounds, warnings=()):
    """As the first release would have: every figure has an interval, whatever its cases."""

    def rewritten(part):
        if "confusion" in part:
            part["confusion"] = confusion
            part["intervals"] = dict.fromkeys(part["intervals"], bounds)
        return part

    path = folder / "metrics.json"
    result = json.loads(path.read_text(), object_hook=rewritten)
    path.write_text(json.dumps(result | {"warnings": warnings}))
