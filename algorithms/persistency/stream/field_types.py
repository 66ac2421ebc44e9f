"""The types of stored fields: describing them, merging those of several batches or parts, and converting."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import awkward as ak
import numpy as np

from algorithms.persistency.stream import metadata as stored
from framework.data.arrays import convert_to_column
from framework.data.columns import Column, concatenate_columns
from framework.data.records import Product, Records
from framework.errors import AlgorithmError

_STORABLE_PRIMITIVES = {"bool", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def get_columns(product: Product) -> Mapping[str, Column]:
    return product.columns if isinstance(product, Records) else {"value": product}


def count_objects(product: Product) -> int:
    return int(product.offsets[-1]) if isinstance(product, Records) else len(product)


@cache
def _get_name(dtype: np.dtype) -> str:
    return dtype.name  # numpy computes it in Python each time


def is_plain(column: Column) -> bool:
    return (
        isinstance(column, np.ndarray)
        and column.ndim == 1
        and _get_name(column.dtype) in _STORABLE_PRIMITIVES
    )


def describe_field(product: Product) -> stored.Field:
    columns = get_columns(product)
    dtypes = {name: _get_name(column.dtype) if is_plain(column) else None for name, column in columns.items()}
    forms = {
        name: ak.forms.from_type(ak.to_layout(columns[name]).form.type).to_dict(verbose=False)
        for name, dtype in dtypes.items()
        if dtype is None
    }
    if not isinstance(product, Records):
        return stored.Field(columns=dtypes, forms=forms)
    return stored.Field(kind=product.schema, columns=dtypes, forms=forms, references=dict(product.references))


def create_empty_column(field: stored.Field, name: str) -> Column:
    if dtype := field.columns[name]:
        return np.zeros(0, dtype)
    return convert_to_column(ak.Array(ak.forms.from_dict(field.forms[name]).length_zero_array()))


def create_empty_product(field: stored.Field) -> Product:
    columns = {name: create_empty_column(field, name) for name in field.columns}
    return (
        columns["value"]
        if field.kind is None
        else Records(np.zeros(1), columns, field.references, field.kind)
    )


def require_same_structure(name: str, first: Product, second: Product) -> None:
    """Raise an AlgorithmError unless the two products differ at most in the types of their columns."""

    def summarize(product: Product) -> str:
        if not isinstance(product, Records):
            return "one value per event"
        references = {key: link.target if link.owns else "" for key, link in product.references.items()}
        columns = [
            f"{key} -> {references[key]}" if key in references else key for key in sorted(product.columns)
        ]
        return f"{product.schema.shape} with the columns {columns}"

    if summarize(first) != summarize(second):
        raise AlgorithmError(
            f"The stored field '{name}' is {summarize(first)} in some events and {summarize(second)} in "
            "others. The type of an algorithm's result must not depend on the events that it gets."
        )


def merge_fields(name: str, fields: Sequence[stored.Field]) -> stored.Field:
    """Return the type that holds the values of all `fields`, as numpy or awkward would promote them."""
    if all(field == fields[0] for field in fields):
        return fields[0]
    products = [create_empty_product(field) for field in fields]
    for product in products[1:]:
        require_same_structure(name, products[0], product)
    columns = {
        key: concatenate_columns([get_columns(product)[key] for product in products])
        for key in fields[0].columns
    }
    last = products[-1]
    return describe_field(replace(last, columns=columns) if isinstance(last, Records) else columns["value"])


def convert_product(product: Product, field: stored.Field) -> Product:
    """Return `product` with the column types of `field`, which must be able to hold its values."""
    if describe_field(product) == field:
        return product
    columns = {
        name: get_columns(product)[name].astype(dtype, copy=False)
        if dtype
        else ak.enforce_type(get_columns(product)[name], ak.forms.from_dict(field.forms[name]).type)
        for name, dtype in field.columns.items()
    }
    return replace(product, columns=columns) if isinstance(product, Records) else columns["value"]


def restore_type(array: ak.Array, form: dict[str, Any]) -> ak.Array:
    """Return `array`, as uproot has read it, with the parts of `form` that an RNTuple lacks."""
    return ak.Array(_restore_layout(array.layout, ak.forms.from_dict(form)))


def _restore_layout(layout: Any, form: Any) -> Any:
    if form.is_option:
        option = layout.to_IndexedOptionArray64()
        return ak.contents.IndexedOptionArray(option.index, _restore_layout(option.content, form.content))
    if layout.is_option or layout.is_indexed:
        return _restore_layout(layout.project(), form)
    if form.is_union:
        # uproot adds a first member, for a variant's invalid state, which Sprucer never writes.
        members = [_restore_layout(*pair) for pair in zip(layout.contents[1:], form.contents, strict=True)]
        return ak.contents.UnionArray(ak.index.Index8(layout.tags.data - 1), layout.index, members)
    if form.is_record:
        contents = [_restore_layout(*pair) for pair in zip(layout.contents, form.contents, strict=True)]
        names = None if form.is_tuple else form.fields
        return ak.contents.RecordArray(contents, names, len(layout), parameters=form.parameters)
    if form.is_unknown:
        return ak.contents.EmptyArray()
    if form.is_numpy:
        return layout.copy(parameters=form.parameters)
    lists = (layout.to_RegularArray() if layout.is_numpy else layout).to_ListOffsetArray64(True)
    content = _restore_layout(lists.content[: lists.offsets[-1]], form.content)
    if form.is_regular:
        return ak.contents.RegularArray(content, form.size, len(lists), parameters=form.parameters)
    return ak.contents.ListOffsetArray(lists.offsets, content, parameters=form.parameters)


def to_storable_layout(name: str, column: Column) -> Any:
    """Return the layout of a column for the RNTuple. A list that never had an element holds float64."""
    if is_plain(column):
        return ak.contents.NumpyArray(column)
    array = ak.Array(column)
    form = array.layout.form.to_dict(verbose=False)
    if unsupported := {leaf.primitive for leaf in _iter_leaves(array.layout.form)} - _STORABLE_PRIMITIVES:
        raise AlgorithmError(
            f"'{name}' has values of type {unsupported.pop()}, which a stream cannot store. "
            "Convert them to booleans, integers, float32 or float64."
        )
    storable = _map_nodes(_map_nodes(form, _replace_unknown), _replace_empty_arrays)
    return (array if storable == form else ak.enforce_type(array, ak.forms.from_dict(storable).type)).layout


def _iter_leaves(form: Any) -> Any:
    if form.is_numpy:
        yield form
    elif not form.is_unknown:
        for content in form.contents if form.is_record or form.is_union else [form.content]:
            yield from _iter_leaves(content)


def _map_nodes(form: dict[str, Any], function: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    return cast("dict[str, Any]", json.loads(json.dumps(form), object_hook=function))


def _replace_unknown(node: dict[str, Any]) -> dict[str, Any]:
    return {"class": "NumpyArray", "primitive": "float64"} if node.get("class") == "EmptyArray" else node


def _replace_empty_arrays(node: dict[str, Any]) -> dict[str, Any]:
    """An RNTuple has no fixed-size array of size 0."""
    if node.get("class") == "RegularArray" and not node["size"]:
        return {"class": "ListOffsetArray", "offsets": "i64", "content": node["content"]}
    return node
