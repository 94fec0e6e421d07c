"""Fitting a preparation on training rows, with scikit-learn's imputer, scaler and encoder."""

import dataclasses

import numpy as np
import pandas as pd

from keras_lipconv.models.preparation import CategoryColumn, Column, NumberColumn, Preparation

MOST_CATEGORIES = 100


def fit(kinds: Preparation, cells: pd.DataFrame) -> Preparation:
    """Return the same columns, with the statistics and the categories of these cells alone."""
    numbers = [column for column in kinds.columns if isinstance(column, NumberColumn)]
    fitted: dict[str, Column] = {column.name: column for column in _numbers(numbers, cells)}
    for column in kinds.columns:
        if isinstance(column, CategoryColumn):
            fitted[column.name] = CategoryColumn(column.name, _categories(cells[column.name]))
    return Preparation(tuple(fitted[column.name] for column in kinds.columns))


def _numbers(columns: list[NumberColumn], cells: pd.DataFrame) -> list[NumberColumn]:
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import StandardScaler

    values = cells[[column.name for column in columns]].to_numpy("float64")
    is_missing = np.isnan(values)
    values = np.where(is_missing.all(axis=0), 0.0, values)
    fills = SimpleImputer(strategy="median").fit(values).statistics_
    scaler = StandardScaler().fit(values)
    varies = np.nanmin(values, axis=0) < np.nanmax(values, axis=0)
    factors = np.where(varies, 1 / scaler.scale_, 0.0)
    return [
        dataclasses.replace(
            column,
            fill=float(fills[index]),
            mean=float(scaler.mean_[index]),
            factor=float(factors[index]),
            marks_missing=bool(is_missing[:, index].any()),
        )
        for index, column in enumerate(columns)
    ]


def _categories(cells: pd.Series) -> tuple[str, ...]:
    """Return the commonest categories. The others teach the model what to do with a new one."""
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(min_frequency=2, max_categories=MOST_CATEGORIES + 1)
    encoder.fit(cells.to_numpy(object)[:, None])
    (found,) = encoder.categories_
    (rare,) = encoder.infrequent_categories_
    left_out = set() if rare is None else set(rare)
    return tuple(category for category in found if category not in left_out)
