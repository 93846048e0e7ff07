// Everyday jobs for the python part of mayfly bench. They judge how a template does on code that it
// has never seen, so none of them may be copied into rootfs/interpreter/.
//
// Each gives the same output every time, and may read orders.csv.
#pragma once

#include <array>
#include <string_view>

namespace mayfly::api::cli {

struct PythonJob {
  std::string_view name;
  std::string_view code;
};

inline constexpr std::array<PythonJob, 8> kPandasJobs = {{
    {"describe a CSV", R"py(
import pandas as pd
df = pd.read_csv("orders.csv")
print(df.shape, df.isna().sum().to_dict())
print(df.head())
df.describe()
)py"},
    {"filter and sort", R"py(
import pandas as pd
df = pd.read_csv("orders.csv").dropna(subset=["price"])
df["total"] = (df.quantity * df.price).round(2)
large = df[(df.total > 150) & df.region.isin(["north", "east"])]
print(large.sort_values(["total", "id"], ascending=False).head(5).to_string(index=False))
)py"},
    {"group", R"py(
import pandas as pd
table = pd.DataFrame({"key": [n % 10 for n in range(1000)], "value": range(1000)})
print(table.groupby("key")["value"].sum().max())
)py"},
    {"merge", R"py(
import pandas as pd
orders = pd.read_csv("orders.csv", usecols=["id", "region", "quantity"])
managers = pd.DataFrame({"region": ["north", "south", "east"], "manager": ["Ada", "Bo", "Cy"]})
both = orders.merge(managers, how="left", on="region").fillna({"manager": "nobody"})
print(both.groupby("manager").quantity.agg(["count", "mean", "max"]))
)py"},
    {"pivot", R"py(
import pandas as pd
df = pd.read_csv("orders.csv")
wide = df.pivot_table(values="quantity", index="product", columns="region", aggfunc="sum")
print(wide.div(wide.sum(axis=1), axis=0).round(3))
)py"},
    {"dates", R"py(
import pandas as pd
df = pd.read_csv("orders.csv")
df["date"] = pd.to_datetime(df["date"])
monthly = df.set_index("date").sort_index()["quantity"].resample("MS").sum()
print(monthly.rolling(3).mean().pct_change().tail(4))
print(df["date"].dt.day_name().value_counts().idxmax())
)py"},
    {"strings", R"py(
import pandas as pd
emails = pd.read_csv("orders.csv")["email"].str.strip().str.lower()
parts = emails.str.extract(r"(?P<user>[a-z]+)\d*@(?P<domain>.+)")
print(parts.drop_duplicates().domain.str.replace(".example", "").value_counts())
)py"},
    {"records to JSON", R"py(
import json
import pandas as pd
people = [{"name": f"p{n}", "age": 18 + n * 7 % 60, "address": {"zip": n % 9}} for n in range(200)]
df = pd.json_normalize(people)
df["band"] = pd.cut(df.age, [0, 30, 50, 99], labels=["young", "middle", "old"])
oldest = df.nlargest(3, "age").assign(label=lambda d: d.name.apply(str.upper))
print(json.dumps(json.loads(oldest.to_json(orient="records")), indent=2))
)py"},
}};

inline constexpr std::array<PythonJob, 4> kChartJobs = {{
    {"line chart", R"py(
import matplotlib.pyplot as plt
import numpy as np
x = np.linspace(0, 10, 200)
plt.figure(figsize=(8, 4))
plt.plot(x, np.sin(x), label="sine")
plt.plot(x, np.exp(-x / 4), "r--", label="decay")
plt.title("Two curves")
plt.grid(True, alpha=0.3)
plt.legend()
plt.show()
)py"},
    {"bar chart of a CSV", R"py(
import matplotlib.pyplot as plt
import pandas as pd
totals = pd.read_csv("orders.csv").groupby("product")["quantity"].sum().sort_values()
totals.plot(kind="barh", color="steelblue", title="Units sold")
plt.tight_layout()
plt.show()
)py"},
    {"histogram", R"py(
import matplotlib.pyplot as plt
import numpy as np
heights = np.random.default_rng(7).normal(170, 9, 2000)
plt.hist(heights, bins=25, edgecolor="black")
plt.axvline(heights.mean(), color="red", linestyle=":")
plt.xlabel("Height (cm)", fontweight="bold")
plt.show()
)py"},
    {"scatter plot", R"py(
import matplotlib.pyplot as plt
import pandas as pd
df = pd.read_csv("orders.csv").dropna()
fig, ax = plt.subplots(figsize=(6, 5))
points = ax.scatter(df.price, df.quantity, c=df.id, cmap="plasma", s=18)
fig.colorbar(points, label="order")
plt.show()
)py"},
}};

}  // namespace mayfly::api::cli
