"""Made-up credit tables, for the demo and the examples. No row describes a real person."""

from pathlib import Path

import numpy as np
import polars

_REGIONS = ("north", "south", "east", "west", "capital")
_WORK = ("employed", "self-employed", "retired", "student")


def _people(count: int, seed: int) -> tuple[polars.DataFrame, polars.DataFrame]:
    """What a bureau and a bank would each hold on the same people. Both see traces of one hidden risk."""
    draw = np.random.default_rng(seed)  # Sample data, not a secret.
    ids = (10**17 + draw.choice(8 * 10**17, count, replace=False)).astype(str)
    risk, wealth = draw.normal(size=(2, count))
    limit = np.round(np.exp(9 + 0.6 * wealth - 0.2 * risk + draw.normal(0, 0.4, count)), -2)
    used = 1 / (1 + np.exp(0.8 - 0.9 * risk + draw.normal(0, 0.8, count)))
    bureau = polars.DataFrame(
        {
            "customer_id": ids,
            "credit_limit": limit.astype(int),
            "balance": np.round(limit * used, 2),
            "utilisation": np.round(used, 3),
            "late_payments": draw.poisson(np.exp(0.8 * risk - 0.7)),
            "enquiries": draw.poisson(np.exp(0.4 * risk)),
            "open_accounts": 1 + draw.poisson(np.exp(0.8 + 0.2 * wealth)),
            "months_on_file": np.where(draw.random(count) < 0.04, np.nan, draw.integers(3, 360, count)),
            "region": draw.choice(_REGIONS, count),
        }
    ).with_columns(polars.col("months_on_file").fill_nan(None).cast(int))
    income = np.round(np.exp(10.5 + 0.45 * wealth + draw.normal(0, 0.2, count)), -1)
    loan = np.round(income * np.exp(draw.normal(-1.3, 0.5, count) + 0.15 * risk), -2)
    logit = -2.9 + 1.3 * risk - 0.35 * wealth + 1.5 * loan / income
    bank = polars.DataFrame(
        {
            "customer_id": ids,
            "age": draw.integers(19, 76, count),
            "income": income.astype(int),
            "loan_amount": loan.astype(int),
            "employment": draw.choice(_WORK, count, p=[0.65, 0.17, 0.12, 0.06]),
            "defaulted": (draw.random(count) < 1 / (1 + np.exp(-logit))).astype(int),
        }
    )
    return bureau, bank


def _with_phones(bank: polars.DataFrame, seed: int) -> tuple[polars.DataFrame, polars.DataFrame]:
    """The bank's table with a phone number for most people, and what a telco holds on half of them."""
    draw, count = np.random.default_rng(seed), len(bank)
    phones = polars.Series(10**8 + draw.choice(9 * 10**8, count, replace=False)).cast(polars.String)
    strain = draw.normal(0.7 * bank["defaulted"].to_numpy())
    telco = polars.DataFrame(
        {
            "subscriber": phones,
            "months_as_customer": draw.integers(1, 120, count),
            "late_bills": draw.poisson(np.exp(0.7 * strain - 1)),
            "prepaid": (strain + draw.normal(size=count) > 1).astype(int),
        }
    )
    given = polars.when(polars.Series(draw.random(count) < 0.9)).then(phones)
    return bank.with_columns(phone=given), telco.sample(fraction=0.5, shuffle=True, seed=seed)


def write_samples(folder: Path, bureau_rows: int = 50_000, bank_rows: int = 10_000, seed: int = 1) -> None:
    """Write the sample tables that `folder` lacks. The bureau knows four in five of the others' people."""
    bureau, bank = _people(bureau_rows + bureau_rows // 4, seed)
    everyone = polars.concat([bureau, bank.drop("customer_id")], how="horizontal").drop("customer_id")
    bank_c, telco = _with_phones(bank.sample(bank_rows, shuffle=True, seed=seed + 3), seed + 3)
    tables = {
        "bureau": bureau.head(bureau_rows),
        "bank_a": bank.sample(bank_rows, shuffle=True, seed=seed),
        "bank_b": bank.sample(bank_rows // 2, shuffle=True, seed=seed + 1),
        "bank_c": bank_c,
        "telco": telco,
        "applicants": bank.sample(bank_rows // 10, shuffle=True, seed=seed + 2).drop("defaulted"),
        "small_bureau": bureau.head(400),
        "small_bank": polars.concat([bank.head(60), bank.tail(20)]).sample(80, shuffle=True, seed=seed),
        **{f"lender_{site + 1}": everyone.slice(site * bank_rows // 2, bank_rows // 2) for site in range(3)},
        "lender_test": everyone.tail(bank_rows // 2),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        if not (folder / f"{name}.csv").exists():
            table.write_csv(folder / f"{name}.csv")
