"""Write the tutorial's simulated loans: the history, and today's applications."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
age_days = np.repeat(np.arange(540, -1, -1), 15)
row_count = len(age_days)
loans = pd.DataFrame(
    {
        "loan_id": [f"L{10_000 + index}" for index in range(row_count)],
        "applied": pd.Timestamp.now("UTC").normalize() - pd.to_timedelta(age_days, "D"),
        "income": rng.lognormal(10.6, 0.5, row_count).round(-2),
        "utilization": rng.beta(2, 3, row_count).round(2),
        "late_payments": rng.poisson(0.6, row_count),
        "months_employed": rng.gamma(1.5, 40, row_count).round(),
        "home": rng.choice(["rent", "mortgage", "own"], row_count, p=[0.45, 0.4, 0.15]),
    }
)
logits = (
    -2.6
    - 0.9 * np.log(loans["income"] / 40_000)
    + 6 * np.maximum(loans["utilization"] - 0.5, 0)
    + 0.5 * loans["late_payments"]
    + 0.8 * (loans["months_employed"] < 12)
    + 0.4 * (loans["home"] == "rent")
)
is_default = rng.random(row_count) < 1 / (1 + np.exp(-logits))
loans["outcome"] = np.where(age_days < 30, "", np.where(is_default, "default", "paid"))
loans["applied"] = loans["applied"].dt.date
loans.loc[rng.random(row_count) < 0.05, "months_employed"] = np.nan

loans.to_csv("loans.csv", index=False)
loans[age_days < 7].drop(columns="outcome").to_csv("applications.csv", index=False)
