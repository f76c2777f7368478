"""The arithmetic of resampling. An interval is `(a, b]` and labelled `b`; `start` and `end` bound the labels."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wia_airflow.batch.threads import in_parallel
from wia_airflow.market.rows import QUOTES, Numbers, ceil_to, numbers, spans
from wia_airflow.spec.market import HOUR

GRID = 100
"""Quotes are looked at every so many milliseconds."""
SERIES = (*QUOTES, "bid_ask_midpoint", "half_spread", "log_size_imbalance")
_EXTREMES = {name: ("high", "low") if name.endswith("_price") else ("max", "min") for name in SERIES}
QUOTE_COLUMNS = [f"{name}_{part}" for name in SERIES for part in ("open", "close", "mean", *_EXTREMES[name])]
Columns = dict[str, Numbers]


def bars_from_trades(trades: pa.Table, step: int) -> Columns:
    times, price, amount = (numbers(trades[name]) for name in ("timestamp", "price", "amount"))
    try:
        ids = numbers(trades["id"].cast(pa.int64()))
    except pa.ArrowInvalid:  # Such ids say nothing about order.
        ids = np.arange(len(times))
    order = np.flatnonzero(~np.isnan(price + amount))
    if (np.diff(times) < 0).any() or (np.diff(ids) < 0).any():
        order = order[np.lexsort((ids[order], times[order]))]
    labels, price, amount = -(-times[order] // step) * step, price[order], amount[order]
    first = np.flatnonzero(np.diff(labels, prepend=labels[:1] - 1))
    return {
        "timestamp": labels[first],
        "open": price[first],
        "high": np.maximum.reduceat(price, first),
        "low": np.minimum.reduceat(price, first),
        "close": price[np.roll(first, -1) - 1],
        "volume": np.add.reduceat(amount, first),
    }


def bars_from_quotes(quotes: pa.Table, start: int, end: int, step: int, carry: int) -> Iterator[Columns]:
    """An hour at a time, which keeps the arrays in the processor's cache."""
    times, levels, *values = columns = [numbers(quotes[name]) for name in ("timestamp", "level", *QUOTES)]
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        times, levels, *values = (column[order] for column in columns)

    def bars_of(hour: tuple[int, int]) -> Columns:
        part = slice(*np.searchsorted(times, [hour[0] - step - carry - GRID, hour[1] - step], side="right"))
        if part.start == part.stop:
            return {}
        labels = np.arange(*hour, step)
        return _quote_bars(times[part], levels[part], [each[part] for each in values], labels, step, carry)

    return filter(None, in_parallel(bars_of, spans(ceil_to(start, step), ceil_to(end, step), ceil_to(HOUR, step))))


def _quote_bars(
    times: Numbers, levels: Numbers, values: list[Numbers], labels: Numbers, step: int, carry: int
) -> Columns:
    """The grid is never built: a quote is weighted by the number of grid points that it is carried over."""
    order = np.argsort(levels.astype(np.int16), kind="stable")
    levels, per_bar, carried = levels[order].astype(np.int64), step // GRID, carry // GRID + 1
    # All levels share one axis of grid points, each in a lane that is too wide for a quote to reach the next.
    length = len(labels) * per_bar
    lanes = levels * (lane := length + 2 * carried + 2)
    begins = (times[order] - (labels[0] - step) - 1) // GRID + lanes
    ends = np.minimum(np.minimum(np.append(begins[1:], begins[-1] + carried), begins + carried), lanes + length)
    begins = np.maximum(begins, lanes)

    series = np.empty((len(SERIES), len(order)))
    bid, bid_size, ask, ask_size, midpoint, half_spread, imbalance = series
    for row, column in zip(series, values, strict=False):
        np.take(column, order, out=row, mode="clip")
    with np.errstate(all="ignore"):
        np.divide(ask + bid, 2, out=midpoint)
        np.divide(ask - bid, 2, out=half_spread)
        np.subtract(np.log(bid_size), np.log(ask_size), out=imbalance)
        counted = (begins < ends) & np.isfinite(midpoint + imbalance)  # A book with an empty side is no quote.
    present = levels[np.flatnonzero(np.diff(levels, prepend=levels[0] - 1))]
    if not counted.all():
        begins, ends, series = begins[counted], ends[counted], series.compress(counted, axis=1)

    opens = (np.arange(0, length, per_bar) + present[:, None] * lane).ravel()
    first, last = np.searchsorted(ends, opens, side="right"), np.searchsorted(begins, opens + per_bar) - 1
    bars = np.flatnonzero(first <= last)
    opens, first, last = opens[bars], first[bars], last[bars]
    # A bar's first and last quote may reach into its neighbours, so they are weighted apart from the rest.
    weights = (ends - begins).astype(np.float64)
    weights[first] = weights[last] = 0
    head = np.minimum(ends[first], opens + per_bar) - np.maximum(begins[first], opens)
    tail = (np.minimum(ends[last], opens + per_bar) - begins[last]) * (first < last)
    points = np.add.reduceat(weights, first) + head + tail
    results = []
    for row in series:
        opening, closing = row[first], row[last]
        mean = (np.add.reduceat(row * weights, first) + opening * head + closing * tail) / points
        extremes = (pick(pick.reduceat(row, first), closing) for pick in (np.maximum, np.minimum))
        results += [opening, closing, mean, *extremes]
    by_time = np.argsort(bars % len(labels), kind="stable")
    columns = {"timestamp": labels[bars % len(labels)], "level": present[bars // len(labels)]}
    return {name: each[by_time] for name, each in (columns | dict(zip(QUOTE_COLUMNS, results, strict=True))).items()}
