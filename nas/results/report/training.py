"""The report of `nas.train`."""

from pathlib import Path

from nas.results.report.charts import Chart, Scale, percent
from nas.results.report.classes import class_view
from nas.results.report.page import drawn, loss_chart, render
from nas.run.records import Mistakes, TrainResults
from search_spaces.budget import format_amount


def training_page(results: TrainResults, run: Path, shows_images: bool) -> str:
    training, best = results.training, results.exports["best"]
    val_curve = training.val_curve or [(training.images, best.val_accuracy)]
    scores = Scale([score for _, score in val_curve], percent)
    mistakes = results.mistakes or {"best": Mistakes(results.per_class, [], [])}
    return render(
        "page.training.html",
        results,
        run,
        best=best,
        val_curve=val_curve,
        val_chart=Chart(Scale([0, training.images], format_amount), scores),
        losses=loss_chart({"best": training.curve or []}, training.images),
        classes=class_view(results, run, mistakes, {}, shows_images=shows_images),
        diagrams=drawn(run, best),
    )
