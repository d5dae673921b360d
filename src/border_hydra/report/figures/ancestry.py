"""Drawing the ancestry and the schedule of a population's winner."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from border_hydra.config.score import name_of
from border_hydra.report.figures.learning import step_formatter
from border_hydra.report.figures.style import COLOURS, WIDTH, wrap
from border_hydra.report.labels import show_key
from border_hydra.report.runs import AXES, Run, read_evaluations

_OPTS, _SCORE = AXES.index("opt_steps"), len(AXES)


def ancestry_figure(winner: Run, title: str) -> Figure:
    """Draw the members' scores, the member that held the winner's weights, and each tuned value, by opts."""
    population = winner.population
    assert population
    stages, space = population.ancestry, population.settings.space
    figure = Figure((WIDTH, 3.3 + 0.9 * len(space)), layout="constrained")
    scores, holder, *panels = figure.subplots(
        2 + len(space), sharex=True, height_ratios=[2.2, *[1] * (1 + len(space))]
    )
    for member in population.members:
        table = read_evaluations(member, winner.metric)
        scores.plot(table[:, _OPTS], table[:, _SCORE], color="#bbbbbb", linewidth=0.7)
    table = winner.evaluations()
    scores.plot(table[:, _OPTS], table[:, _SCORE], color=COLOURS[0], marker="o", markersize=2.5)
    scores.set_title(
        f"{name_of(winner.metric)} of the winner's ancestors, and of each member in grey", loc="left"
    )

    edges = [stage.opt_steps for stage in stages]
    edges.append(int(max([edges[-1], *table[table[:, _OPTS] >= 0, _OPTS]])))
    holder.stairs([stage.member for stage in stages], edges, baseline=None, color=COLOURS[0], linewidth=1.3)
    holder.set_title("member that held its weights", loc="left")
    holder.set_ylim(-0.5, len(population.members) - 0.5)
    holder.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    for tuned, axes in zip(space, panels, strict=True):
        values = [stage.values[tuned.key] for stage in stages]
        axes.stairs(values, edges, baseline=None, color=COLOURS[1], linewidth=1.3)
        axes.hlines([tuned.values[0], tuned.values[-1]], 0, edges[-1], "#777777", ":", linewidth=0.7)
        axes.set_title(f"{wrap(show_key(tuned.key), 80, 1)} (dotted: the ends of its range)", loc="left")
        if tuned.log:
            axes.set_yscale("log")
            axes.yaxis.set_minor_locator(NullLocator())
            axes.set_yticks([tuned.values[0], tuned.values[-1]])
        axes.yaxis.set_major_formatter("{x:g}")
    figure.axes[-1].set_xlabel("opts")
    figure.axes[-1].xaxis.set_major_formatter(step_formatter())
    figure.suptitle(title)
    return figure
