"""The common uses of pandas and numpy, for rehearsal.py.

Each step yields what a script would print or return.
"""

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

# pandas takes other paths above 50 or 60 rows, as most real tables have.
ROWS = 120
CITIES = ("Oslo", "Rome", "New York", "São Paulo", "Lima")


def weather() -> Any:
    steps = np.arange(ROWS)
    return pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=ROWS),
            "city": [CITIES[n % len(CITIES)] for n in range(ROWS)],
            "sky": np.where(steps % 3 == 0, "clear", "cloudy"),
            "wind": steps * 7 % 31,
            "heat": np.sin(steps) * 10 + 12,
            "rain": np.where(steps % 11 == 0, np.nan, steps % 13 / 4),
            "frost": steps % 4 == 0,
        }
    )


def files() -> Iterator[object]:
    table = weather()
    table.to_csv("table.csv", index=False)
    yield pd.read_csv("table.csv")
    yield pd.read_csv("table.csv", parse_dates=["day"], index_col="day", dtype={"wind": float})
    yield pd.read_csv(io.StringIO("a;b\n1;x\n-;y\n"), sep=";", na_values="-", usecols=["a", "b"])
    few = table.head(4).drop(columns="day")
    few.to_json("table.json", orient="records", indent=2)
    yield pd.read_json("table.json")
    yield few.to_json(), few.to_csv(), few.to_dict(), few.to_dict("list"), few.values.tolist()
    records = json.loads(json.dumps(few.to_dict("records"), indent=2, default=str))
    yield pd.DataFrame(records)
    yield pd.json_normalize([{"id": 1, "place": each} for each in records])
    yield pd.DataFrame([(1, "a", None), (2, "b", 0.5)], columns=["x", "y", "z"], index=["p", "q"])


def summaries() -> Iterator[object]:
    table = weather()
    table.info(buf=io.StringIO())
    yield table
    yield table.dtypes, table.columns, table.index, table.columns.tolist(), table.shape
    yield table.describe(include="all").T
    yield table.isnull().sum(), table.nunique(), table.count(), table.duplicated().any()
    numbers = table.select_dtypes("number")
    yield numbers.describe().round(2)
    yield numbers.corr(), numbers.mean(), numbers.sum(axis=1).head(), numbers.max()
    heat = table["heat"]
    yield heat.median(), heat.std(), heat.var(), heat.min(), heat.quantile([0.1, 0.9]), heat.skew()
    yield heat.idxmin(), heat.corr(table["wind"]), table["wind"].mode(), table["city"].unique()
    yield table["city"].value_counts(), table["wind"].value_counts(normalize=True).sort_index()
    yield table.tail(3).to_string(index=False, float_format="{:,.2f}".format)


def selections() -> Iterator[object]:
    table = weather()
    yield table[(table["wind"] >= 9) & (table["sky"] == "clear") | ~table["frost"]].head(3)
    yield table.loc[table["city"].isin(CITIES[:2]) & table["heat"].between(5, 9), ["city", "heat"]]
    yield table.query("wind > 28 and sky != 'clear'")[["day", "wind"]]
    yield table.iloc[0], table.iloc[1:3, :2], table.loc[2, "city"], table.at[3, "heat"]
    table = table.drop(columns=["day", "frost"])
    yield table.sort_values("heat", ascending=False).reset_index(drop=True).head(2)
    yield table.sort_values(["city", "wind"]).drop_duplicates(["city", "sky"]).sample(2)
    yield table.nsmallest(2, "heat"), table["wind"].nlargest(2), table["heat"].sort_values().iloc[0]
    yield [row["city"] for _, row in table.head(2).iterrows()], list(table.head(2).itertuples())


def columns() -> Iterator[object]:
    table = weather()
    table["felt"] = (table["heat"] * 1.8 + 32 - table["wind"] / 2).abs().clip(0, 99).round(1)
    table["rain"] = table["rain"].fillna(table["rain"].mean())
    table.loc[table["wind"] % 2 == 0, "sky"] = None
    table["code"] = table["city"].map({"Oslo": 1, "Rome": 2})
    table["rank"] = table["heat"].rank().astype(int)
    table["class"] = pd.cut(table["wind"], bins=[-1, 10, 40], labels=["calm", "windy"])
    yield table.dropna().rename(columns=str.title).assign(one=1).copy().head(3)
    yield table.fillna({"sky": "?", "code": 0}).replace("?", "none").iloc[0, 2]
    yield table["code"].ffill().cumsum().diff().shift().interpolate().where(table["frost"]).count()
    yield table["wind"].apply(lambda wind: f"{wind} m/s").iloc[0]
    yield table.head(3).apply(lambda row: row["wind"] + row["heat"], axis=1)
    yield pd.qcut(table["heat"], 3).value_counts(), table["city"].astype("category").cat.codes.max()
    yield pd.to_numeric(table["wind"].astype(str), errors="coerce").astype(float).sum()
    yield pd.get_dummies(table[["city"]]).sum()


def groups() -> Iterator[object]:
    table = weather()
    cities = table.groupby("city")
    yield cities["wind"].sum(), cities.size(), cities[["heat", "rain"]].mean()
    yield cities.agg(days=("day", "count"), top=("heat", "max"), skies=("sky", "nunique"))
    yield cities.agg({"heat": ["min", "median", "std"], "wind": ["mean", "max"], "rain": "sum"})
    yield cities["heat"].transform("mean").sum(), cities["wind"].cumsum().max()
    yield cities["wind"].apply(lambda winds: winds.max() - winds.min()), cities["heat"].idxmax()
    yield table.groupby(["city", "sky"])["rain"].sum().unstack(fill_value=0).stack().reset_index()
    yield table.groupby("frost", as_index=False)["wind"].agg(["count", "sum"])
    yield table.groupby("wind")["heat"].first().size, [name for name, _ in cities]


def shapes() -> Iterator[object]:
    table = weather()
    places = pd.DataFrame({"city": CITIES[:3], "height": [23, 21, 10]})
    table = table[["city", "sky", "wind", "heat"]]
    for how in ("inner", "left", "outer"):
        yield pd.merge(table, places, on="city", how=how).shape
    yield table.merge(places, left_on="wind", right_on="height").shape
    yield table.join(places.set_index("city"), on="city").shape
    yield pd.concat([table, places], ignore_index=True).shape, pd.concat([table] * 2, axis=1).shape
    yield table.pivot_table("heat", "city", "sky", fill_value=0, margins=True)
    counts = pd.crosstab(table["city"], table["sky"])
    yield counts / counts.sum() * 100, counts.mul(counts["clear"], axis=0).shape
    yield counts.reset_index().melt("city").pivot(index="sky", columns="city", values="value")


def dates() -> Iterator[object]:
    table = weather()
    days = pd.to_datetime(table["day"].dt.strftime("%Y-%m-%d"))
    yield days.dt.year.max(), days.dt.day_of_week.min(), days.dt.month_name()[0], days.dt.date[0]
    yield (days - days.min()).dt.days.max(), days.max() + pd.Timedelta(days=1)
    yield pd.to_datetime(["03/02/2024 10:30"], format="%d/%m/%Y %H:%M"), pd.Timestamp("2024-05-06")
    yield table[days > "2024-04-27"].groupby(days.dt.to_period("M"))["wind"].sum()
    daily = table.set_index("day").sort_index()[["wind", "heat"]]
    yield daily.resample("W").mean().head(2), daily["wind"].resample("ME").sum().pct_change()
    yield daily.loc["2024-02", "heat"].rolling(7).mean().ewm(span=3).mean().tail(2)


def strings() -> Iterator[object]:
    table = weather()
    names = (table["city"] + ", " + table["sky"]).head(10).str
    yield names.lower().str.strip().str.title().str.upper().str[:3], names.len().sum()
    yield names.contains("o", case=False).sum(), names.startswith("R").any()
    yield names.replace(r"\s+", "_", regex=True).str.replace(",", "")[0]
    yield names.split(", ", expand=True), names.split().explode().size, names.extract(r"(\w+),")


def arrays() -> Iterator[object]:
    table = weather()
    # These leave the global generator unseeded, and it is reseeded for every call.
    random = np.random
    noise = random.randn(ROWS) + random.rand(ROWS) + random.normal(size=ROWS) + random.uniform()
    yield random.randint(0, 9, 5), random.choice(CITIES, 2), np.round(noise[:4], 2)
    seeded = random.default_rng(0)
    yield seeded.normal(size=2), seeded.integers(9, size=2), seeded.random(2), seeded.choice(CITIES)
    heat = table["heat"].to_numpy()
    yield np.mean(heat), np.std(heat), np.median(heat), np.percentile(heat, 90), np.argsort(heat)[0]
    yield np.sqrt(heat).sum(), np.log(np.exp(np.cos(heat))).max(), np.unique(heat // 9)
    yield np.polyfit(np.linspace(0, 1, ROWS), heat, 1), np.corrcoef(heat, noise)
    square = np.eye(3) + np.arange(9).reshape(3, 3)
    yield square @ np.linalg.inv(square)


STEPS = (files, summaries, selections, columns, groups, shapes, dates, strings, arrays)
