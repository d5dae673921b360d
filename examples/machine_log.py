"""Writes machines.csv, the log of docs/tutorial/log.md. The crew seldom services a machine in time."""

import csv
import random

COSTS = {"run": 0.0, "service": 3.0}


def day(wear: float, load: str, job: str, rng: random.Random) -> tuple[float, float, bool]:
    """The wear that is left, the day's profit, and whether the machine broke for good."""
    wear = 0.0 if job == "service" else wear + rng.uniform(0, 0.3 if load == "heavy" else 0.1)
    return wear, 1.0 - COSTS[job], wear > 1


def main() -> None:
    rng = random.Random(0)
    with open("machines.csv", "w", newline="", encoding="utf-8") as file:
        log = csv.writer(file)
        log.writerow(["machine", "day", "wear", "load", "job", "profit", "broke"])
        for machine in range(400):
            wear = 0.0
            for number in range(60):
                load, job = rng.choice(["light", "heavy"]), "service" if rng.random() < 0.15 else "run"
                left, profit, broke = day(wear, load, job, rng)
                log.writerow([f"M{machine}", number, round(wear, 3), load, job, profit, broke])
                if broke:
                    break
                wear = left


if __name__ == "__main__":
    main()
