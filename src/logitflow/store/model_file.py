"""The schema of model.json, and its conversion to and from a `ServedModel`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from logitflow.model.design import Design
from logitflow.model.features import Feature
from logitflow.model.imputation import GaussianImputer
from logitflow.model.sparse_terms import CellEffectTerm, CommonLevelsTerm, RandomEffectTerm
from logitflow.model.terms import (
    LinearTerm,
    MissingIndicatorTerm,
    OneHotTerm,
    OrdinalTerm,
    PiecewiseLinearTerm,
    SpecialValueTerm,
    TensorProductTerm,
    Term,
)
from logitflow.model.trees import BoostedTerm, Forest
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import ServedModel, build_features
from logitflow.stats.profile import Distribution, FeatureProfile, UnivariateAuc
from logitflow.store.covariance_file import decode_covariance, encode_covariance
from logitflow.store.migrations import Json
from logitflow.store.serialization import declare_keys

# By the stored `kind`: the class, and its attribute for each stored key. A "column" is stored as
# its feature's name, a nested term as an object, and an array as a list.
TERM_SCHEMAS: dict[str, tuple[type[Term], dict[str, str]]] = {
    "linear": (
        LinearTerm,
        {"column": "feature_index", "centre": "center", "scale": "scale", "fill": "fill_value"},
    ),
    "ordinal": (
        OrdinalTerm,
        {"column": "feature_index", "scores": "level_scores", "fill": "fill_value"},
    ),
    "indicators": (
        OneHotTerm,
        {"column": "feature_index", "shares": "level_fractions", "scale": "scale"},
    ),
    "curve": (
        PiecewiseLinearTerm,
        {"column": "feature_index", "knots": "knots", "table": "knot_basis"},
    ),
    "missing": (
        MissingIndicatorTerm,
        {"column": "feature_index", "share": "missing_fraction", "scale": "scale"},
    ),
    "special": (
        SpecialValueTerm,
        {
            "column": "feature_index",
            "values": "special_values",
            "fractions": "fractions",
            "scale": "scale",
        },
    ),
    "random": (RandomEffectTerm, {"column": "feature_index", "effects": "level_effects"}),
    "cells": (
        CellEffectTerm,
        {
            "column": "first_index",
            "second_column": "second_index",
            "knots": "second_knots",
            "cells": "cell_indices",
            "effects": "cell_effects",
        },
    ),
    "common": (
        CommonLevelsTerm,
        {
            "column": "feature_index",
            "levels": "level_indices",
            "fractions": "level_fractions",
            "level_count": "level_count",
        },
    ),
    "pair": (
        TensorProductTerm,
        {
            "first": "first",
            "second": "second",
            "picks": "product_indices",
            "centre": "product_means",
        },
    ),
}
_KINDS_BY_CLASS = {term_class: kind for kind, (term_class, _) in TERM_SCHEMAS.items()}
# By stored key, the attribute of `Forest` and its type.
_FOREST_KEYS: dict[str, tuple[str, type]] = {
    "roots": ("root_indices", int),
    "boosters": ("booster_indices", int),
    "features": ("feature_indices", int),
    "thresholds": ("thresholds", float),
    "level_starts": ("level_start_indices", int),
    "left_levels": ("left_level_indices", int),
    "left_children": ("left_indices", int),
    "missing_left": ("is_missing_left", bool),
    "left_fractions": ("left_fractions", float),
    "values": ("values", float),
}

# fmt: off
declare_keys(FeatureProfile, "distribution", strength="univariate_auc")
declare_keys(
    Distribution, "counts", "edges", "mean", "sd", "special_values", "special_counts",
    missing="missing_count", likeness="intraclass_correlation", group_size="mean_group_size",
)
declare_keys(
    UnivariateAuc, by_value="value_auc", by_presence="presence_auc", one_sided="pure_level_fraction"
)
# fmt: on


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, serialize_by_alias=True)


class _ImputerDocument(_Document):
    proxies: list[Json]
    means: Any  # NumPy checks the arrays, which is much faster
    covariance: Any


class _TreesDocument(_Document):
    additive_weight: float
    intercept: float
    variance_fraction: float
    forest: dict[str, Any]


class _ModelDocument(_Document):
    version: str
    spec: Spec
    terms: list[Json]
    penalty: float
    weights: Any
    intercept: float
    trees: _TreesDocument | None = None
    recent_level: float | None
    covariance: Any
    parameters: float
    unidentified: list[tuple[str, str]]
    unselected: list[str]
    lack_of_fit: list[Json]
    moments: _ImputerDocument | None
    importance: dict[str, float]
    profile: dict[str, FeatureProfile]
    log_odds: Distribution
    cases: int
    events: int
    auc: float
    open_share: float
    auc_tested: tuple[int, int] | None


def encode_model(model: ServedModel) -> Json:
    document = _ModelDocument(
        version=model.version,
        spec=model.spec,
        terms=_encode_design(model.design),
        penalty=model.penalty,
        weights=model.coefficients.tolist(),
        intercept=model.intercept,
        trees=_encode_trees(model.trees) if model.trees else None,
        recent_level=model.time_offset,
        covariance=encode_covariance(model.covariance),
        parameters=model.effective_parameter_count,
        unidentified=model.unidentified,
        unselected=sorted(model.unselected_names),
        lack_of_fit=_encode_design(model.lack_of_fit) if model.lack_of_fit else [],
        moments=_encode_imputer(model.imputer) if model.imputer else None,
        importance=model.importance,
        profile=model.profiles,
        log_odds=model.logit_distribution,
        cases=model.row_count,
        events=model.event_count,
        auc=model.auc,
        open_share=model.unlabeled_fraction,
        auc_tested=model.auc_tested,
    )
    content = document.model_dump(by_alias=True)
    distributions = [profile["distribution"] for profile in content["profile"].values()]
    for distribution in (*distributions, content["log_odds"]):
        if not distribution["special_values"]:  # as in most, so the two keys are optional
            del distribution["special_values"], distribution["special_counts"]
    return content


def decode_model(content: Json) -> ServedModel:
    """Validate a document in the current format. Any unknown or missing key is a ValueError."""
    document = _ModelDocument.model_validate(content)
    features = build_features(document.spec)
    return ServedModel(
        version=document.version,
        spec=document.spec,
        design=_decode_design(document.terms, features),
        penalty=document.penalty,
        coefficients=np.array(document.weights, dtype=float),
        intercept=document.intercept,
        trees=_decode_trees(document.trees) if document.trees else None,
        time_offset=document.recent_level,
        covariance=decode_covariance(document.covariance),
        effective_parameter_count=document.parameters,
        unidentified=document.unidentified,
        unselected_names=frozenset(document.unselected),
        lack_of_fit=_decode_design(document.lack_of_fit, features),
        imputer=_decode_imputer(document.moments, features) if document.moments else None,
        importance=document.importance,
        profiles=document.profile,
        logit_distribution=document.log_odds,
        row_count=document.cases,
        event_count=document.events,
        auc=document.auc,
        unlabeled_fraction=document.open_share,
        auc_tested=document.auc_tested,
    )


def _encode_trees(trees: BoostedTerm) -> _TreesDocument:
    return _TreesDocument(
        additive_weight=trees.additive_weight,
        intercept=trees.intercept,
        variance_fraction=trees.variance_fraction,
        forest={
            key: getattr(trees.forest, name).tolist() for key, (name, _) in _FOREST_KEYS.items()
        },
    )


def _decode_trees(document: _TreesDocument) -> BoostedTerm:
    if document.forest.keys() != _FOREST_KEYS.keys():
        raise ValueError(
            f"A forest's keys must be {list(_FOREST_KEYS)}; got {list(document.forest)}."
        )
    arrays: dict[str, Any] = {
        name: np.array(document.forest[key], dtype) for key, (name, dtype) in _FOREST_KEYS.items()
    }
    return BoostedTerm(
        Forest(**arrays), document.additive_weight, document.intercept, document.variance_fraction
    )


def _encode_imputer(imputer: GaussianImputer) -> _ImputerDocument:
    return _ImputerDocument(
        proxies=_encode_design(imputer.proxies),
        means=imputer.means.tolist(),
        covariance=encode_covariance(imputer.covariance),
    )


def _decode_imputer(document: _ImputerDocument, features: Sequence[Feature]) -> GaussianImputer:
    return GaussianImputer(
        proxies=_decode_design(document.proxies, features),
        means=np.array(document.means, dtype=float),
        covariance=decode_covariance(document.covariance),
    )


def _encode_design(design: Design) -> list[Json]:
    def encode_term(term: Term) -> Json:
        kind = _KINDS_BY_CLASS[type(term)]
        document = {}
        for key, attribute in TERM_SCHEMAS[kind][1].items():
            value = getattr(term, attribute)
            if key.endswith("column"):
                value = design.features[value].name
            elif isinstance(value, Term):
                value = encode_term(value)
            document[key] = value.tolist() if isinstance(value, np.ndarray) else value
        return document | {"kind": kind}

    return list(map(encode_term, design.terms))


def _decode_design(documents: Sequence[Json], features: Sequence[Feature]) -> Design:
    indices_by_name = {feature.name: index for index, feature in enumerate(features)}

    def decode_term(document: Json) -> Any:
        if document.get("kind") not in TERM_SCHEMAS:
            raise ValueError(
                f"A term's kind must be in {list(TERM_SCHEMAS)}; got {document.get('kind')!r}."
            )
        term_class, attributes = TERM_SCHEMAS[document["kind"]]
        if document.keys() != {"kind", *attributes}:
            raise ValueError(
                f"A term's keys must be {['kind', *attributes]}; got {list(document)}."
            )
        arguments = {}
        for key, attribute in attributes.items():
            value = document[key]
            if key.endswith("column"):
                value = indices_by_name[value]
            elif isinstance(value, dict):
                value = decode_term(value)
            elif isinstance(value, list):
                value = np.array(value, dtype=int if attribute.endswith("_indices") else float)
            arguments[attribute] = value
        return term_class(**arguments)

    return Design(features, list(map(decode_term, documents)))
