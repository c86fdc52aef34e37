"""Builds SQL for collision-resistant hashes, which are comparable only within one DuckDB release.

DuckDB's `hash` is applied only to numbers, where it loses no information. On strings it collides
heavily: ids that differ only in every eighth byte map to just 256 distinct hashes.

Each wide hash is a non-negative HUGEINT. A UHUGEINT would have one more bit, but converting it to
VARCHAR or to a Python int is 200 times slower.

Every parameter is an SQL expression, or a collection of them.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from .sql import quote_value

_LOW_64_BITS = f"{2**64 - 1}::UBIGINT"


def _hash_text_sql(text: str) -> str:
    return f"(md5_number({text}) >> 1)::HUGEINT"


def hash_values_sql(*expressions: str) -> str:
    """Return SQL for an order-sensitive hash of `expressions`, which may have any type."""
    delimited = ", ".join(f"({expression})::VARCHAR, chr(31)" for expression in expressions)
    return _hash_text_sql(f"concat({delimited})")


def hash_named_values_sql(expressions: Mapping[str, str]) -> str:
    """Return SQL for a hash of name-value pairs, skipping the values that are NULL.

    A table with an all-NULL column therefore hashes like one without that column. Each column is
    hashed separately, which lets DuckDB compute one hash per distinct value instead of per row.
    """
    pairs = (
        f"{quote_value(f'{name}=')} || ({expression})::VARCHAR"
        for name, expression in expressions.items()
    )
    return combine_hashes_sql(f"coalesce({_hash_text_sql(pair)}, 0)" for pair in pairs)


def combine_hashes_sql(hashes: Iterable[str]) -> str:
    """Return SQL for the XOR of `hashes`. They must hash different inputs, as equal ones cancel."""
    return reduce(lambda left, right: f"xor({left}, {right})", hashes, "0::HUGEINT")


def hash_rows_sql(*expressions: str) -> str:
    """Return an aggregate that hashes `expressions` over a group, independent of row order."""
    return f"sum({hash_values_sql(*expressions)} >> 24)"  # 103-bit terms cannot overflow the sum


def hash_row_sql(numbers: Sequence[str], texts: Mapping[str, str]) -> str:
    """Return SQL for a hash of one row that is fast enough for a large table."""
    return _join_halves_sql(*_hash_halves_sql(numbers, texts))


def hash_distinct_rows_sql(numbers: Sequence[str], texts: Mapping[str, str]) -> str:
    """Return an aggregate like `hash_rows_sql` for millions of rows, which must be distinct."""
    return _join_halves_sql(*(f"bit_xor({half})" for half in _hash_halves_sql(numbers, texts)))


def _hash_halves_sql(numbers: Sequence[str], texts: Mapping[str, str]) -> tuple[str, str]:
    """Return SQL for two 64-bit hashes. `numbers` bypass MD5, which would take seconds."""
    text_hash = hash_named_values_sql(texts)
    high_inputs = [f"({text_hash} >> 64)::UBIGINT", *numbers]
    low_inputs = [f"({text_hash} & {_LOW_64_BITS})::UBIGINT", *reversed(numbers)]
    # The inner hash() combines its last argument with only an XOR, so the outer one mixes it in.
    return f"hash(hash({', '.join(high_inputs)}))", f"hash(hash({', '.join(low_inputs)}))"


def _join_halves_sql(high: str, low: str) -> str:
    return f"((({high} >> 1)::HUGEINT << 64) | {low}::HUGEINT)"


# 64-bit hashes. Use them only where a collision cannot make the output feed incorrect.


def hash64_text_sql(expression: str) -> str:
    """Return SQL for a 64-bit hash of a string. The hash is NULL if the string is empty."""
    # DuckDB's md5_number_lower is four times slower.
    return f"(md5_number(nullif({expression}::VARCHAR, '')) >> 64)::UBIGINT"


def hash64_numbers_sql(*numbers: str) -> str:
    """Return SQL for an order-sensitive 64-bit hash of numbers or other hashes."""
    return f"hash(hash({', '.join(['0', *numbers])}))"
