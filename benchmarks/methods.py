"""Seconds for 50,000 Metropolis steps and for a grid of a million points, imports apart."""

import stanflow as sf


def main() -> None:
    coin = sf.Model("beta_binomial", {"Y": 9, "n": 10}, engine="stanli")
    bikes = sf.Model("bike_regression", engine="stanli")
    coin.fit("grid", points=10)
    one_chain = {"chains": 1, "draws": 50_000, "warmup": 0}
    fits = {
        "metropolis, 50,000 fixed steps": coin.fit("metropolis", step_size=0.2, **one_chain),
        "metropolis, 50,000 scaled steps": coin.fit("metropolis", **one_chain),
        "grid, 1,000,000 points, beta-binomial": coin.fit("grid", points=1_000_000),
        "grid, 100 x 100 x 100, bike regression": bikes.fit("grid", points=100),
    }
    for name, fit in fits.items():
        print(f"{name:40}{fit.info['seconds']:6.2f} s")


if __name__ == "__main__":
    main()
