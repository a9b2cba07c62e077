"""What a user would write without logitflow. To run one: python peers.py FUNCTION ARGUMENT...

The imports are lazy, so that a timed script loads only what it uses. Unless its docstring says
otherwise, a `fit_*` function returns a function from a DataFrame to probabilities.
"""

import sys

lazy import joblib
lazy import lightgbm
lazy import numpy as np
lazy import pandas as pd
lazy import pyarrow.csv
lazy import sklearn
lazy from fastapi import FastAPI, Request
lazy from fastapi.responses import JSONResponse
lazy from interpret.glassbox import ExplainableBoostingClassifier
lazy from prefect import flow, task
lazy from sklearn.compose import make_column_transformer
lazy from sklearn.impute import SimpleImputer
lazy from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
lazy from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
lazy from sklearn.model_selection import StratifiedKFold
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import OneHotEncoder, StandardScaler


def build_pipeline(names, categorical_names, model=None):
    """Impute and scale the numeric features, and one-hot encode the categorical ones."""
    numeric_names = [name for name in names if name not in categorical_names]
    preprocessor = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numeric_names),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categorical_names),
    )
    return make_pipeline(preprocessor, model or LogisticRegression(max_iter=1000))


def build_lean_pipeline():
    """Without a ColumnTransformer, which takes most of the time of a small prediction."""
    return make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=1000))


def build_penalty_search(solver="lbfgs"):
    """Search six penalties on five folds, which suffices to match logitflow's held-out loss."""
    alphas = [1 / inverse for inverse in (0.01, 0.03, 0.1, 0.3, 1, 3)]
    return LogisticRegressionCV(
        alphas=alphas, l1_ratios=(0,), solver=solver, scoring="neg_log_loss"
    )


def build_scikit_learn_ridge(solver, tolerance, row_count):
    return LogisticRegression(solver=solver, tol=tolerance, max_iter=1000)


def fit_tuned_regression(frame, y):
    categorical_names = list(frame.select_dtypes("category"))
    pipeline = build_pipeline(frame.columns, categorical_names, build_penalty_search())
    pipeline.fit(frame, y)
    return lambda rows: pipeline.predict_proba(rows)[:, 1]


def train_booster(frame, y, train_indices, validation_indices, seed=0, thread_count=1, **options):
    """Return a LightGBM booster, stopped early on `validation_indices`."""
    is_small = len(y) < 100_000
    settings = {
        "objective": "binary",
        "learning_rate": 0.03 if is_small else 0.1,
        "num_leaves": 15 if is_small else 31,
        "feature_fraction": 0.7,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "num_threads": thread_count,
        "seed": seed,
        "verbose": -1,
        **options,
    }
    train_set = lightgbm.Dataset(frame.iloc[train_indices], y[train_indices])
    validation_set = lightgbm.Dataset(frame.iloc[validation_indices], y[validation_indices])
    early_stopping = lightgbm.early_stopping(50, verbose=False)
    return lightgbm.train(settings, train_set, 5000, [validation_set], callbacks=[early_stopping])


def fit_lightgbm(frame, y, **options):
    """Average five boosters, each stopped early on one of five folds."""
    splits = StratifiedKFold(5, shuffle=True, random_state=0).split(frame, y)
    boosters = [
        train_booster(frame, y, *split, seed, **options) for seed, split in enumerate(splits)
    ]
    return lambda rows: sum(booster.predict(rows) for booster in boosters) / len(boosters)


def fit_explainable_boosting(frame, y, **options):
    model = ExplainableBoostingClassifier(n_jobs=1, **options).fit(frame, y)
    return lambda rows: model.predict_proba(rows)[:, 1]


def fit_lasso(frame, y, feature_count, refit=False):
    """Fit the weakest L1 penalty that uses `feature_count` columns, or refit those with a ridge."""
    categorical_names = list(frame.select_dtypes("category"))
    preprocessor = build_pipeline(frame.columns, categorical_names)[0]
    matrix = preprocessor.fit_transform(frame)
    source_names = [name for name in frame if name not in categorical_names]
    for name in categorical_names:
        source_names += [name] * frame[name].nunique(dropna=False)
    settings = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 100}
    low, high = np.log([0.1, len(y)])  # the largest penalty selects nothing
    for _ in range(12):
        middle = (low + high) / 2
        candidate = LogisticRegression(alpha=np.exp(middle), **settings).fit(matrix, y)
        candidate_names = np.unique(np.array(source_names)[candidate.coef_[0] != 0]).tolist()
        if len(candidate_names) <= feature_count:
            high, model, names = middle, candidate, candidate_names
        else:
            low = middle
    if refit:
        predict = fit_tuned_regression(frame[names], y)
        return lambda rows: predict(rows[names])
    return lambda rows: model.predict_proba(preprocessor.transform(rows))[:, 1]


def run_textbook_loop(X, y, epoch_count, seed):
    """Return the coefficients of the book's `improved-sga`, visiting each row once per epoch."""
    rng = np.random.default_rng(seed)
    coefficients = np.ones(X.shape[1])

    def sigmoid(logit):
        return 1.0 / (1 + np.exp(-logit))

    for epoch in range(epoch_count):
        for index in rng.permutation(len(X)):
            residual = y[index] - sigmoid(np.sum(X[index] * coefficients))
            coefficients = coefficients + (4 / (1 + epoch + index) + 0.01) * residual * X[index]
    return coefficients


def run_stock_flow():
    """Run a Prefect flow of ten tasks that do nothing."""
    empty_task = task(lambda index: None, name="nothing")
    flow(lambda: [empty_task(index) for index in range(10)], name="stock")()


def train_pipeline(csv_path, test_masks_path, model_path):
    """Fit each split and then all rows, and print the mean log loss.

    There is no penalty search, which gains nothing at this row count.
    """
    frame = pd.read_csv(csv_path, engine="pyarrow")
    y = (frame.pop("outcome") == "yes").to_numpy()
    categorical_names = list(frame.select_dtypes(exclude="number"))
    frame = frame.astype(dict.fromkeys(categorical_names, "category"))
    pipeline = build_pipeline(frame.columns, categorical_names)
    scorers, fold_metrics = (log_loss, roc_auc_score, brier_score_loss), []
    for test_mask in np.load(test_masks_path):
        pipeline.fit(frame[~test_mask], y[~test_mask])
        probabilities = pipeline.predict_proba(frame[test_mask])[:, 1]
        fold_metrics.append([score(y[test_mask], probabilities) for score in scorers])
    joblib.dump(pipeline.fit(frame, y), model_path)
    print(np.mean(fold_metrics, axis=0)[0])


def predict_file(csv_path, model_path, output_path):
    """Write the same columns as logitflow, with placeholders for the intervals and reasons."""
    frame = pd.read_csv(csv_path, engine="pyarrow")
    probabilities = joblib.load(model_path).predict_proba(frame)[:, 1]
    band_masks = [probabilities < 0.3, probabilities > 0.7]
    output = frame.assign(
        probability_yes=probabilities,
        low=probabilities * 0.99,
        high=probabilities**0.99,
        band=np.select(band_masks, ["unlikely", "likely"], "examine further"),
        reasons="for: x1 = 10.123, x2 = 10.123, x3 = 10.123; against: x4 = 10.123, x5 = 10.123",
        notes="",
        version="20270101T000000Z",
    )
    pyarrow.csv.write_csv(pyarrow.table(output), output_path)  # several times as fast as `to_csv`


def create_web_app():
    """Serve the saved pipeline with FastAPI. Scoring in the event loop is faster than a thread."""
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    app, pipeline = FastAPI(), joblib.load("peer.joblib")

    @app.post("/api/{name}/predict")
    async def predict_cases(request: Request):
        frame = pd.DataFrame((await request.json())["cases"])
        probabilities = pipeline.predict_proba(frame)[:, 1].tolist()
        return JSONResponse({"predictions": [{"probability": value} for value in probabilities]})

    return app


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
